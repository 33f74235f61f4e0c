"""The conditions that a model was trained under, and how they are checked and set in a kernel.

A hook's own parameters, such as the length of a window, are set when the model is pushed. The
kernel's settings are only compared, because a model file is not trusted to change them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from lakeml.errors import LakemlError
from lakeml.kernel.build import module_of_slot
from lakeml.kernel.hook_definition import HookDefinition
from lakeml.target.kernel import Kernel
from lakeml.target.parameters import ModuleParameters
from lakeml.ui.progress import note


@dataclass(frozen=True)
class Conditions:
    """The kernel settings and module parameters that a model was trained under."""

    # Values by glob pattern under /proc/sys or /sys.
    settings: dict[str, str] = field(default_factory=dict)
    # Values by the path of a module's parameter.
    parameters: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, provenance: Mapping[str, Any], slot: str) -> "Conditions":
        """Read a model's conditions from its provenance, for the hook of this slot."""
        settings = dict(HookDefinition.from_provenance(provenance).settings)
        declaration = _declaration_of(module_of_slot(slot))
        return cls(settings, declaration.sysfs_from(provenance) if declaration else {})

    @classmethod
    def saved(cls, kernel: Kernel, slot: str, model_id: str | None) -> "Conditions":
        """Return the conditions that were saved when the model with this id was pushed."""
        return cls(**kernel.slots.saved_conditions(slot, model_id))

    def check(self, kernel: Kernel, slot: str, *, enforcing: bool) -> None:
        """Raise if a model with these conditions cannot serve in the slot, or cannot enforce."""
        if enforcing:
            self.check_settings(kernel, slot)
        # The hooks of one module share its parameters, which must suit all that are on.
        for other in kernel.slots.statuses() if self.parameters else ():
            if other.slot == slot or other.mode in (None, "off"):
                continue
            for path, value in self.saved(kernel, other.slot, other.model).parameters.items():
                if self.parameters.get(path, value) != value:
                    raise LakemlError(
                        f"this model needs {path} to be {self.parameters[path]}, and the one in "
                        f"slot {other.slot} needs {value}: turn that slot off first"
                    )

    def are_displaced(self, kernel: Kernel) -> bool:
        """Return whether a push into the module's other slot has replaced these parameters."""
        now = kernel.settings.read(self.parameters)
        return any(
            now.get(path) == value != self.parameters[path]
            for other in (kernel.slots.statuses() if now else ())
            for path, value in self.saved(kernel, other.slot, other.model).parameters.items()
        )

    def check_settings(self, kernel: Kernel, slot: str) -> None:
        """Raise unless the kernel's settings are those of the training run."""
        current = kernel.settings.read_all(self.settings)
        differences = [
            f"{pattern} was {trained} and {_described(current[pattern])}"
            for pattern, trained in self.settings.items()
            if current[pattern] != [trained.strip()]
        ]
        if differences:
            raise LakemlError(
                f"slot {slot} cannot enforce a model that was trained under other kernel settings: "
                f"{'; '.join(differences)}. Give the kernel the settings of the training run, or "
                "record under the present ones (tuning=none) and train again"
            )

    def apply(self, kernel: Kernel) -> None:
        """Set the hook's own parameters persistently, and print those that have changed."""
        current = kernel.settings.read_all(list(self.parameters))
        kernel.settings.write(self.parameters)
        for path, value in self.parameters.items():
            if current[path] != [value]:
                note(f"Set {path.rpartition('/')[2]} to {value}, as in the model's training")


def _declaration_of(module: str) -> type[ModuleParameters] | None:
    """Return the declaration of a module's parameters: a subsystem's, or an imported project's."""
    # The bundle that runs at boot has no subsystems, and never gets here.
    from lakeml.plugins.discovery import subsystem_modules

    subsystem_modules("params")
    declarations = ModuleParameters.__subclasses__()
    return next((declared for declared in declarations if declared.module == module), None)


def _described(values: list[str]) -> str:
    return f"is now {' or '.join(values)}" if values else "cannot be read on this kernel"
