"""Chooses how each input becomes a level, from the values that it takes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lakeml.kernel import abi
from lakeml.models.arrays import Floats, Ints, as_fixed
from lakeml.models.integer import Inputs

_LARGEST = 2**63 - 1


def _decimals(column: NDArray[Any]) -> int:
    """None for whole numbers; else enough for a million steps across the values."""
    if column.dtype == np.int64 or (column == np.round(column)).all():
        return 0
    size = float(np.abs(column).max())
    wanted = math.ceil(6 - math.log10(float(np.ptp(column)) or size))
    return max(0, min(wanted, math.floor(17 - math.log10(size)), abi.MAX_DECIMALS))


def _scaling(low: int, high: int, top: int, margin: float) -> tuple[int, int, int, int, int]:
    span = high - low
    # Room for values beyond the ones seen. Where each value can have a level of its own, spare
    # levels cost nothing. Zero stays the floor of counts, so that it stays level zero.
    pad = max(int(span * margin), min(span, (top - span) // 2))
    low = max(low - pad, 0 if low >= 0 else -_LARGEST)
    high = min(high + pad, _LARGEST)
    span = high - low
    if span <= top:
        return low, high, top // span if span else 0, 0, 0
    drop = max(0, span.bit_length() - 31)
    shift = 30 + (span >> drop).bit_length() - top.bit_length()
    return low, high, (top << shift) // (span >> drop), drop, shift


def calibrate(columns: Sequence[NDArray[Any]], top: int, margin: float) -> tuple[Inputs, Ints]:
    """The input stage, and the rows in its units. ``margin`` is a share of each input's range."""
    decimals = np.array([_decimals(column) for column in columns])
    fixed = as_fixed(columns, decimals)
    ranges = zip(fixed.min(axis=0).tolist(), fixed.max(axis=0).tolist(), strict=True)
    low, high, multiplier, drop, shift = np.array([_scaling(*r, top, margin) for r in ranges]).T
    return Inputs(low, high, multiplier, drop, shift, decimals), fixed


def level_step(inputs: Inputs) -> Floats:
    """What one level is worth in each feature's own unit; 0 for a constant."""
    worth = 2.0 ** (inputs.drop + inputs.shift) / 10.0**inputs.decimals
    return np.asarray(np.where(inputs.multiplier, worth / np.maximum(inputs.multiplier, 1), 0))
