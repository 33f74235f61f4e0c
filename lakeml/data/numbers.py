"""Parses columns of text as numbers, and reports which cells were valid."""

import re
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lakeml.data._native import ffi, lib

Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]

NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,3})?")
MAX = 2**63 - 1


def mask(flags: pa.Array) -> Mask:
    """Convert Arrow booleans to a NumPy mask."""
    return np.asarray(flags.to_numpy(zero_copy_only=False), np.bool_)


def matches(cells: pa.Array, pattern: str) -> Mask:
    """Return which cells match a regular expression in full, ignoring case."""
    return mask(pc.match_substring_regex(cells, f"^({pattern})$", ignore_case=True))


def _parse_cell(cell: str, factor: int, rounded: bool) -> int | str:
    """Return a cell's value times ``factor``, or a text that says why it is invalid."""
    if re.fullmatch("0[xX][0-9a-fA-F]{1,99}", cell):
        value = Fraction(int(cell, 16))
    elif len(cell) < 100 and NUMBER.fullmatch(cell):
        _, digits, exponent = Decimal(cell).as_tuple()
        if int(exponent) > 0 and len(digits) > 2:
            return "has lost its last digits, as in a spreadsheet"
        value = Fraction(Decimal(cell))
    else:
        return "is not a number" + (" (commas are not allowed)" if "," in cell else "")
    value *= factor
    if value.denominator > 1 and not rounded:
        return "is not a whole number"
    whole = int(abs(value) + Fraction(1, 2))
    return "is too large" if whole > MAX else whole if value > 0 else -whole


def fault(cell: str, factor: int, rounded: bool) -> str:
    """Return the reason why ``scaled`` rejected a cell."""
    return str(_parse_cell(cell, factor, rounded))


def scaled(cells: pa.Array, factor: int = 1, rounded: bool = False) -> tuple[Ints, Mask]:
    """Return each number times ``factor``, in exact integer arithmetic, and which were valid."""
    count = len(cells)
    values, good = np.empty(count, np.int64), np.empty(count, np.bool_)
    if not count:
        return values, good
    offsets = np.frombuffer(cells.buffers()[1], np.int32)[cells.offset :]
    lib.lakeml_scan_numbers(
        *(ffi.from_buffer(cells.buffers()[2] or b""), ffi.from_buffer("int32_t[]", offsets)),
        *(count, factor, rounded),
        *(ffi.from_buffer("int64_t[]", values), ffi.from_buffer("_Bool[]", good)),
    )
    others = np.flatnonzero(~good)
    for row, cell in zip(others, cells.take(others).to_pylist(), strict=True):
        if isinstance(value := _parse_cell(cell, factor, rounded), int):
            values[row], good[row] = value, True
    return values, good


def dates(cells: pa.Array) -> tuple[Ints, Mask]:
    """Parse ISO 8601 times as ns since 1970, and return which were valid. UTC is the default."""
    clock = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)?"
    bare, zoned = matches(cells, clock), matches(cells, clock + r"(Z|[+-]\d\d(:?\d\d)?)")
    cells = pc.binary_join_element_wise(pc.ascii_upper(cells), pc.if_else(bare, "Z", ""), "")
    values, good = np.zeros(len(cells), np.int64), bare | zoned
    parts = [np.flatnonzero(good)]
    while parts:  # One day that does not exist fails a whole cast.
        rows = parts.pop()
        try:
            values[rows] = cells.take(rows).cast(pa.timestamp("ns", "UTC")).cast(pa.int64())
        except pa.ArrowInvalid:
            if len(rows) > 1:
                parts += np.array_split(rows, 2)
            else:
                good[rows] = False
    return values, good
