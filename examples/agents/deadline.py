"""Earliest deadline first: `lakeml agent NAME --policy deadline.py:Deadline`."""

from typing import Any


class Deadline:
    def place(self, thread: Any) -> None:
        """Sort a runnable thread by its deadline, and give it a slice of 30 µs."""
        thread.key = thread.since_ns + thread.slo_ns
        thread.slice_ns = 30_000
