"""Converts a forest's thresholds from scaled features back to raw features.

Inverting the transforms would round differently from running them. So each threshold is found by
bisection instead, through the estimator's own transforms and in the types that the rows have.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from lakeml.models.arrays import Columns, Floats, Ints, as_fixed, chunks

# Takes raw columns, and gives the matrix that the trees compare with their thresholds. Each
# output must rise with its own column, and depend on no other.
Transform = Callable[[Columns], np.ndarray]

# Far beyond what the engine takes, and yet no transform overflows.
_FARTHEST = 2.0**100


def _values(ranks: Ints, dtype: np.dtype[Any]) -> np.ndarray:
    """Return the values of a dtype by their ranks in its order. Zero has the rank 0."""
    if dtype.kind != "f":
        return ranks.astype(dtype)
    size = np.abs(ranks).astype(f"i{dtype.itemsize}").view(dtype)
    return np.where(ranks < 0, -size, size)


def _ends(dtype: np.dtype[Any], is_logged: bool) -> tuple[int, int]:
    """Return the ranks of the lowest and highest values to try. log1p is defined above -1 only."""
    if dtype.kind == "b":
        return 0, 1
    if dtype.kind != "f":
        # The very lowest integer is the missing value.
        return 0 if is_logged else max(int(np.iinfo(dtype).min), 1 - 2**63), int(
            np.iinfo(dtype).max
        )
    largest = min(_FARTHEST, float(np.finfo(dtype).max))
    one, highest = np.array([1, largest], dtype).view(f"i{dtype.itemsize}").tolist()
    return 1 - one if is_logged else -highest, highest


def _bisect(
    thresholds: Floats, transform: Transform, dtypes: list[np.dtype[Any]], is_logged: list[bool]
) -> tuple[Ints, Floats, Floats]:
    """Return the rank of the last value that goes left, that value, and the first to go right.

    Where all of a type's values go the same way, the value on the other side is infinite.
    """

    def columns(ranks: Ints) -> Columns:
        return [_values(column, dtype) for column, dtype in zip(ranks.T, dtypes, strict=True)]

    def goes_left(ranks: Ints) -> np.ndarray:
        return np.asarray(transform(columns(ranks)) <= thresholds)

    ends = np.array(list(map(_ends, dtypes, is_logged))).T
    low, high = (np.tile(end, (len(thresholds), 1)) for end in ends)
    all_right, all_left = ~goes_left(low), goes_left(high)
    low, high = np.where(all_left, high, low), np.where(all_right, low, high)
    # This midpoint cannot overflow.
    while ((middle := (low >> 1) + (high >> 1) + (low & high & 1)) != low).any():
        left = goes_left(middle)
        low, high = np.where(left, middle, low), np.where(left, high, middle)
    last, first = (np.array(columns(ranks), np.float64).T for ranks in (low, high))
    return low, np.where(all_right, -np.inf, last), np.where(all_left, np.inf, first)


def _invert(
    thresholds: Floats, transform: Transform, dtypes: list[np.dtype[Any]], is_logged: list[bool]
) -> tuple[Floats, Ints]:
    """Return the last double that goes left of each threshold, and the last integer that does."""
    doubles = [np.dtype(np.float64)] * len(dtypes)
    rank, last, first = _bisect(thresholds, transform, dtypes, is_logged)
    raw = last
    if dtypes != doubles:
        # Doubles decide the values that lie between two of the rows' type, or beyond its ends.
        raw = _bisect(thresholds, transform, doubles, is_logged)[1]
        raw = np.maximum(np.minimum(raw, np.nextafter(first, -np.inf)), last)
    raw = np.where(raw < _FARTHEST, raw, np.inf)
    floors = as_fixed(list(np.floor(raw).T), np.zeros(len(dtypes), np.int64))
    floors[raw >= 2**63], floors[raw < -(2**63)] = 2**63 - 1, -(2**63)
    is_integer = np.array([dtype.kind != "f" for dtype in dtypes])
    return raw, np.where(is_integer & np.isfinite(last) & np.isfinite(first), rank, floors)


@np.errstate(under="ignore")  # The search tries the smallest floats too.
def raw_thresholds(
    thresholds: Floats,
    feature: Ints,
    transform: Transform,
    dtypes: list[np.dtype[Any]],
    is_logged: list[bool],
) -> tuple[Floats, Ints]:
    """Return the last double and the last integer of a ``feature`` that go left of a threshold."""
    if not len(thresholds):
        return thresholds, feature
    # Each feature's distinct thresholds fill a column, so that one transform tries them all.
    row, distinct = np.empty(len(thresholds), np.int64), []
    for index in range(len(dtypes)):
        own = feature == index
        values, row[own] = np.unique(thresholds[own], return_inverse=True)
        distinct.append(values)
    table = [np.resize(values, row.max() + 1) for values in distinct]
    parts = [_invert(np.column_stack(part), transform, dtypes, is_logged) for part in chunks(table)]
    raw, whole = map(np.concatenate, zip(*parts, strict=True))
    return raw[row, feature], whole[row, feature]
