"""Converts feature vectors from the forms that users pass to the engine's fixed-point form."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lakeml.errors import LakemlError
from lakeml.kernel.abi import MISSING

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Columns = list[NDArray[Any]]
# A DataFrame, an array, a tensor or nested lists.
Rows = Any

_LARGEST = 2**63 - 1
# The rows that are converted and computed at once, so that no step copies a whole table.
CHUNK_ROWS = 8192
_BATCH_VALUES = 2**23


def columns_of(
    rows: Rows, features: Sequence[str], may_be_missing: NDArray[np.bool_] | None = None
) -> Columns:
    """Return one numeric array for each feature, without copying or changing its dtype.

    A missing value is an error unless its feature ``may_be_missing``: see ``is_missing``.
    """
    labels = getattr(rows, "index", None) if hasattr(rows, "columns") else None
    if labels is not None:
        names = {str(name): name for name in rows.columns}
        absent = [name for name in features if name not in names]
        if absent:
            raise LakemlError(f"the rows have no column {', '.join(absent[:5])}")
        columns = [rows[names[name]] for name in features]
    else:
        array = np.asarray(rows.detach().cpu() if hasattr(rows, "detach") else rows)
        array = array.reshape(1, -1) if array.ndim == 1 else array
        if array.ndim == 3:  # The engine takes an LSTM's time steps concatenated.
            array = array.reshape(len(array), array.shape[1] * array.shape[2])
        if array.ndim != 2 or array.shape[1] != len(features):
            raise LakemlError(
                f"there are {len(features)} features; the rows' shape is {array.shape}"
            )
        columns = list(array.T)
    allowed = np.zeros(len(features), bool) if may_be_missing is None else may_be_missing
    return [_checked(*each, labels) for each in zip(columns, features, allowed, strict=True)]


def is_missing(column: NDArray[Any]) -> NDArray[np.bool_]:
    """Return which values are missing: NaN among floats, and the lowest among 64-bit integers."""
    return np.asarray(np.isnan(column) if column.dtype.kind == "f" else column == np.int64(MISSING))


def _checked(given: Any, name: str, may_be_missing: bool, labels: Any) -> NDArray[Any]:
    if given.ndim != 1:
        raise LakemlError(f"two columns are named {name}: drop one")
    absent = None
    if not isinstance(given.dtype, np.dtype) or given.dtype == object:
        import pandas as pd

        absent = np.asarray(pd.isna(given))
    if absent is not None and absent.any():
        # Without its missing values, a column of integers does not turn into floats.
        present = np.asarray(given[~absent])
        present = _numeric(np.array(present.tolist()) if present.dtype == object else present, name)
        is_float = present.dtype.kind == "f"
        column = np.full(len(given), present.dtype.type("nan") if is_float else MISSING)
        column[~absent] = present
        is_wrong = ~np.isfinite(column) | absent
    else:
        column = _numeric(np.asarray(given), name)
        if column.dtype.kind != "f":
            is_lowest = column.dtype == np.int64 and column.min(initial=0) == MISSING
            return np.maximum(column, -_LARGEST) if is_lowest and not may_be_missing else column
        is_wrong = ~np.isfinite(column)
    for row in np.flatnonzero(np.isinf(column) if may_be_missing else is_wrong)[:1]:
        where = row if labels is None else labels[row]
        what = "infinite" if may_be_missing else "missing or infinite"
        raise LakemlError(f"feature {name} is {what} in row {where}: drop such rows")
    return column


def _numeric(column: NDArray[Any], name: str) -> NDArray[Any]:
    if np.can_cast(column.dtype, np.int64):
        return column
    if column.dtype == np.uint64 and column.max(initial=0) <= _LARGEST:
        return column.view(np.int64)
    if column.dtype in (np.float16, np.float32):
        return column
    try:
        return column.astype(np.float64, copy=False)
    except (TypeError, ValueError):
        raise LakemlError(f"feature {name} holds something other than numbers") from None


def check_log1p(columns: Columns, features: Sequence[str], log: NDArray[np.bool_]) -> None:
    """Raise if a feature under log1p is negative, where the engine's logarithm differs from it."""
    for column, name, is_logged in zip(columns, features, log, strict=True):
        if is_logged and (lowest := column[~is_missing(column)].min(initial=0)) < 0:
            raise LakemlError(
                f"feature {name} has the negative value {lowest:g}, for which the original "
                "computes log1p(x) and the kernel -log1p(-x): leave such rows out, or shift the "
                "feature and fit again"
            )


def chunks(columns: Columns) -> Iterator[Columns]:
    """Yield views of up to CHUNK_ROWS consecutive rows. An empty table gives one empty chunk."""
    for start in range(0, max(len(columns[0]), 1), CHUNK_ROWS):
        yield [column[start : start + CHUNK_ROWS] for column in columns]


def batch_rows(*sizes: int) -> int:
    """Return how many rows to compute at once, if each needs arrays of these sizes."""
    return max(1, _BATCH_VALUES // max(sizes))


def as_floats(columns: Sequence[NDArray[Any]]) -> Floats:
    """Stack columns into a matrix of doubles, in which a missing value is NaN."""
    matrix = np.column_stack(columns).astype(np.float64, copy=False)
    for index, column in enumerate(columns):
        if column.dtype == np.int64:
            matrix[is_missing(column), index] = np.nan
    return matrix


def as_fixed(columns: Sequence[NDArray[Any]], decimals: Ints) -> Ints:
    """Convert columns to multiples of 10**-decimals, rounding and saturating as the kernel does."""
    fixed = np.empty((len(columns[0]), len(columns)), np.int64)
    for index, column in enumerate(columns):
        factor = 10 ** int(decimals[index])
        if column.dtype.kind != "f" and factor == 1:
            fixed[:, index] = column
            continue
        absent = is_missing(column)
        if column.dtype.kind != "f":
            column, limit = column.astype(np.int64), _LARGEST // factor
            fixed[:, index] = np.clip(column, -limit, limit) * factor
            fixed[column > limit, index] = _LARGEST
            fixed[column < -limit, index] = -_LARGEST
        else:
            size = np.minimum(np.abs(column, dtype=np.float64), 2.0**63) * factor
            whole = np.floor(size)
            size = np.minimum(whole + (size - whole >= 0.5), 2.0**63 - 1024)
            fixed[:, index] = np.where(absent, 0, np.copysign(size, column))
        fixed[absent, index] = MISSING
    return fixed


def unrepresentable(columns: Sequence[NDArray[Any]], decimals: Ints) -> NDArray[np.bool_]:
    """Return which values overflow in ``as_fixed``, or are fractions in an integer feature."""
    lost = np.zeros((len(columns[0]), len(columns)), bool)
    for index, (column, digits) in enumerate(zip(columns, decimals.tolist(), strict=True)):
        if digits or column.dtype.kind == "f":
            size = np.where(is_missing(column), 0, np.abs(column.astype(np.float64)))
            lost[:, index] = size >= 2**63 / 10**digits
            if not digits:
                lost[:, index] |= size != np.floor(size)
    return lost
