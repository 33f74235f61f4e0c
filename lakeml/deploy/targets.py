"""Opens a target for a command whose changes are to outlast it."""

from collections.abc import Iterator
from contextlib import contextmanager

from lakeml.errors import LakemlError
from lakeml.target.connect import connect, is_throwaway
from lakeml.target.kernel import Kernel
from lakeml.target.slots import Slots
from lakeml.ui.progress import note


@contextmanager
def open_slots(target: str, load: bool = False) -> Iterator[Slots]:
    """Connect to a target's slots. Load the modules if ``load`` is set, or in a temporary guest."""
    throwaway = is_throwaway(target)
    if throwaway and target == "guest":
        note("No guest is up, so this one ends with the command: `lakeml guest up` keeps one")
    with connect(target) as slots:
        if slots.kernel and (load or throwaway):
            slots.kernel.modules.load(keep=True)
        yield slots


@contextmanager
def open_kernel(target: str, subject: str) -> Iterator[Kernel]:
    """Connect to a target's kernel. For the target `none`, raise "``subject`` need a kernel"."""
    with open_slots(target) as slots:
        if not slots.kernel:
            raise LakemlError(
                f"{subject} need a kernel, and the target is none: use guest, local or ssh"
            )
        yield slots.kernel
