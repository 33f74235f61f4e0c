"""Turns a block trace or a page-cache recording into reads of pages, which are kept on disk."""

import math
import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from lakeml.data import trace
from lakeml.data.datasets import check_parquet, errors_prefixed_with
from lakeml.errors import LakemlError
from lakeml.subsystems.readahead.accesses import MAX_FILES, MAX_PAGES
from lakeml.subsystems.readahead.params import EVENTS, PAGE_KIB

# struct lakeml_record. A kind is an index into EVENTS: a read, a page fault or a write.
_FIELDS = ("file", "thread", "page", "pages", "think_ns", "kind")
RECORD = np.dtype([(name, np.uint32) for name in _FIELDS])
WRITE = EVENTS.index("dirty")
PAGE_BYTES = PAGE_KIB * 1024
TRAINING_SHARE = 0.6
DEFAULT_THINK_US = 100
MIN_READS, _MIN_PART_READS = 2000, 200
# A clock is coarse if it ticks more slowly than the default think time, and this share of the
# accesses have the time of the one before them.
_TIED_SHARE = 0.05
# LAKEML_PREFETCH_PAGE_LIMIT, and the most that one system call reads.
_PAGE_LIMIT, _MAX_READ_PAGES = 0xFFFF0000, 1 << 19
_MAX_THINK_NS = 10**9
_BATCH_ROWS = 1 << 16
_BLOCK_COLUMNS = ["submit_ns", "device", "offset_bytes", "size_bytes", "is_read"]
_PAGE_COLUMNS = ["ts_ns", "device", "event", "inode", "page_index", "pages", "file_pages"]


def _numbers(rows: pd.DataFrame, name: str) -> np.ndarray:
    """Return a column of whole numbers that are not negative."""
    values = pd.to_numeric(rows[name], errors="coerce").astype("Float64")
    if (is_bad := ~((values >= 0) & (values < 2**63) & (values % 1 == 0)).fillna(False)).any():
        row = rows.index[is_bad.to_numpy(bool)][0] + 1
        raise LakemlError(f"{name} in row {row:,} is not a whole number from 0 up: fix or drop it")
    return pd.to_numeric(rows[name]).to_numpy(np.int64)


