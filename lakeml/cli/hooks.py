"""The commands that score, guard and retrain a live model."""

from typing import Annotated

import typer

from lakeml.cli.files import ModelFile
from lakeml.cli.research import TRAINING_KEYS, ConfigDir, Overrides, compose_for
from lakeml.config.overrides import FIXED_BY_INIT
from lakeml.errors import LakemlError
from lakeml.ui.options import Slot, Target
from lakeml.ui.progress import note
from lakeml.ui.tables import format_table


def shadow(model: ModelFile, overrides: Overrides = None, config_dir: ConfigDir = None) -> None:
    """Score a model in a live kernel during a workload, without acting on its predictions.

    Give workload=NAME. The probe is the one that recorded the model's trace, unless you set probe=.
    A model of a BPF program's slot needs that program to be loaded, or the workload to load it.
    """
    from lakeml.collect.precheck import connect_checked
    from lakeml.collect.recorder import prepare_workload
    from lakeml.config.loading import need
    from lakeml.deploy.probes import for_scoring
    from lakeml.live.shadow import (
        bpf_slot_of,
        probe_and_tuning,
        run_in_bpf_slot,
        run_in_shadow,
        summary,
    )
    from lakeml.models.model import load_model

    config = compose_for("shadow", overrides, config_dir, "out", *TRAINING_KEYS)
    loaded = load_model(model)
    need(config.workload, "workload")
    slot, probe, tuning = bpf_slot_of(config, loaded), None, config.tuning
    if not slot:
        probe, tuning = probe_and_tuning(config, loaded)
        probe = for_scoring(probe, loaded)
    with (
        connect_checked(config, probe) as kernel,
        prepare_workload(kernel, config) as (workload, _),
    ):
        if probe:
            counters = run_in_shadow(kernel, loaded, probe, workload, tuning)
        else:
            counters = run_in_bpf_slot(kernel, loaded, str(slot), workload, tuning)
    if counters.rewarded:
        note("In shadow, only the fallback earns rewards: `lakeml evaluate` estimates the model's")
    else:
        label = f"`{probe.label}`" if probe else "the outcomes that the program reported"
        note(f"These figures compare the model's predictions with {label}")
    if counters.scored and not counters.regressed and counters.balanced_accuracy is None:
        note(f"A hook has per-class counts only for the classes 0 to {len(counters.labelled) - 1}")
    cells = summary(counters, probe)
    print(format_table([list(cells), list(cells.values())]))


def guard(
    slot: Slot,
    disagreement: Annotated[
        float | None,
        typer.Option(help="The share of predictions that may differ from their label."),
    ] = None,
    inference_ns: Annotated[
        int | None, typer.Option(min=0, max=10**15, help="The limit on the mean inference time.")
    ] = None,
    health_ns: Annotated[
        int | None, typer.Option(min=0, max=10**15, help="The limit on a health metric in ns.")
    ] = None,
    health_ratio: Annotated[
        float | None, typer.Option(help="The limit on a health metric that is a ratio.")
    ] = None,
    window_ms: Annotated[int, typer.Option(min=50, max=3_600_000, help="Time per check.")] = 1000,
    min_calls: Annotated[
        int, typer.Option(min=1, max=10**9, help="The fewest inferences in a window.")
    ] = 100,
    off: Annotated[bool, typer.Option("--off", help="Remove every guard.")] = False,
    target: Target = "guest",
) -> None:
    """Set the limits beyond which an enforcing hook returns to shadow mode.

    A limit on the hook's health metric replaces the default guard.
    """
    from lakeml.config.schema import check_range
    from lakeml.deploy.targets import open_kernel
    from lakeml.kernel.guards import Guard, figure_names

    if disagreement is not None and not 0 <= disagreement <= 1:
        raise LakemlError("--disagreement is a share: give 0 to 1")
    check_range("--health-ratio", health_ratio, 0, 10**9)
    given = {"disagreement": disagreement, "inference_ns": inference_ns}
    given |= {"health_ns": health_ns, "health_ratio": health_ratio}
    limits = {name: value for name, value in given.items() if value is not None}
    if off and limits:
        raise LakemlError("--off removes every limit: give it alone")
    with open_kernel(target, "guards") as kernel:
        names = figure_names(kernel.slots.status(slot).health_is_ratio)
        if limits.keys() - set(names):
            option = names[-1].replace("_", "-")
            raise LakemlError(f"the limit on the health of slot {slot} is set with --{option}")
        kernel.slots.set_guard(slot, None if off else Guard(window_ms, min_calls, limits, {}))
        kernel.slots.save(slot, change="guard")
    named = ", ".join(f"{name} {value:,}" for name, value in limits.items()) or "no limit"
    print(f"Slot {slot} has no guard" if off else f"Slot {slot} has a guard with {named}")


def keep_history(
    probe: Annotated[str, typer.Argument(help="A probe with history, or its YAML file.")],
    slot: Annotated[
        str | None, typer.Option(help="The slot to make. By default, the probe's name.")
    ] = None,
    target: Target = "guest",
) -> None:
    """Run a probe without a model, so that BPF programs can read its history.

    It runs until `lakeml unhook`.
    """
    from lakeml.live import history

    name = history.keep_history(probe, slot, target).name
    print(f"Slot {name} keeps the history of {probe}, until `lakeml unhook --slot {name}`")


def unhook(slot: Slot, target: Target = "guest") -> None:
    """Remove a hook that `lakeml push` or a BPF program has made, with its slot and models."""
    from lakeml.deploy import modes

    modes.unhook(slot, target)
    print(f"Slot {slot} is gone")


def adapt(overrides: Overrides = None, config_dir: ConfigDir = None) -> None:
    """Monitor a live model, and retrain it when its score drops.

    Give init=M.safetensors out=DIR, and any adapt.KEY=VALUE. Without init=, it resumes from DIR.
    A bandit's slot must be exploring, and its policy is replaced when a new one earns more.
    """
    overrides = ["+adapt=default", *(overrides or [])]
    config = compose_for("adapt", overrides, config_dir, "task", *FIXED_BY_INIT)

    from lakeml.live.adapt import run

    run(config)
