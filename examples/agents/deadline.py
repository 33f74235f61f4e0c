"""The same policy: `lakeml agent NAME --policy deadline.py:Deadline`."""

from typing import Any


class Deadline:
    def place(self, thread: Any) -> None:
        thread.key = thread.since_ns + thread.slo_ns
        thread.slice_ns = 30_000
