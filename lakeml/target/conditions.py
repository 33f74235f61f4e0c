"""The conditions that a model was trained under, and what a kernel does about them.

A hook's own parameters, such as the length of a window, are set when the model is pushed. The
kernel's settings are only compared: a model file is not trusted to change them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from lakeml.errors import LakemlError
from lakeml.kernel.build import module_of_slot
from lakeml.target.parameters import Parameters
from lakeml.ui.progress import note

if TYPE_CHECKING:
    from lakeml.target.kernel import Kernel

MAX_SETTINGS = 64
# By module: the parameters that a model may set, under the names that its provenance has for them.
_PARAMETERS = {
    "readahead": {"kib": "class_kib", "window_ms": "window_ms"},
    "tiering": {"scan_ms": "scan_ms", "scans": "scans"},
    "klocs": {"tick_ms": "tick_ms", "cold_ticks": "cold_ticks"},
}


@dataclass(frozen=True)
class Conditions:
    # Values by glob pattern under /proc/sys or /sys.
    settings: dict[str, str] = field(default_factory=dict)
    # Values by the path of a module's parameter.
    parameters: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, provenance: Mapping[str, Any], slot: str) -> "Conditions":
        """Read a model's conditions from its provenance, for the hook of this slot."""
        module = module_of_slot(slot).removeprefix("lakeml_")
        names = _PARAMETERS.get(module, {})
        settings, recorded = provenance.get("settings", {}), provenance.get(module, {})
        if not isinstance(settings, dict) or len(settings) > MAX_SETTINGS:
            raise LakemlError(
                f"a model's `settings` must map at most {MAX_SETTINGS} paths to values"
            )
        if names and not isinstance(recorded, dict):
            raise LakemlError(f"a model's `{module}` must map its hook's parameters to values")
        values = {
            name: _numbers(key, recorded[key]) for key, name in names.items() if key in recorded
        }
        return cls(
            {str(pattern): str(value) for pattern, value in settings.items()},
            Parameters(module).settings(**values),
        )

    def check(self, kernel: "Kernel", slot: str) -> None:
        """Raise unless the kernel's settings are those of the training run."""
        found = kernel.read_settings(list(self.settings))
        differences = [
            f"{pattern} was {wanted} and {_described(found[pattern])}"
            for pattern, wanted in self.settings.items()
            if found[pattern] != [wanted.strip()]
        ]
        if differences:
            raise LakemlError(
                f"slot {slot} cannot enforce a model that was trained under other kernel settings: "
                f"{'; '.join(differences)}. Give the kernel the settings of the training run, or "
                "record under the present ones (tuning=none) and train again"
            )

    def apply(self, kernel: "Kernel") -> None:
        """Set the hook's own parameters for good, and say which have changed."""
        found = kernel.read_settings(list(self.parameters))
        kernel.write(self.parameters)
        for path, value in self.parameters.items():
            if found[path] != [value]:
                note(f"Set {path.rpartition('/')[2]} to {value}, as in the model's training")


def _numbers(name: str, value: object) -> str:
    numbers = value if isinstance(value, list | tuple) else [value]
    if not 1 <= len(numbers) <= 16 or not all(str(number).isdigit() for number in numbers):
        raise LakemlError(f"the model's {name} is {value!r}, and must be 1 to 16 whole numbers")
    return ",".join(map(str, numbers))


def _described(values: list[str]) -> str:
    return f"is now {' or '.join(values)}" if values else "cannot be read on this kernel"


def saved_conditions(kernel: "Kernel", slot: str, model: str | None) -> Conditions:
    """Return the conditions that were saved when the model with this id was pushed."""
    return Conditions(**kernel.session.call("saved_conditions", slot=slot, model=model)[0])
