"""blkparse's default text. native/blkparse.c reads the events."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from lakeml.data.importing import Imported
from lakeml.data.text import Text
from lakeml.subsystems.blockio._native import ffi, lib
from lakeml.subsystems.blockio.schema import KIND, SCHEMA

# A request waits for its completion until this many later ones have been issued.
WINDOW = 1 << 19
_BATCH = 1 << 16
_CAPACITY = 1 << 20  # Also holds a batch, and the requests of a block of text.
_BUCKETS = 1 << 16
# Blank lines, comments, and what blkparse prints around its events.
_NO_EVENT = re.compile(
    r"""\s*(\#|$|Input\ file\ |CPU\ ?\d+\ \(|(Total|Throughput|Events)\ \(|Skips:|Trace\ started
    |(PC\ )?(Reads?|Writes?)\ (Queued|Disp|Req|Compl|Merges|depth)|IO\ unplugs:
    |(Allocation|Dispatch|Completion)\ wait:|\S.{0,15}\ \(\d+(,\ \.\.\.)?\)\s*$)""",
    re.IGNORECASE | re.VERBOSE,
)
_HEADER = re.compile(r"\s*(dev|maj)\D*", re.IGNORECASE)


def _table(rows: np.ndarray) -> pa.Table:
    submit, device, offset, size, is_read, latency, _ = np.ascontiguousarray(rows.T)
    devices = pa.array(device).dictionary_encode()
    names = [f"{number >> 32},{number & 0xFFFFFFFF}" for number in devices.dictionary.to_pylist()]
    device = pa.DictionaryArray.from_arrays(devices.indices, names)
    latency = pa.array(latency, mask=latency < 0)
    return pa.table([submit, device, offset, size, is_read > 0, latency], schema=SCHEMA)


def _tables(text: Text) -> Iterator[pa.Table]:
    rows, buckets = np.empty((_CAPACITY, 7), np.int64), np.zeros(_BUCKETS, np.int64)
    arrays = (
        ffi.from_buffer("struct lakeml_blk_row[]", rows),
        ffi.from_buffer("int64_t[]", buckets),
    )
    window = ffi.new("struct lakeml_blk_window *", [*arrays, _CAPACITY, _BUCKETS, 1, 1])

    def release(waiting: int) -> Iterator[pa.Table]:
        while window.next - window.oldest > waiting:
            end = min(window.oldest + _BATCH, window.next)
            yield _table(rows.take(np.arange(window.oldest, end) % _CAPACITY, 0))
            window.oldest = end

    for first, block in text.blocks():
        others = np.empty(len(block), np.int64)
        count = lib.lakeml_blk_parse(
            window, block, len(block), ffi.from_buffer("int64_t[]", others)
        )
        lines = block.split(b"\n") if count else []
        for index in others[:count].tolist():
            line = lines[index].decode()
            if not _NO_EVENT.match(line) and not _HEADER.fullmatch(line):
                shown = " ".join(line.split())[:80]
                text.malformed(first + index, f"{shown!r} is not in blkparse's default format")
        yield from release(WINDOW + _BATCH)
    yield from release(0)


def read(text: Text) -> Imported:
    return Imported(KIND, _tables(text), optional="latency_ns")
