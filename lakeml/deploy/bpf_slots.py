"""Makes a BPF program's slot from the declaration that a model remembers."""

import struct
from typing import TYPE_CHECKING

from lakeml.errors import LakemlError
from lakeml.kernel.bpf_slot import Declaration
from lakeml.target.kernel import Kernel

if TYPE_CHECKING:
    from lakeml.models.model import Model


def declaration_of(model: "Model") -> Declaration | None:
    """Return the declaration of the BPF slot whose log a model was trained on, if there is one."""
    try:
        stored = model.provenance.get("slot", {}).get("declaration")
        return Declaration.unpack(Declaration(**stored).pack()) if stored else None
    except (AttributeError, TypeError, ValueError, struct.error) as error:
        raise LakemlError(
            f"the slot's declaration in model {model.id} is damaged: train it again"
        ) from error


def declare_for(kernel: Kernel, slot: str, model: "Model", keep: bool) -> bool:
    """Make the model's own BPF slot if it does not exist, and return whether it was made.

    Raise if the slot exists, and its program expects another kind of answer than the model's.
    """
    if not (own := declaration_of(model)):
        return False
    if status := kernel.slots.find(slot):
        if status.declaration and status.declaration.outcome != own.outcome:
            raise LakemlError(
                f"the outcome of slot {slot} is a {status.declaration.outcome}, and model "
                f"{model.id} has learned from a {own.outcome}: train on a log of this slot"
            )
        return False
    if own.name != slot:
        raise LakemlError(f"there is no slot {slot!r}, and model {model.id} is for slot {own.name}")
    try:
        kernel.slots.declare(own, keep)
    except LakemlError:
        # The program's first call may have made it meanwhile.
        if not kernel.slots.find(slot):
            raise
        return False
    return True
