"""Calibration: chooses each feature's range, and how it maps to the quantization levels."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lakeml.errors import LakemlError
from lakeml.kernel import abi
from lakeml.models.arrays import Columns, Floats, as_fixed
from lakeml.models.floating import FloatNet, signed_log
from lakeml.models.integer import Inputs
from lakeml.models.reference import take_logs

# An outlier lies beyond the 1st or the 99th percentile by this many times their distance.
_FENCE = 4
# An integer within this distance of the typical values is never an outlier.
_NEAR = 127
# Fewer values than this do not show what is typical.
_FEW_ROWS = 20
# The fewest decimal places of a float that calibration saw at one value only.
_CONSTANT_DECIMALS = 6
# A constant feature needs this many steps across its effective scale.
_FEWEST_STEPS = 100
# If no input has more values than this, levels stay that low: the engine can then keep the
# first layer's sums in 16 bits, which doubles its speed.
_FEW_VALUES = 31


def _are_whole(values: NDArray[Any]) -> bool:
    return bool(values.dtype.kind != "f" or (values == np.round(values)).all())


def have_fractions(tables: list[Columns]) -> NDArray[np.bool_]:
    """Return which features hold a fraction in any row of any table."""
    return np.array([not all(map(_are_whole, parts)) for parts in zip(*tables, strict=True)])


def is_whole(column: NDArray[Any], has_fractions: bool) -> bool:
    """Return whether a feature holds only integers. A constant float column does not count."""
    if has_fractions or not _are_whole(column):
        return False
    return bool(column.dtype.kind != "f" or column.min() < column.max())


def _outlier_limits(values: Floats, near: float) -> tuple[float, float]:
    if len(values) < _FEW_ROWS:
        return -math.inf, math.inf
    tail = max(1, len(values) // 100)
    low, high = np.sort(values)[[tail, -1 - tail]]
    reach = max(_FENCE * (high - low), near)
    return low - reach, high + reach


def without_outliers(columns: Columns, features: list[str], log: NDArray[np.bool_]) -> Columns:
    """Clip each feature to its typical values, so that outliers do not lower its resolution.

    Outliers then lie outside the calibrated range, where the fallback computes the prediction.
    """
    clipped = []
    for column, name, is_logged in zip(columns, features, log, strict=True):
        column = column.astype(np.float64 if column.dtype.kind == "f" else np.int64)
        values = signed_log(column.astype(np.float64)) if is_logged else column.astype(np.float64)
        low, high = _outlier_limits(values, _NEAR if _are_whole(column) and not is_logged else 0)
        typical = column[(values >= low) & (values <= high)]
        if column.dtype.kind == "f":
            check_fits(typical, name)
        clipped.append(np.clip(column, typical.min(), typical.max()))
    return clipped


def check_fits(values: Floats, feature: str) -> None:
    """Raise if a feature's values overflow a signed 64-bit integer."""
    if (largest := np.abs(values).max(initial=0)) >= 2.0**63:
        raise LakemlError(
            f"feature {feature} reaches {largest:.3g}, and the kernel's features are signed "
            "64-bit integers: subtract a base, scale it down or view it as int64, and fit again"
        )


def most_decimals(largest: float) -> int:
    """Return the decimal places that give 15 digits, leaving room for values 1,000 times larger."""
    return int(np.clip(15 - math.log10(largest or 1), 0, abi.MAX_DECIMALS))


def effective_scales(net: FloatNet, columns: Columns) -> Floats:
    """Return how far each feature must move to change the first layer as much as any other can.

    That is after any logarithm, and infinite for a feature without weights. In an LSTM,
    ``columns`` are the features of one step.
    """
    width, first = len(columns), net.layers[0]
    ends = np.array([[column.min(), column.max()] for column in columns], np.float64).T
    spans = np.ptp(np.where(net.log[:width], signed_log(ends), ends), axis=0)
    gains = np.abs(first.weights[:, :width] / net.scale[:width]).max(axis=0)
    largest_effect = (gains * spans).max() or np.abs(first.bias).max() or 1.0
    with np.errstate(divide="ignore", over="ignore"):
        return np.asarray(largest_effect / gains)


