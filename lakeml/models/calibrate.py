"""Chooses how each input becomes a level, from the values that it takes."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lakeml.kernel import abi
from lakeml.models.arrays import Columns, Floats, as_fixed
from lakeml.models.integer import Inputs
from lakeml.models.reference import take_logs

_LARGEST = 2**63 - 1
# If no input has more values than this, levels stay that low: the engine can then keep the
# first layer's sums in 16 bits, which doubles its speed.
_FEW_VALUES = 31


def is_whole(column: NDArray[Any]) -> bool:
    return bool(column.dtype == np.int64 or (column == np.round(column)).all())


def most_decimals(column: NDArray[Any]) -> int:
    """As many as leave room in 64 bits for values a thousand times larger."""
    if is_whole(column):
        return 0
    return int(np.clip(15 - math.log10(np.abs(column).max()), 0, abi.MAX_DECIMALS))


def _decimals(column: NDArray[Any], log: bool) -> int:
    """Enough for a million steps across the values, or across the unit under a logarithm."""
    if is_whole(column):
        return 0
    span = 1.0 if log else float(np.ptp(column) or np.abs(column).max())
    return int(np.clip(math.ceil(6 - math.log10(span)), 0, most_decimals(column)))


def _widened(low: int, high: int, top: int, margin: float) -> tuple[int, int]:
    """Room for values beyond the ones seen.

    Where each value can have a level of its own, spare levels cost nothing. Zero stays the floor
    of counts, so that it stays level zero, which the engine skips.
    """
    span = high - low
    pad = max(int(span * margin), min(span, (top - span) // 2))
    return max(low - pad, 0 if low >= 0 else -_LARGEST), min(high + pad, _LARGEST)


def _scaling(span: int, top: int) -> tuple[int, int, int]:
    if span <= top:
        return top // span if span else 0, 0, 0
    drop = max(0, span.bit_length() - 31)
    shift = 30 + (span >> drop).bit_length() - top.bit_length()
    return (top << shift) // (span >> drop), drop, shift


def calibrate(
    columns: Columns, log: NDArray[np.bool_], top: int, margin: float, bounds: Floats | None = None
) -> Inputs:
    """``margin`` is a share of each input's range. ``bounds`` are rows that the range must hold."""
    if bounds is not None:
        columns = [np.append(column, more) for column, more in zip(columns, bounds.T, strict=True)]
    decimals = np.array([_decimals(*each) for each in zip(columns, log, strict=True)])
    ends = [np.array([column.min(), column.max()]) for column in columns]
    seen = take_logs(as_fixed(ends, decimals), decimals, log.astype(np.int64))
    ranges = [_widened(low, high, top, margin) for low, high in seen.T.tolist()]
    spans = [high - low for low, high in ranges]
    if top <= 127 and max(spans) <= _FEW_VALUES:
        top = max(spans)
    low, high = np.array(ranges).T
    multiplier, drop, shift = np.array([_scaling(span, top) for span in spans]).T
    return Inputs(low, high, multiplier, drop, shift, decimals, log.astype(np.int64))


def _unit(inputs: Inputs) -> Floats:
    return np.where(inputs.log, math.log(2) / 65536, 10.0**-inputs.decimals)


def level_origin(inputs: Inputs) -> Floats:
    """What level zero stands for, after any logarithm."""
    return np.asarray(inputs.low * _unit(inputs))


def level_step(inputs: Inputs) -> Floats:
    """What one level more is worth; 0 for a constant."""
    worth = 2.0 ** (inputs.drop + inputs.shift) * _unit(inputs)
    return np.asarray(np.where(inputs.multiplier, worth / np.maximum(inputs.multiplier, 1), 0))
