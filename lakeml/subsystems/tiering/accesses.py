"""A memory trace as epochs of page ids, stored in four bytes per access."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lakeml.data.datasets import check_parquet, errors_prefixed_with
from lakeml.data.trace import batches, open_trace
from lakeml.engine.buffers import pointer
from lakeml.errors import LakemlError
from lakeml.subsystems.tiering._native import ffi, lib
from lakeml.subsystems.tiering.epoch import Epoch
from lakeml.system.files import PathLike

__all__ = ["Accesses", "load"]

PAGE_SHIFT = 12
MAX_PAGES = 1 << 24
MAX_ACCESSES = 1 << 32
MIN_ACCESSES_PER_EPOCH = 10
_CHUNK = 1 << 20
_COLUMNS = ("address", "is_writeback", "scan", "pid")


class _Ids:
    """Numbers pages in the order in which they first appear."""

    def __init__(self) -> None:
        self._table = ffi.gc(ffi.new("struct lakeml_ids *"), lib.lakeml_ids_free)

    def __len__(self) -> int:
        return int(self._table.count)

    def assign(self, pages: np.ndarray) -> np.ndarray:
        ids = np.empty(len(pages), np.uint32)
        if lib.lakeml_ids_assign(self._table, pointer(pages), len(pages), pointer(ids)):
            raise MemoryError
        if len(self) > MAX_PAGES:
            raise LakemlError(f"has over {MAX_PAGES:,} pages, with their neighbours: use a part")
        return ids

    def pages(self) -> np.ndarray:
        return np.frombuffer(ffi.buffer(self._table.pages, 8 * len(self)), np.uint64).copy()


def _neighbours(used: np.ndarray) -> np.ndarray:
    """Return the 2n pages on either side of each run of n used pages, for n above 1."""
    used = np.sort(used).astype(np.int64)
    starts = np.flatnonzero(np.diff(used, prepend=-2) > 1)
    lengths = np.diff(starts, append=len(used))
    reach = np.where(lengths > 1, 2 * lengths, 0)
    steps = np.arange(reach.sum()) - np.repeat(np.cumsum(reach) - reach, reach) + 1
    below = np.repeat(used[starts], reach) - steps
    above = np.repeat(used[starts] + lengths - 1, reach) + steps
    return np.concatenate([below[below >= 0], above]).astype(np.uint64)


def _whole_numbers(table: pa.RecordBatch, name: str) -> np.ndarray:
    column = table[name]
    if not pa.types.is_integer(column.type) or column.null_count or (column.to_numpy() < 0).any():
        raise LakemlError(f"{name} must be a whole number from 0 in every row: drop the others")
    return np.asarray(column.to_numpy(), np.uint64)


class Accesses:
    """A trace of page accesses, cut into epochs.

    Pages get their ids in the order in which they become known, so an id reveals nothing about
    later epochs.

    Attributes:
        bounds: The row at which each epoch starts, followed by the end of the last.
        pages: The page number for each id.
        touched: The number of pages that the trace touches.
        scans_per_epoch: The scans of accessed bits in an epoch, or 0 if the trace has none.
    """

    def __init__(self, tables: Iterable[pa.RecordBatch], rows: int, epochs: int) -> None:
        self.attrs: dict[str, Any] = {}
        self._ids, scans, by_use = self._read(tables, rows)
        self.bounds = self._bounds(scans, epochs)
        ids, self.known, self.touched = _Ids(), [], 0
        for start, end in pairwise(self.bounds):
            used = np.zeros(len(by_use), bool)
            for at in range(start, end, _CHUNK):
                part = self._ids[at : min(at + _CHUNK, end)]
                used[part], self.touched = True, max(self.touched, int(part.max()) + 1)
                part[:] = ids.assign(by_use[part])
            ids.assign(_neighbours(by_use[used]))
            self.known.append(len(ids))
        self.pages = ids.pages()
        self._check_reuse()

    @staticmethod
    def _read(
        tables: Iterable[pa.RecordBatch], rows: int
    ) -> tuple[np.ndarray, list[int], np.ndarray]:
        """Return each access's page id, the row at which each scan starts, and each id's page."""
        if rows > MAX_ACCESSES:
            raise LakemlError(f"has {rows:,} rows, and the limit is {MAX_ACCESSES:,}: use a part")
        ids, accesses, count = _Ids(), np.empty(rows, np.uint32), 0
        scans: list[int] = []
        processes: set[object] = set()
        last_scan = -1
        for table in filter(len, tables):
            names = table.schema.names
            if "address" not in names:
                raise LakemlError(
                    "has no column address: import a memory trace, or use probe=pages"
                )
            if "is_writeback" in names:
                table = table.filter(
                    pc.invert(table["is_writeback"].cast(pa.bool_()).fill_null(False))
                )
            addresses = _whole_numbers(table, "address")
            if "pid" in names and len(processes := processes | {*table["pid"].unique()}) > 1:
                raise LakemlError("holds several processes, whose addresses differ: keep one pid")
            if "scan" in names and len(table):
                scan = _whole_numbers(table, "scan").astype(np.int64)
                steps, last_scan = np.diff(scan, prepend=last_scan), scan[-1]
                if steps.min() < 0:
                    raise LakemlError("its scans are not in order of time: sort the rows by scan")
                scans += (count + np.flatnonzero(steps)).tolist()
            pages = addresses >> np.uint64(PAGE_SHIFT)
            accesses[count : count + len(pages)] = ids.assign(pages)
            count += len(pages)
        return accesses[:count], scans, ids.pages() if count else np.empty(0, np.uint64)

    def _bounds(self, scans: list[int], epochs: int) -> list[int]:
        """Cut the rows into epochs of about equal scans, or else of equal accesses."""
        count, least, unit = (
            (len(scans), 1, "scans")
            if scans
            else (len(self._ids), MIN_ACCESSES_PER_EPOCH, "accesses")
        )
        if count < least * epochs:
            fewer = f"lower epochs to {count // least}, or " * (count // least >= 10)
            raise LakemlError(
                f"is too short: {epochs} epochs need {least * epochs:,} {unit}, and it has "
                f"{count:,}: {fewer}use a longer trace"
            )
        self.scans_per_epoch = round(len(scans) / epochs)
        if scans:
            return [*(scans[epoch * count // epochs] for epoch in range(epochs)), len(self._ids)]
        return [epoch * (count // epochs) for epoch in range(epochs + 1)]

    def _check_reuse(self) -> None:
        if self.touched == 1:
            raise LakemlError("touches a single page, so there is nothing to place: use another")
        if self.touched == self.bounds[-1]:
            raise LakemlError(
                "has no reuse: no page is touched twice, so no placement can be learned: "
                "use a longer trace, or record accessed bits"
            )

    def replay(self, count: int | None = None) -> Iterator[tuple[Epoch, np.ndarray]]:
        """Yield the first ``count`` epochs, each with the ids of the pages that it used first."""
        last, fresh = np.full(len(self.pages), -1), np.empty(len(self.pages), np.uint32)
        for number, known in enumerate(self.known[:count]):
            counts, slots = np.zeros(known, np.int64), np.zeros(known, np.uint64)
            fresh_count = lib.lakeml_epoch_run(
                pointer(self._ids),
                *self.bounds[number : number + 2],
                *map(pointer, (counts, slots, last, fresh)),
            )
            pages = self.pages[:known].copy()
            yield Epoch(number, pages, counts, last[:known].copy(), slots), fresh[:fresh_count]

    def epochs(self, count: int | None = None) -> "Epochs":
        """Return the first ``count`` epochs, or all of them."""
        return Epochs(self, len(self.known[:count]))

    def capacity(self, share: float) -> int:
        """Return the pages in a fast tier that holds this share of the touched pages."""
        return max(1, int(self.touched * share))

    @property
    def sampling(self) -> dict[str, Any]:
        """How the trace was sampled, if lakeml recorded it: its ``method`` and ``scan_ms``."""
        return dict(self.attrs.get("config", {}).get("sampling", {}))


@dataclass(frozen=True)
class Epochs:
    """The first epochs of a trace, which can be iterated over any number of times."""

    accesses: Accesses
    count: int

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Epoch]:
        return (epoch for epoch, _ in self.accesses.replay(self.count))


def load(trace: pd.DataFrame | PathLike, epochs: int) -> Accesses:
    """Read a trace into epochs. Write-backs are left out, because no program waits for one."""
    if isinstance(trace, pd.DataFrame):
        selected = trace[[name for name in _COLUMNS if name in trace] or trace.columns[:1]]
        table = pa.Table.from_pandas(selected, preserve_index=False)
        with errors_prefixed_with("the trace"):
            return Accesses(table.to_batches(_CHUNK), len(table), epochs)
    check_parquet(trace)
    with open_trace(trace) as (parquet, attrs), errors_prefixed_with(trace):
        names = parquet.schema_arrow.names
        columns = [name for name in _COLUMNS if name in names] or names[:1]
        accesses = Accesses(batches(parquet, columns), parquet.metadata.num_rows, epochs)
    accesses.attrs = attrs
    return accesses
