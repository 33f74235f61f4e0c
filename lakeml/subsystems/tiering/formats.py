"""Memory traces as text. native/lines.c reads the lines."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from lakeml.data.importing import Imported
from lakeml.data.text import Text
from lakeml.engine.buffers import pointer
from lakeml.subsystems.tiering._native import ffi, lib

KIND = "pages"
# In the order of enum lakeml_memory_format: a line of each, and its further columns.
FORMATS = {
    "addresses": ("0x7ffe10a8", ()),
    "ramulator": ("3 9618752 [89528192]", ("gap_instructions", "is_writeback")),
    "ucsd": ("l 0x1fffff60 1", ("gap_instructions",)),
    "pin": ("0x4005d0: R 0x7ffe10a8 8 0x1", ("size_bytes", "ip")),
    "lackey": (" L 1fff000508,8", ("size_bytes", "is_fetch")),
}
# Remarks, Valgrind's own lines, Pin's names of routines, and what spreadsheets and editors add.
_NO_ACCESS = re.compile(r'(?i)[\s"]*(#|RTN:|(==|--|\*\*)\d+(==|--|\*\*)|sep=.$|[-\s\x1a]*$)')
_HEADER = re.compile(r"\D*")


def _table(accesses: np.ndarray, more: tuple[str, ...]) -> pa.Table:
    address, op, size, gap, ip = np.ascontiguousarray(accesses.T)
    columns = {
        "address": address,
        "is_read": (op == ord("r")) | (op == ord("i")),
        "is_fetch": op == ord("i"),
        "is_writeback": op == ord("b"),
        "size_bytes": pa.array(size.view(np.int64), mask=size == 0),
        "gap_instructions": gap.view(np.int64),
        "ip": ip,
    }
    return pa.table({name: columns[name] for name in ("address", "is_read", *more)})


def _tables(name: str, text: Text) -> Iterator[pa.Table]:
    (example, more), header = FORMATS[name], None
    for first, block in text.blocks():
        block = block.replace("\ufeff".encode(), b"")  # Where files were joined.
        lines, count = block.count(b"\n"), ffi.new("size_t *")
        accesses, others = np.empty((2 * lines + 1, 5), np.uint64), np.empty(lines, np.int64)
        found = lib.lakeml_memory_parse(
            *(list(FORMATS).index(name), block, len(block)),
            *(ffi.from_buffer("struct lakeml_access[]", accesses), pointer(others), count),
        )
        split = block.split(b"\n") if count[0] else []
        for index in others[: count[0]].tolist():
            line = split[index].decode()
            if first + index == 1 and _HEADER.fullmatch(line):
                header = line
            if line != header and not _NO_ACCESS.match(line):
                shown = " ".join(line.split())[:60]
                text.malformed(first + index, f"{shown!r} is not like {example.strip()!r}")
        yield _table(accesses[:found], more)


def read(name: str, text: Text) -> Imported:
    return Imported(KIND, _tables(name, text))
