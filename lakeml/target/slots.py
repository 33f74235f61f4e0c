"""The interface that every target has, with or without a kernel: named slots that hold models."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from lakeml.kernel.status import SlotStatus

if TYPE_CHECKING:
    from lakeml.target.kernel import Kernel


class Slots(ABC):
    """A target's slots."""

    # The kernel that has them, unless the target is `none`.
    kernel: "Kernel | None" = None

    @abstractmethod
    def statuses(self) -> list[SlotStatus]:
        """Return the status of every slot."""

    @abstractmethod
    def status(self, slot: str) -> SlotStatus:
        """Return a slot's status, or raise if there is no such slot."""

    @abstractmethod
    def push(self, slot: str, image: bytes) -> int:
        """Swap a model in and return its generation, or raise and change nothing."""

    @abstractmethod
    def rollback(self, slot: str) -> int:
        """Swap the model with the one before it, and return that one's generation."""

    @abstractmethod
    def infer(self, slot: str, rows: bytes) -> bytes:
        """Return the decision and the scores for each row of 64-bit inputs."""

    @abstractmethod
    def time(self, job: bytes, out_size: int) -> tuple[int, bytes]:
        """Run a struct lakeml_timing. Return the code path that ran, and the timings."""
