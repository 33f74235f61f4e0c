"""Refuses command-line overrides that would have no effect.

An ignored override is worse than an error: a sweep over it looks like an ablation.
"""

import re
from collections.abc import Iterable, Sequence

from lakeml.config.schema import Config
from lakeml.errors import LakemlError

_ALWAYS_USED = ("experiment", "hydra", "target")
# A model that starts from init= has that model's layers and input scaling.
FIXED_BY_INIT = [
    f"model.{key}" for key in ("hidden", "activation", "outputs", "log_features", "scaling")
]
_REFERENCE = re.compile(r"(?<!\\)\$\{\s*(?:oc\.select:\s*)?\.*([\w.]+)")


def overridden_keys(overrides: Sequence[str], config_text: str = "") -> list[str]:
    """Return the keys that Hydra overrides set, less those that take effect through a ``${key}``.

    ``config_text`` is the composed config as YAML, with its references unresolved.
    """
    values = [override for override in overrides if not override.lstrip("+").startswith("hydra")]
    in_config = _REFERENCE.findall(" ".join([config_text, *values]))
    # Naming the run folder is a use for a new key, such as +tag=a, but not for model.hidden.
    anywhere = in_config + _REFERENCE.findall(" ".join(overrides))
    keys = []
    for override in overrides:
        key = re.split("[=@/]", override.lstrip("+~"))[0]
        if not _is_under(key, anywhere if re.match(r"\+\w", override) else in_config):
            keys.append(key)
    return keys


def _is_under(key: str, parents: Iterable[str]) -> bool:
    return any(key == parent or key.startswith(f"{parent}.") for parent in parents)


def refuse(config: Config, keys: Sequence[str], reason: str) -> None:
    """Raise if the command line has set one of these keys, or a key below one."""
    for key in config.overridden:
        if _is_under(key, keys):
            raise LakemlError(f"{key} would have no effect, because {reason}: leave it out")


def check_model_overrides(config: Config) -> None:
    """Raise if an override sets a key that the chosen kind of model does not have."""
    model = config.model
    unused = [f"model.{key}" for key in vars(model) if key not in model.used_keys]
    # An experiment that also trains networks of its own says so by listing this key by name.
    if config.experiment and "model.device" in (config.experiment.uses or ()):
        unused = [key for key in unused if key != "model.device"]
    refuse(config, unused, f"model.kind is {model.kind}")
    if model.kind != "network":
        refuse(config, ["quantize"], f"a {model.kind} is always quantized exactly")
    if config.init:
        refuse(config, FIXED_BY_INIT, "the model of init= sets the layers and the input scaling")


def is_used(config: Config, key: str) -> bool:
    """Return whether the config's experiment reads this key on the config's target."""
    experiment, target = config.experiment, config.target.name
    if not experiment or experiment.uses is None:
        return True
    used = [*_ALWAYS_USED, *experiment.uses]
    used += experiment.uses_with_kernel if target != "none" else []
    used += ["guest"] if target == "guest" else []
    # The script of a probe or a workload reads a section that the experiment knows nothing of.
    scripted = {"probe": config.probe, "workload": config.workload}
    if any(part and part.script and name in used for name, part in scripted.items()):
        listed = {name.split(".")[0] for name in (*experiment.uses, *experiment.uses_with_kernel)}
        used += set(config.sections) - listed
    return _is_under(key, used)


def check_experiment_overrides(config: Config) -> None:
    """Raise if an override sets a key that the experiment does not read."""
    if not (experiment := config.experiment):
        return
    for key in (key for key in config.overridden if not is_used(config, key)):
        if _is_under(key, ["guest"]):
            refuse(config, [key], f"the target is {config.target.name}, and not guest")
        if _is_under(key, experiment.uses_with_kernel):
            refuse(config, [key], "target=none has no kernel")
        used = ["target", *(experiment.uses or ()), *experiment.uses_with_kernel]
        raise LakemlError(
            f"experiment {experiment.name} does not use {key}: leave it out. "
            f"It uses {', '.join(dict.fromkeys(used))}"
        )