def _from_requests(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the accesses of a block trace, in which each device is one file."""
    offset, size = _numbers(rows, "offset_bytes"), _numbers(rows, "size_bytes")
    page = offset // PAGE_BYTES
    pages = size // PAGE_BYTES - (-(offset % PAGE_BYTES + size % PAGE_BYTES) // PAGE_BYTES)
    kind = np.where(_numbers(rows, "is_read"), 0, WRITE)
    columns = {"ts_ns": _numbers(rows, "submit_ns"), "page": page, "pages": pages, "kind": kind}
    return rows[["device"]].assign(inode=0, thread=0, file_pages=0, **columns)[size > 0]


def _from_page_events(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the application's own events in a trace of ``probe=pagecache``."""
    kind = pd.Index(EVENTS).get_indexer(pd.Index(rows.event))
    if (kind < 0).any():
        row = rows.index[kind < 0][0] + 1
        raise LakemlError(f"event in row {row:,} is not one of {', '.join(EVENTS)}: fix or drop it")
    accesses = rows[["device", "inode"]].assign(
        kind=kind,
        thread=_numbers(rows, "pid") if "pid" in rows else 0,
        page=_numbers(rows, "page_index"),
        **{name: _numbers(rows, name) for name in ("ts_ns", "pages", "file_pages")},
    )
    return accesses[(accesses.kind <= WRITE) & (accesses.pages > 0)]


def _union(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Merge intervals that overlap or touch."""
    order = starts.argsort()
    starts, ends = starts[order], np.maximum.accumulate(ends[order])
    has_gap = starts[1:] > ends[:-1]
    return starts[np.r_[True, has_gap]], ends[np.r_[has_gap, True]]


class _Survey(NamedTuple):
    """The counts of a part of a trace."""

    accesses: int
    reads: int
    # The accesses that have the time of the one before them.
    ties: int
    # The greatest common divisor of the pauses.
    tick_ns: int


def _check_has_reads(training: int, scored: int) -> None:
    """Raise unless a trace's two parts, which have that many reads, are enough for a study."""
    if training + scored < MIN_READS:
        raise LakemlError(
            f"has {training + scored:,} reads and page faults, and a study of prefetching needs "
            f"{MIN_READS:,}: use a longer trace"
        )
    for part, reads in {"first 60%": training, "last 40%": scored}.items():
        if reads < _MIN_PART_READS:
            raise LakemlError(
                f"its {part} has {reads} reads and page faults among its writes, and training "
                f"and scoring each need {_MIN_PART_READS}: use another part of the trace"
            )


def _has_coarse_clock(resolution_ns: float, *parts: _Survey) -> bool:
    """Return whether the times hide the pauses, by their stated resolution or by their values."""
    if sum(part.ties for part in parts) > _TIED_SHARE * sum(part.accesses for part in parts):
        tick_ns = math.gcd(*(part.tick_ns for part in parts))
        resolution_ns = max(resolution_ns, tick_ns or math.inf)
    return resolution_ns > DEFAULT_THINK_US * 1000


class Reads:
    """A trace's accesses in order of time. Its memory grows with its footprint, not its length.

    Attributes:
        file_pages: The size of each file. A block device is one file.
        footprint_pages: The number of distinct pages that are touched.
        scored_from: The first row that is scored. Those before it are for training and tuning.
        think_ns: The pause before each access, or None if the trace's own times are used.
    """

    def __init__(
        self,
        name: str,
        parts: Iterable[pd.DataFrame],
        think_ns: int | None,
        resolution_ns: float = 1,
    ) -> None:
        """Take in frames with the columns of RECORD, but with ``ts_ns``, ``device``, ``inode``
        and ``file_pages`` in place of ``think_ns`` and ``file``. ``resolution_ns`` is what
        the trace states of its clock."""
        self.name, self.think_ns = name, think_ns
        self._stored = np.dtype([("record", RECORD), ("ts_ns", np.int64)])
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as this object
        weakref.finalize(self, self._spool.close)
        self._files: dict[tuple[str, str], int] = {}
        self._sizes = np.zeros(MAX_FILES, np.int64)
        self._rows = last_ns = 0
        starts = ends = np.zeros(0, np.int64)
        is_in_order = True
        for part in filter(len, parts):
            stored = self._encode(part)
            self._spool.write(stored.tobytes())
            records = stored["record"]
            first = records["file"].astype(np.int64) << 33 | records["page"]
            starts, ends = _union(np.r_[starts, first], np.r_[ends, first + records["pages"]])
            is_in_order &= bool((np.diff(stored["ts_ns"], prepend=last_ns) >= 0).all())
            last_ns = stored["ts_ns"][-1]
            self._rows += len(stored)
        self._spool.flush()
        self.file_pages = self._sizes[: len(self._files)].copy()
        self.footprint_pages = int((ends - starts).sum())
        self.scored_from = int(self._rows * TRAINING_SHARE)
        if not is_in_order:
            stored = np.memmap(self._spool, self._stored, "r+")
            stored[:] = stored[stored["ts_ns"].argsort(kind="stable")]
            stored.flush()
        training, scored = (
            self._survey(0, self.scored_from),
            self._survey(self.scored_from, len(self)),
        )
        _check_has_reads(training.reads, scored.reads)
        if think_ns is None and _has_coarse_clock(resolution_ns, training, scored):
            self.think_ns = DEFAULT_THINK_US * 1000

    def _survey(self, start: int, stop: int) -> _Survey:
        reads = ties = tick_ns = 0
        for rows in self.batches(start, stop):
            reads += int((rows["kind"] != WRITE).sum())
            ties += int((rows["think_ns"] == 0).sum())
            tick_ns = math.gcd(tick_ns, np.gcd.reduce(rows["think_ns"]))
        return _Survey(stop - start, reads, ties, tick_ns)

    def _encode(self, part: pd.DataFrame) -> np.ndarray:
        """Number the files of these accesses, note their sizes, and return the rows to store."""
        names = part[["device", "inode"]]
        codes = names.groupby([*names], sort=False, dropna=False, observed=True).ngroup()
        distinct = names[~codes.duplicated()].itertuples(index=False, name=None)
        keys = [(str(device), str(inode)) for device, inode in distinct]
        numbers = [self._files.setdefault(key, len(self._files)) for key in keys]
        if len(self._files) > MAX_FILES:
            raise LakemlError(f"the simulator takes {MAX_FILES:,} files: use a part of this trace")
        if part.pages.max() > _MAX_READ_PAGES or part.page.max() >= _PAGE_LIMIT - _MAX_READ_PAGES:
            raise LakemlError(
                "has an access of over 2 GiB, or one that lies 16 TiB into its file: check the "
                "units of its offsets and sizes. A trace of keys has no pages to prefetch"
            )
        part = part.assign(file=np.take(numbers, codes), think_ns=0)
        ends = np.clip(part.file_pages, part.page + part.pages, _PAGE_LIMIT)
        np.maximum.at(self._sizes, part.file.to_numpy(), np.asarray(ends))
        if self._sizes.sum() > MAX_PAGES:
            raise LakemlError("the simulator takes files of 16 TiB in all: use fewer of them")
        stored = np.zeros(len(part), self._stored)
        stored["ts_ns"] = part.ts_ns
        for name in _FIELDS:
            stored["record"][name] = part[name]
        return stored

    @classmethod
    def of(cls, path: Path, name: str, think_us: float | None = None) -> "Reads":
        """Read a trace. ``think_us`` replaces its own pauses, which may be unknown."""
        check_parquet(path)
        with trace.open_trace(path) as (parquet, attrs), errors_prefixed_with(path):
            present = parquet.schema_arrow.names
            if {*_BLOCK_COLUMNS} <= {*present}:
                columns, convert = _BLOCK_COLUMNS, _from_requests
            elif {*_PAGE_COLUMNS} <= {*present}:
                columns, convert = _PAGE_COLUMNS + ["pid"] * ("pid" in present), _from_page_events
            else:
                raise LakemlError(
                    f"is neither a block trace, with the columns {', '.join(_BLOCK_COLUMNS)}, nor "
                    f"a recording of probe=pagecache, with {', '.join(_PAGE_COLUMNS)}"
                )
            info = trace.TraceInfo.from_attrs(attrs)
            resolution_ns = info.config.get("time_resolution_ns", 1) if info.has_times else math.inf

            def parts() -> Iterator[pd.DataFrame]:
                first = 0
                for batch in trace.batches(parquet, columns):
                    # A null must not turn the other numbers of its batch into floats.
                    rows = batch.to_pandas(integer_object_nulls=True, ignore_metadata=True)
                    rows.index += first
                    first += len(batch)
                    yield convert(rows)

            think_ns = None if think_us is None else round(think_us * 1000)
            return cls(name, parts(), think_ns, resolution_ns)

    def __len__(self) -> int:
        return self._rows

    def rows(self, start: int, stop: int) -> np.ndarray:
        """Return some rows as an array of RECORD."""
        first, size = max(start - 1, 0), self._stored.itemsize
        data = os.pread(self._spool.fileno(), (stop - first) * size, first * size)
        stored = np.frombuffer(data, self._stored)
        records = stored["record"].copy()
        pauses = np.diff(stored["ts_ns"], prepend=stored["ts_ns"][:1]).clip(0, _MAX_THINK_NS)
        records["think_ns"] = pauses if self.think_ns is None else self.think_ns
        return records[start - first :]

    def batches(self, start: int = 0, stop: int | None = None) -> Iterator[np.ndarray]:
        """Yield rows as arrays of RECORD, a megabyte or two at a time."""
        stop = len(self) if stop is None else stop
        for first in range(start, stop, _BATCH_ROWS):
            yield self.rows(first, min(first + _BATCH_ROWS, stop))
