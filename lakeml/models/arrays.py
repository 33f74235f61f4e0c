"""Converts feature vectors from the forms that users pass to the engine's fixed-point form."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lakeml.errors import LakemlError

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Columns = list[NDArray[Any]]
# A DataFrame, an array, a tensor or nested lists.
Rows = Any

_LARGEST = 2**63 - 1
# The rows that are converted and computed at once, so that no step copies a whole table.
CHUNK_ROWS = 8192
_BATCH_VALUES = 2**23


def columns_of(rows: Rows, features: Sequence[str]) -> Columns:
    """Return one numeric array for each feature, without copying or changing its dtype."""
    labels = getattr(rows, "index", None) if hasattr(rows, "columns") else None
    if labels is not None:
        names = {str(name): name for name in rows.columns}
        absent = [name for name in features if name not in names]
        if absent:
            raise LakemlError(f"the rows have no column {', '.join(absent[:5])}")
        columns = [rows[names[name]].to_numpy() for name in features]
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
    return [_numeric(column, name, labels) for column, name in zip(columns, features, strict=True)]


def _numeric(column: NDArray[Any], name: str, labels: Any) -> NDArray[Any]:
    if column.ndim != 1:
        raise LakemlError(f"two columns are named {name}: drop one")
    if np.can_cast(column.dtype, np.int64):
        return column
    if column.dtype == np.uint64 and column.max(initial=0) <= _LARGEST:
        return column.view(np.int64)
    try:
        if column.dtype not in (np.float16, np.float32):
            column = column.astype(np.float64, copy=False)
    except (TypeError, ValueError):
        raise LakemlError(f"feature {name} holds something other than numbers") from None
    for row in np.flatnonzero(~np.isfinite(column))[:1]:
        where = row if labels is None else labels[row]
        raise LakemlError(f"feature {name} is missing or infinite in row {where}: drop such rows")
    return column


def check_log1p(columns: Columns, features: Sequence[str], log: NDArray[np.bool_]) -> None:
    """Raise if a feature under log1p is negative, where the engine's logarithm differs from it."""
    for column, name, is_logged in zip(columns, features, log, strict=True):
        if is_logged and (lowest := column.min(initial=0)) < 0:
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
    """Stack columns into a matrix of doubles."""
    return np.column_stack(columns).astype(np.float64, copy=False)


def as_fixed(columns: Sequence[NDArray[Any]], decimals: Ints) -> Ints:
    """Convert columns to multiples of 10**-decimals, rounding and saturating as the kernel does."""
    fixed = np.empty((len(columns[0]), len(columns)), np.int64)
    for index, column in enumerate(columns):
        factor = 10 ** int(decimals[index])
        if column.dtype.kind != "f" and factor == 1:
            fixed[:, index] = column
            np.maximum(fixed[:, index], -_LARGEST, out=fixed[:, index])
        elif column.dtype.kind != "f":
            column, limit = column.astype(np.int64), _LARGEST // factor
            fixed[:, index] = np.clip(column, -limit, limit) * factor
            fixed[column > limit, index] = _LARGEST
            fixed[column < -limit, index] = -_LARGEST
        else:
            size = np.minimum(np.abs(column, dtype=np.float64), 2.0**63) * factor
            whole = np.floor(size)
            size = np.minimum(whole + (size - whole >= 0.5), 2.0**63 - 1024)
            fixed[:, index] = np.copysign(size, column)
    return fixed


def unrepresentable(columns: Sequence[NDArray[Any]], decimals: Ints) -> NDArray[np.bool_]:
    """Return which values overflow in ``as_fixed``, or are fractions in an integer feature."""
    lost = np.zeros((len(columns[0]), len(columns)), bool)
    for index, (column, digits) in enumerate(zip(columns, decimals.tolist(), strict=True)):
        if digits or column.dtype.kind == "f":
            size = np.abs(column.astype(np.float64))
            lost[:, index] = size >= 2**63 / 10**digits
            if not digits:
                lost[:, index] |= size != np.floor(size)
    return lost