def _decimals(column: NDArray[Any], log: bool, scale: float, digits: int) -> int:
    """Return the decimal places for 10**digits steps across the range, or across 1 under a log.

    A constant feature has no range, so its steps divide its effective ``scale``.
    """
    largest, span = float(np.abs(column).max()), float(column.max()) - float(column.min())
    if span:
        # A hook abstains on a fraction in a feature that has no places at all.
        places = max(1, math.ceil(digits - math.log10(1 if log else span)))
    else:
        places = math.ceil(max(_CONSTANT_DECIMALS, digits - math.log10(scale)))
        largest = largest or min(scale, 1)
    return min(places, most_decimals(largest))


def _scaling(span: int, top: int) -> tuple[int, int, int]:
    """Return the multiplier and the two shifts that map 0..span to the levels 0..top."""
    if span <= top:
        return top // span if span else 0, 0, 0
    drop = max(0, span.bit_length() - 31)
    shift = 30 + (span >> drop).bit_length() - top.bit_length()
    return (top << shift) // (span >> drop), drop, shift


def calibrate(
    net: FloatNet,
    columns: Columns,
    fractions: NDArray[np.bool_],
    top: int,
    digits: int,
    bounds: Floats | None,
) -> Inputs:
    """Map each feature's range, widened to include any ``bounds`` but NaN, to the levels 0..top."""
    if bounds is not None:
        columns = [
            column if np.isnan(more).any() else np.append(column, more)
            for column, more in zip(columns, bounds.T, strict=True)
        ]
    log, scales = net.log[: len(columns)], effective_scales(net, columns)
    decimals = np.array(
        [
            0 if is_whole(column, fractions[i]) else _decimals(column, log[i], scales[i], digits)
            for i, column in enumerate(columns)
        ]
    )
    ends = [np.array([column.min(), column.max()]) for column in columns]
    low, high = take_logs(as_fixed(ends, decimals), decimals, log.astype(np.int64))
    spans = [end - start for start, end in zip(low.tolist(), high.tolist(), strict=True)]
    if top <= 127 and max(spans) <= _FEW_VALUES:
        top = max(spans)
    multiplier, drop, shift = np.array([_scaling(span, top) for span in spans]).T
    return Inputs(low, high, multiplier, drop, shift, decimals, log.astype(np.int64))


def unresolved_features(net: FloatNet, columns: Columns, inputs: Inputs) -> NDArray[np.bool_]:
    """Return the constant features whose fixed-point resolution is too coarse for their weights.

    Such a feature can change a decision while it seems to be in range, and no row shows that.
    """
    width = len(columns) // net.steps
    scales = np.tile(effective_scales(net, columns[:width]), net.steps)
    is_constant = np.array([column.min() == column.max() for column in columns])
    is_coarse = _unit(inputs) * _FEWEST_STEPS > scales
    return np.asarray(is_constant & is_coarse & (inputs.decimals > 0))


def _unit(inputs: Inputs) -> Floats:
    return np.where(inputs.log, math.log(2) / 65536, 10.0**-inputs.decimals)


def input_ranges(inputs: Inputs) -> Floats:
    """Return each feature's calibrated minimum and maximum, after any logarithm, as two rows."""
    return np.asarray(np.array([inputs.low, inputs.high]) * _unit(inputs))


def level_step(inputs: Inputs) -> Floats:
    """Return the change in each feature that one level stands for, or 0 for a constant."""
    worth = 2.0 ** (inputs.drop + inputs.shift) * _unit(inputs)
    return np.asarray(np.where(inputs.multiplier, worth / np.maximum(inputs.multiplier, 1), 0))
