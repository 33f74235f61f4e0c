"""Captures the calls that a hook sees, with the kernel's own results before any override."""

import pandas as pd

from lakeml.collect.recorder import decode
from lakeml.collect.table import Field, FieldTable
from lakeml.kernel.abi import MAX_TRANSFER, Ioctl
from lakeml.target.kernel import Kernel


class Capture:
    """A hook's capture buffer. Rows have the table's fields, ``generation`` and ``decision``."""

    def __init__(self, kernel: Kernel, slot: str, table: FieldTable) -> None:
        self._kernel, self._slot, self._size = kernel, slot, 0
        self._fields = [*table.fields, Field("generation", 0), Field("decision", 0)]
        # This stops a capture that a killed command has left, and ours when we disconnect.
        kernel.slots.ioctl(Ioctl.CAPTURE, slot, undo=0)

    def start(self, calls: int = MAX_TRANSFER) -> None:
        """Start to keep the next ``calls`` calls, or as many as fit."""
        calls = min(calls, MAX_TRANSFER // 2 // (8 * len(self._fields)))
        self._size = self._kernel.slots.ioctl(Ioctl.CAPTURE, self._slot, arg=calls)[0]

    def drain(self) -> pd.DataFrame:
        rows = self._kernel.slots.ioctl(Ioctl.DRAIN, self._slot, out_size=self._size)[1]
        calls: pd.DataFrame = decode(self._fields, rows).to_pandas()
        return calls
