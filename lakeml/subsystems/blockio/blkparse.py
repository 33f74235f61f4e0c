"""Imports blkparse's default text output. native/blkparse.c parses the events."""

import re
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from lakeml.data import classify
from lakeml.data.importing import Imported
from lakeml.data.text import NO_HINTS, Text
from lakeml.errors import LakemlError
from lakeml.subsystems.blockio._native import ffi, lib
from lakeml.subsystems.blockio.schema import KIND, SCHEMA
from lakeml.ui.progress import note

# A request waits for its completion until this many later ones have been issued.
WINDOW = 1 << 19
_BATCH = 1 << 16
_CAPACITY = 1 << 20  # Also holds a batch, and the requests of a block of text.
_BUCKETS = 1 << 16  # Half as many devices can be told apart.
# The members of struct lakeml_blk_row.
_FIELDS = "submit device offset size is_read latency is_queued has_failed earlier"
_ROW = np.dtype([(name, np.int64) for name in _FIELDS.split()])
# Comments, and what blkparse prints around its events.
_NO_EVENT = re.compile(
    r"""\s*(\#|Input\ file\ |CPU\ ?\d+\ \(|(Total|Throughput|Events)\ \(|Skips:|Trace\ started
    |(PC\ )?(Reads?|Writes?)\ (Queued|Disp|Req|Compl|Merges|depth)|IO\ unplugs:
    |(Allocation|Dispatch|Completion)\ wait:|\S.{0,15}\ \(\d+(,\ \.\.\.)?\)\s*$)""",
    re.IGNORECASE | re.VERBOSE,
)
_HEADER = re.compile(r"\s*(dev|maj)\D*", re.IGNORECASE)


def _device_name(number: int) -> str:
    return f"{number >> 32},{number & 0xFFFFFFFF}"


def _table(rows: np.ndarray) -> pa.Table:
    devices = pa.array(rows["device"]).dictionary_encode()
    names = pa.array(map(_device_name, devices.dictionary.to_pylist()), pa.string())
    columns = [rows["submit"], pa.DictionaryArray.from_arrays(devices.indices, names)]
    columns += [rows["offset"], rows["size"], rows["is_read"] > 0]
    return pa.table([*columns, pa.array(rows["latency"], mask=rows["latency"] < 0)], schema=SCHEMA)


class _Requests:
    """The requests that may still complete, and counts of those that have been released."""

    def __init__(self, text: Text) -> None:
        self._text = text
        self._rows = np.empty(_CAPACITY, _ROW)
        self._buckets, self._issuers = np.zeros((2, _BUCKETS), np.int64)
        rows = ffi.from_buffer("struct lakeml_blk_row[]", self._rows)
        buckets, issuers = (
            ffi.from_buffer("int64_t[]", array) for array in (self._buckets, self._issuers)
        )
        self._window = ffi.new(
            "struct lakeml_blk_window *", [rows, buckets, _CAPACITY, _BUCKETS, 1, 1, issuers, 0]
        )
        self._failed = 0
        self._queued: Counter[int] = Counter()

    def add(self, block: bytes) -> list[int]:
        """Parse the events in a chunk of text, and return the indices of its other lines."""
        others = np.empty(len(block), np.int64)
        count = lib.lakeml_blk_parse(
            self._window, block, len(block), ffi.from_buffer("int64_t[]", others)
        )
        if self._window.issuer_count >= _BUCKETS // 2:
            raise LakemlError(f"{self._text.path}: has {_BUCKETS // 2:,} devices or more: split it")
        return [*others[:count].tolist()]

    def release(self, waiting: int) -> Iterator[pa.Table]:
        """Yield the oldest requests, until no more than ``waiting`` are left."""
        window = self._window
        while window.next - window.oldest > waiting:
            end = min(window.oldest + _BATCH, window.next)
            rows = self._rows.take(np.arange(window.oldest, end) % _CAPACITY)
            window.oldest = end
            if rows["is_queued"].any():
                # These Q lines came before their device's first D line, and D lines replace them.
                issues = np.isin(rows["device"] + 1, self._issuers[self._issuers > 0])
                rows = rows[(rows["is_queued"] == 0) | ~issues]
            if without_data := int(np.count_nonzero(rows["size"] == 0)):
                self._text.leave_out("flush, discard or SCSI command", count=without_data)
                rows = rows[rows["size"] > 0]
            self._failed += int(rows["has_failed"].sum())
            self._queued.update(rows["device"][rows["is_queued"] > 0].tolist())
            yield _table(rows)

    def report(self) -> None:
        """Tell the user about requests that failed, or that were timed from their Q lines."""
        if self._queued:
            names = " and ".join(map(_device_name, sorted(self._queued)[:8]))
            note(
                f"{self._queued.total():,} of the requests are timed from their Q lines, "
                f"because there are no D lines for {names}"
            )
        if self._failed:
            note(f"{self._failed:,} of the requests completed with an error, and have no latency")


def _tables(text: Text) -> Iterator[pa.Table]:
    requests = _Requests(text)
    for first, block in text.blocks():
        others = requests.add(block)
        lines = block.split(b"\n") if others else []
        for index in others:
            line = lines[index].decode()
            if (_NO_EVENT.match(line) and not classify.is_error(line)) or _HEADER.fullmatch(line):
                text.leave_out("remark or summary line", first + index)
            elif shown := " ".join(line.split())[:80]:
                text.malformed(first + index, f"{shown!r} is not in blkparse's default format")
        yield from requests.release(WINDOW + _BATCH)
    yield from requests.release(0)
    requests.report()


def read(text: Text) -> Imported:
    """Import blkparse's output as a block trace."""
    if text.hints != NO_HINTS:
        raise LakemlError("--separator and --header are for tables, and blkparse's text is not one")
    return Imported(KIND, _tables(text), optional="latency_ns")
