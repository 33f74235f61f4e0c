"""Lays out a trace's files compactly, and writes the plan that replayer.c follows."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lakeml.errors import LakemlError
from lakeml.subsystems.readahead.prefetch.reads import PAGE_BYTES, Reads

MAX_ROWS, MAX_FILES, MAX_MIB = 8_000_000, 10_000, 64 << 10
# Readahead runs at most two windows past a read, so this much of a gap holds all that a readahead
# of up to 512 KiB would fetch.
_KEPT_GAP_PAGES = 256
# The prefetcher tracks pages in aligned chunks of this size.
_ALIGNMENT_PAGES = 64


def _removable(gaps: np.ndarray) -> np.ndarray:
    """Return how many pages to take out of each run of untouched pages."""
    return np.array((gaps - _KEPT_GAP_PAGES).clip(0) // _ALIGNMENT_PAGES * _ALIGNMENT_PAGES)


@dataclass(frozen=True)
class Plan:
    """The rows of a replay, as an array of RECORD, and the size of each of its files."""

    rows: np.ndarray
    file_pages: np.ndarray

    @classmethod
    def of(cls, reads: Reads) -> "Plan":
        """Return a trace's plan, in which the long untouched gaps of each file are shrunk."""
        if len(reads) > MAX_ROWS or len(reads.file_pages) > MAX_FILES:
            raise LakemlError(
                f"{reads.name} has {len(reads):,} accesses to {len(reads.file_pages):,} files, and "
                f"a live replay takes {MAX_ROWS:,} to {MAX_FILES:,}: use a part of it"
            )
        rows, file_pages = np.concatenate([*reads.batches()]), reads.file_pages.copy()
        rows["thread"] = np.unique(rows["thread"], return_inverse=True)[1]
        order = np.lexsort((rows["page"], rows["file"]))
        for group in np.split(order, np.flatnonzero(np.diff(rows["file"][order])) + 1):
            file, first = rows["file"][group[0]], rows["page"][group].astype(np.int64)
            reached = np.maximum.accumulate(first + rows["pages"][group])
            removed = _removable(np.r_[first, file_pages[file]] - np.r_[0, reached]).cumsum()
            rows["page"][group] = first - removed[:-1]
            file_pages[file] -= removed[-1]
        plan = cls(rows, file_pages)
        if plan.mib > MAX_MIB:
            raise LakemlError(
                f"{reads.name} needs {plan.mib:,} MiB of files, and a live replay takes "
                f"{MAX_MIB:,}: use a part of it"
            )
        return plan

    @property
    def mib(self) -> int:
        """The size of all files together, rounded up."""
        return -(-int(self.file_pages.sum()) * PAGE_BYTES >> 20)

    def write(self, path: Path) -> None:
        """Save the plan in the replayer's format."""
        head = [len(self.file_pages), len(self.rows), self.rows["pages"].max(), *self.file_pages]
        path.write_bytes(np.array(head, np.uint32).tobytes() + self.rows.tobytes())
