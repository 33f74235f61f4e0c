"""Imports memory traces in text formats. native/lines.c parses the lines."""

import itertools
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from lakeml.data import classify
from lakeml.data.importing import Imported
from lakeml.data.text import Text
from lakeml.engine.buffers import pointer
from lakeml.errors import LakemlError
from lakeml.subsystems.tiering._native import ffi, lib

KIND = "pages"
# In the order of enum lakeml_memory_format: an example line, and the further columns.
FORMATS = {
    "addresses": ("0x7ffe10a8", ()),
    "ramulator": ("3 9618752 [89528192]", ("gap_instructions", "is_writeback")),
    "ucsd": ("l 0x1fffff60 1", ("gap_instructions",)),
    "pin": ("0x4005d0: R 0x7ffe10a8 8 0x1", ("size_bytes", "ip")),
    "lackey": (" L 1fff000508,8", ("size_bytes", "is_fetch")),
}
# Ramulator's other form, which `--format ramulator` reads too.
_DRAM = "ramulator's DRAM trace"
_FORMS = FORMATS | {_DRAM: ("0x12345680 R", ())}
# Comments, Valgrind's own lines, and Pin's names of routines.
_REMARK = re.compile(r'(?i)[\s"]*(#|RTN:|(==|--|\*\*)\d+(==|--|\*\*))')
_SAMPLE_BYTES = 1 << 16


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


def _parse(form: str, block: bytes, separator: object) -> tuple[np.ndarray, list[int]]:
    """Return the accesses in a chunk of text, and the indices of its other lines."""
    lines, count = block.count(b"\n"), ffi.new("size_t *")
    accesses, others = np.empty((2 * lines + 1, 5), np.uint64), np.empty(lines, np.int64)
    parsed = lib.lakeml_memory_parse(
        *(list(_FORMS).index(form), block, len(block), separator),
        *(ffi.from_buffer("struct lakeml_access[]", accesses), pointer(others), count),
    )
    return accesses[:parsed], others[: count[0]].tolist()


def _ramulator_form(block: bytes) -> str:
    """Return which of Ramulator's forms this is: most lines of a DRAM trace end with R or W."""
    sample = block[:_SAMPLE_BYTES]
    with_op = re.findall(rb'(?im)^[ \t"]*(?:0x)?[0-9a-f]+[ \t,;|"]+[rw][ \t,;"]*$', sample)
    of_numbers = re.findall(rb'(?im)^[ \t"]*\d+[ \t,;|"]+\d', sample)
    return _DRAM if len(with_op) > len(of_numbers) else "ramulator"


def _without_header(text: Text) -> Iterator[tuple[int, bytes]]:
    """Yield the file's blocks, with a blank line in place of a header that --header announces."""
    blocks = text.blocks()
    for first, block in blocks if text.hints.header else ():
        lines = block.decode().split("\n")
        for index, line in enumerate(lines):
            if not classify.non_row_kind(line) and not _REMARK.match(line):
                text.leave_out("header", first + index)
                lines[index] = ""
                yield first, "\n".join(lines).encode()
                yield from blocks
                return
        yield first, block
    yield from blocks


def _tables(form: str, text: Text) -> Iterator[pa.Table]:
    blocks = _without_header(text)
    start = list(itertools.islice(blocks, 1))
    if form == "ramulator" and start:
        form = _ramulator_form(start[0][1])
    example, more = _FORMS[form]
    separator = ffi.new("char *", (text.hints.separator or "\0").replace("\t", " ").encode())
    headers: set[str] = set()
    is_at_top = text.hints.header is not False
    for first, block in itertools.chain(start, blocks):
        accesses, others = _parse(form, block, separator)
        lines = block.split(b"\n") if others else []
        for position, index in enumerate(others):
            line = lines[index].decode()
            is_at_top &= position == index
            kind = "remark" if _REMARK.match(line) else classify.non_row_kind(line)
            if not kind and (line in headers or (is_at_top and _is_header(line))):
                headers.add(line)
                kind = "title or header line"
            if not kind:
                shown = " ".join(line.split())[:60]
                text.malformed(first + index, f"{shown!r} is not like {example.strip()!r}")
            elif kind != "blank line":
                text.leave_out(kind, first + index)
        is_at_top &= not len(accesses)
        yield _table(accesses, more)


def _is_header(line: str) -> bool:
    """Return whether a line consists of words, and so is not a damaged access."""
    words = [piece.strip('":') for piece in classify.pieces(line)]
    return any(map(classify.is_word, words)) and not any(map(classify.is_numeric, words))


def read(name: str, text: Text) -> Imported:
    """Import a text file in the format with this name."""
    if text.hints.separator and name != "ramulator":
        raise LakemlError(f"--separator is not needed for {name}, whose cells hold no separator")
    return Imported(KIND, _tables(name, text))
