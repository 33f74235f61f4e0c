"""The reads, page faults and writes of a program, in the form that the simulator replays."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import pandas as pd

from lakeml.data.datasets import read_parquet_trace
from lakeml.errors import LakemlError
from lakeml.subsystems.readahead import events
from lakeml.subsystems.readahead.programs import Phase
from lakeml.subsystems.readahead.windows import Columns
from lakeml.system.files import bundled_trace

MAX_FILES = 100_000
MAX_PAGES = 1 << 32
_JUMP_PAGES = 32


@dataclass(frozen=True, eq=False)
class Accesses:
    """An application's own events in order of time, and the files that they are in."""

    # For each access. An event is an index into EVENTS, and a file is one into the arrays below.
    ts_ns: np.ndarray
    event: np.ndarray
    page_index: np.ndarray
    pages: np.ndarray
    file: np.ndarray
    # For each file. Devices are numbered from 0.
    file_pages: np.ndarray
    device: np.ndarray
    inode: np.ndarray
    phases: Sequence[Phase]

    @classmethod
    def of(cls, trace: pd.DataFrame) -> "Accesses":
        """Return the accesses in a trace of ``probe=pagecache``."""
        rows = events.checked(trace)
        rows = rows[rows.event < len(events.APPLICATION_EVENTS)]
        if rows.empty:
            raise LakemlError("has no reads, page faults or writes: record it under a workload")
        file = pd.factorize(rows.file)[0].astype(np.int64)
        ends = np.maximum(rows.file_pages, rows.page_index + rows.pages.astype(float))
        sizes = pd.Series(np.asarray(ends)).groupby(file).max()
        if len(sizes) > MAX_FILES or max(sizes.sum(), rows.pages.astype(float).sum()) > MAX_PAGES:
            raise LakemlError(
                f"the simulator takes {MAX_FILES:,} files, and {MAX_PAGES:,} pages in them or in "
                "their accesses: use a part of this trace"
            )
        files = rows.groupby(file)[["device", "inode"]].first()
        whole = Phase("trace", rows.ts_ns.iloc[0], rows.ts_ns.iloc[-1] + 1, len(rows))
        recorded = trace.attrs.get("config", {}).get("phases", [])
        return cls(
            ts_ns=rows.ts_ns.to_numpy(),
            event=rows.event.to_numpy(),
            page_index=rows.page_index.to_numpy(),
            pages=rows.pages.to_numpy(),
            file=file,
            file_pages=np.array(sizes, np.int64),
            device=pd.factorize(files.device)[0].astype(np.int64),
            inode=files.inode.to_numpy(),
            phases=[Phase(**phase) for phase in recorded] or [whole],
        )

    def __len__(self) -> int:
        return len(self.event)

    @cached_property
    def columns(self) -> Columns:
        """The accesses as C reads them. The simulator supplies the readahead itself."""
        rows = {"event": self.event, "page_index": self.page_index, "pages": self.pages}
        sizes = self.file_pages[self.file]
        return Columns(rows | {"readahead_pages": np.zeros_like(sizes), "file_pages": sizes})

    @cached_property
    def phase_rows(self) -> np.ndarray:
        """For each phase, its first row and the row after its last."""
        return self.ts_ns.searchsorted([[phase.begin_ns, phase.end_ns] for phase in self.phases])

    @cached_property
    def is_random(self) -> np.ndarray:
        """For each file, whether most of its accesses jump to a distant page."""
        steps = pd.Series(self.page_index).groupby(self.file).diff().abs()
        return ((steps > _JUMP_PAGES).groupby(self.file).mean() > 0.5).to_numpy()


@lru_cache
def bundled_accesses(name: str) -> Accesses:
    """Return the accesses of the bundled recording ``pages-NAME``."""
    return Accesses.of(read_parquet_trace(bundled_trace(f"pages-{name}")))
