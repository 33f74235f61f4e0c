"""Columns of text as numbers. Each function also says which cells it could read."""

import math
import re
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]

NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,3})?")
MAX = 2**63 - 1
_DIGITS = 19  # As many as always fit 64 bits without a sign.


def mask(flags: pa.Array) -> Mask:
    return np.asarray(flags.to_numpy(zero_copy_only=False), np.bool_)


def matches(cells: pa.Array, pattern: str) -> Mask:
    return mask(pc.match_substring_regex(cells, f"^({pattern})$", ignore_case=True))


def _plain(digits: pa.Array) -> tuple[NDArray[np.uint64], Mask]:
    good = mask(pc.ascii_is_decimal(digits)) & (pc.binary_length(digits).to_numpy() <= _DIGITS)
    usable = digits if good.all() else pc.if_else(good, digits, "0")
    return usable.cast(pa.uint64()).to_numpy(), good


def _one(cell: str, factor: int, rounded: bool) -> int | str:
    """The value, or what is wrong with it."""
    if re.fullmatch("0[xX][0-9a-fA-F]+", cell):
        value = Fraction(int(cell, 16))
    elif len(cell) < 100 and NUMBER.fullmatch(cell):
        _, digits, exponent = Decimal(cell).as_tuple()
        if int(exponent) > 0 and len(digits) > 2:
            return "has lost its last digits, as in a spreadsheet"
        value = Fraction(Decimal(cell))
    else:
        return "is not a number" + (" (no comma may stand in one)" if "," in cell else "")
    value *= factor
    if value.denominator > 1 and not rounded:
        return "is not a whole number"
    whole = int(abs(value) + Fraction(1, 2))
    return "is too large" if whole > MAX else whole if value > 0 else -whole


def fault(cell: str, factor: int, rounded: bool) -> str:
    """Why ``scaled`` could not read a cell."""
    return str(_one(cell, factor, rounded))


def scaled(cells: pa.Array, factor: int = 1, rounded: bool = False) -> tuple[Ints, Mask]:
    """Each number times ``factor``, in integers all the way, so that no digit is lost."""
    if pc.all(pc.ascii_is_decimal(cells)).as_py():
        digits, good = _plain(cells)
        good &= digits <= MAX // factor
        values = digits.view(np.int64) * factor
    else:
        point, length = pc.find_substring(cells, ".").to_numpy(), pc.binary_length(cells).to_numpy()
        places = np.where(point < 0, 0, np.minimum(length - point - 1, _DIGITS - 1))
        negative = mask(pc.starts_with(cells, "-"))
        bare = pc.replace_substring(cells, ".", "", max_replacements=1)
        if negative.any():
            bare = pc.if_else(negative, pc.binary_replace_slice(bare, 0, 1, ""), bare)
        digits, good = _plain(bare)
        tens = [10**count for count in range(_DIGITS)]
        up = np.array([factor // math.gcd(factor, ten) for ten in tens])
        down = np.array([ten // math.gcd(factor, ten) for ten in tens])[places]
        good &= (digits <= (MAX // up).astype(np.uint64)[places]) & (length - point <= _DIGITS)
        values, left = np.divmod(digits.view(np.int64) * up[places], down)
        good &= rounded | (left == 0)
        values += 2 * left >= down
        values[negative] *= -1
    others = np.flatnonzero(~good)
    for row, cell in zip(others, cells.take(others).to_pylist(), strict=True):
        if isinstance(value := _one(cell, factor, rounded), int):
            values[row], good[row] = value, True
    return values, good


def dates(cells: pa.Array) -> tuple[Ints, Mask]:
    """ISO 8601 as ns since 1970. A time without a zone is UTC."""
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
