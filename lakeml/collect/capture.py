"""Captures the calls that a hook sees, with the kernel's own results before any override."""

from dataclasses import replace

import pandas as pd

from lakeml.collect.records import column_of, decode
from lakeml.collect.resolve import Table
from lakeml.data.trace import to_frame
from lakeml.history.points import Column
from lakeml.kernel.abi import CAPTURE_EVENTS, MAX_TRANSFER, Ioctl
from lakeml.target.kernel import Kernel


class Capture:
    """A hook's capture buffer. Rows have the table's fields, ``generation`` and ``decision``.

    A prediction that waits for its outcome is captured when that comes. A task's name is a number.
    """

    def __init__(self, kernel: Kernel, slot: str, table: Table) -> None:
        self._kernel, self._slot, self._size = kernel, slot, 0
        columns = (replace(column_of(field), is_text=False) for field in table.fields)
        self._columns = [*columns, Column("generation"), Column("decision")]
        # This stops a capture that a killed command has left, and ours when we disconnect.
        kernel.slots.ioctl(Ioctl.CAPTURE, slot, undo=0)

    def start(self, calls: int = MAX_TRANSFER, events: bool = False) -> None:
        """Start to keep the next ``calls`` rows, or as many as fit.

        With ``events``, each event of an event table is a row too, whose generation is 0.
        """
        calls = min(calls, MAX_TRANSFER // 2 // (8 * len(self._columns)))
        arg = calls | CAPTURE_EVENTS * events
        self._size = self._kernel.slots.ioctl(Ioctl.CAPTURE, self._slot, arg=arg)[0]

    def drain(self) -> pd.DataFrame:
        rows = self._kernel.slots.ioctl(Ioctl.DRAIN, self._slot, out_size=self._size)[1]
        return to_frame(decode(self._columns, rows), {})
