"""Finds the heavy-tailed features of the training rows, and leaves room for their tails."""

import re

import numpy as np
from numpy.typing import NDArray

from lakeml.data.datasets import Dataset
from lakeml.data.default_features import history_definition
from lakeml.models.arrays import Floats, columns_of

# The value of a history field whose key has no such history yet.
_NO_HISTORY = -1
# A tail is heavy if its 99.9th percentile is this many times the median. An exponential has 10.
_TAIL = 8
# Values span orders of magnitude if their median is this many times their 10th percentile.
_SPAN = 30
# Beyond this, a float no longer holds every integer.
_LARGEST = 2.0**53
_ACCUMULATES = re.compile(r"\.\s*(count|sum)\s*\(")


def _is_heavy_tailed(column: np.ndarray) -> bool:
    sizes = np.abs(column[column != _NO_HISTORY].astype(np.float64))
    if not len(sizes):
        return False
    # The logarithm is that of 1 + x, so it does nothing for values that are all small.
    low, median, high = 1 + np.percentile(sizes, [10, 50, 99.9])
    return bool(high > _TAIL * median or median > _SPAN * low)


def _accumulates(data: Dataset, name: str) -> bool:
    """Return whether a feature is a count or a sum, which grows for as long as a hook runs."""
    probe = data.hook.probe
    return bool(probe and _ACCUMULATES.search(history_definition(probe, name)))


def heavy_tailed_features(data: Dataset) -> list[str]:
    """Return the features that span orders of magnitude in the training rows, or will later."""
    columns = zip(data.features, columns_of(data.train.x, data.features), strict=True)
    return [name for name, x in columns if _is_heavy_tailed(x) or _accumulates(data, name)]


def range_bounds(data: Dataset, log: NDArray[np.bool_], headroom: float) -> Floats:
    """Return the lowest and highest value that each feature's calibrated range must hold, or NaN.

    Under a logarithm, a range that is many times as wide costs little resolution.
    """
    bounds = np.full((2, len(log)), np.nan)
    for index, column in enumerate(columns_of(data.train.x, data.features)):
        low, high = float(column.min()), float(column.max())
        if not log[index] or low == high or max(-low, high) * headroom > _LARGEST:
            continue
        floor = _NO_HISTORY if data.features[index] in data.history_features else 0
        low = low * headroom if low < _NO_HISTORY else min(low, floor)
        bounds[:, index] = np.floor(low), np.ceil(max(high * headroom, 0))
    return bounds
