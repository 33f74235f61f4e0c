"""The `dense-int64` baseline's model: a float network scaled to 64-bit integers."""

import math

import numpy as np

from lakeml.kernel import abi
from lakeml.kernel.abi import MAX_LEVEL, Activation
from lakeml.models.arrays import Floats, Ints
from lakeml.models.floating import FloatDense, FloatNet
from lakeml.models.integer import padded
from lakeml.models.rounding import CURVE_REACH, sigmoid_knots

_BITS = 24
_KINDS = {"none": Activation.SCORE, "relu": Activation.RELU}


def int64_model(net: FloatNet, calibration: Floats, rows: Floats) -> tuple[bytes, Ints]:
    """Return the baseline's model image and its inputs, which are scaled beforehand."""
    x = net.scaled(calibration)
    unit, origin = max(np.abs(x).max(), 1e-30) / 2**_BITS, 0.0
    inputs = np.round(net.scaled(rows) / unit).clip(-(2**32), 2**32).astype(np.int64)
    parts = []
    for layer in net.layers:
        assert isinstance(layer, FloatDense)
        gain = 2 if layer.activation == "tanh" else 1
        kind = _KINDS.get(layer.activation, Activation.CURVE)
        weights = gain * layer.weights * unit
        bias = gain * (layer.bias + origin * layer.weights.sum(axis=1))
        if kind == Activation.CURVE:
            sum_unit, unit, origin = CURVE_REACH / 32768, gain / MAX_LEVEL, 1.0 - gain
        else:
            sum_unit = unit = max(np.abs(layer.sums(x)).max(), 1e-30) / 2**_BITS
            origin = 0.0
        largest = max(np.abs(weights).max(), np.abs(bias).max() / 2**_BITS, 1e-300) / sum_unit
        shift = int(np.clip(_BITS - math.log2(largest), 0, 62))
        arrays = (np.round(part / sum_unit * 2**shift).astype(np.int64) for part in (weights, bias))
        parts.append(abi.WIDE.pack(weights.shape[1], len(bias), kind, shift))
        parts += [padded(np.int64, *arrays), padded(np.uint16, sigmoid_knots(MAX_LEVEL))]
        x = layer(x)
    return b"".join(parts), inputs
