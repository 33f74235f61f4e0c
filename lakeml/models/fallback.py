"""Builds a network's fallback: its float weights in the engine's software floating point."""

import math
from dataclasses import replace

import numpy as np

from lakeml.kernel import abi
from lakeml.models.arrays import Floats, Ints, as_fixed
from lakeml.models.calibrate import input_ranges
from lakeml.models.floating import FloatDense, FloatNet
from lakeml.models.integer import Fallback, Inputs, Numbers

# Moving the inputs' offset must shrink the first layer's terms by this factor to be worth it.
_CENTRING_GAIN = 16


def as_numbers(values: Floats) -> Numbers:
    """Return each value's 31-bit mantissa and its exponent, along a new last axis."""
    fraction, exponent = np.frexp(np.asarray(values, np.float64))
    mantissa = np.round(fraction * 2**31)
    carry = np.abs(mantissa) == 2**31
    exponent = np.where(mantissa == 0, abi.ZERO_EXPONENT, exponent - 31 + carry)
    return np.stack([mantissa / (1 + carry), exponent], axis=-1).astype(np.int32)


def _input_weights(net: FloatNet) -> Floats:
    """Return the first layer's weights on the features; in an LSTM, on those of one step."""
    return net.layers[0].weights[:, : len(net.offset) // net.steps]


def _with_offset(net: FloatNet, offset: Floats) -> FloatNet:
    """Return an equivalent network that subtracts ``offset`` from its inputs."""
    first, weights = net.layers[0], _input_weights(net)
    moved = ((offset - net.offset) / net.scale)[: weights.shape[1]]
    first = replace(first, bias=first.bias + weights @ moved)
    return replace(net, offset=offset, layers=[first, *net.layers[1:]])


def centred(net: FloatNet, inputs: Inputs) -> FloatNet:
    """Centre the inputs on their range, if the first layer would otherwise cancel large terms.

    Timestamps that a double can tell apart are all the same in 32 bits, until they are centred.
    """
    ranges = input_ranges(inputs)

    def largest_terms(candidate: FloatNet) -> float:
        weights = np.abs(_input_weights(candidate))
        reach = np.abs((ranges - candidate.offset) / candidate.scale).max(axis=0)
        return float((weights @ reach[: weights.shape[1]] + np.abs(candidate.layers[0].bias)).max())

    moved = _with_offset(net, np.clip(0, *ranges))
    return moved if largest_terms(moved) * _CENTRING_GAIN < largest_terms(net) else net


def input_origin(offset: Floats, inputs: Inputs) -> tuple[Ints, Floats]:
    """Return the integer nearest to each input's offset, and the unit that the fallback counts."""
    unit = np.where(inputs.log, math.log(2) / 2**32, 10.0**-inputs.decimals)
    return as_fixed([offset / unit], np.zeros(1, np.int64))[:, 0], unit


def make_fallback(net: FloatNet, inputs: Inputs, score_unit: float) -> Fallback:
    """Return the fallback, set to run only on rows outside the range of ``inputs``."""
    net = centred(net, inputs)
    origin, unit = input_origin(net.offset, inputs)
    net = _with_offset(net, origin.astype(np.float64) * unit)
    has_weights = np.tile(_input_weights(net).any(axis=0), net.steps)
    tanh_layers = sum(
        1 << index
        for index, layer in enumerate(net.layers)
        if isinstance(layer, FloatDense) and layer.activation == "tanh"
    )
    return Fallback(
        origin,
        as_numbers(has_weights * unit / net.scale),
        [as_numbers(np.column_stack([layer.weights, layer.bias])) for layer in net.layers],
        tanh_layers,
        as_numbers(np.array(1 / score_unit)),
    )
