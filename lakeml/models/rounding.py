"""Turns a float network into an integer one, a layer at a time.

Each output channel has its own scale. A ReLU channel is requantized by a bare shift, and
whatever scale that leaves it with is folded into the next layer's weights.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lakeml.kernel.abi import KNOTS, MAX_LEVEL, Activation
from lakeml.models import reference
from lakeml.models.arrays import Columns, Floats, Ints, as_fixed, as_floats
from lakeml.models.calibrate import calibrate, input_ranges, level_step
from lakeml.models.floating import FloatDense, FloatGru, FloatLstm, FloatNet, sigmoid
from lakeml.models.integer import Dense, Inputs, IntegerNet, Layer, Lstm
from lakeml.models.unit_order import group_idle_units

# The sigmoid's lookup table covers the inputs from -CURVE_REACH to CURVE_REACH.
CURVE_REACH = 10
_LSTM_STEPS = 20_000
# What a sum may reach before rounding, which leaves room for rounding below 2**31.
_SUM_BUDGET = 2.0**30
_SCORE_BITS = 20


@dataclass(frozen=True)
class Precision:
    """The settings of one precision."""

    dtype: type[np.int8] | type[np.int16]
    # ReLU units saturate at this multiple of their largest value on the calibration rows.
    headroom: float
    # A fractional input has 10**digits steps across its range.
    digits: int

    @property
    def largest(self) -> int:
        return int(np.iinfo(self.dtype).max)

    def top(self, width: int) -> int:
        """Return the highest input level of a layer that has ``width`` inputs."""
        if self.dtype is np.int8:
            return 127  # Seven bits, so that two products always fit a 16-bit lane.
        # Levels and weights share the 31 bits of a sum about equally.
        return min(MAX_LEVEL, int(math.sqrt(2**34 / width)))


# The cheapest first. The last two have the layers of int16, and leave more rows to the fallback.
PRECISIONS = {
    "int8": Precision(np.int8, headroom=1, digits=6),
    "int16": Precision(np.int16, headroom=4, digits=6),
    "mixed": Precision(np.int16, headroom=4, digits=10),
    "int32": Precision(np.int16, headroom=4, digits=10),
}


@dataclass(frozen=True)
class Signal:
    """A layer's input on the calibration rows. Its true value is about origin + levels * step."""

    true: Floats
    levels: Ints
    origin: Floats
    step: Floats
    top: int


def _round_weights(weights: Floats, levels: Ints, largest: int) -> Floats:
    """Round a column at a time, and make up for its error in the columns still to come.

    The correction is the one that least changes the layer's output on the calibration rows
    (Frantar et al.'s GPTQ). Heavy damping keeps it safe on rows unlike those.
    """
    centred = levels - levels.mean(axis=0)
    covariance = centred.T @ centred / len(levels)
    covariance += np.eye(len(covariance)) * (0.05 * covariance.diagonal().mean() + 1e-9)
    factor = np.linalg.cholesky(np.linalg.inv(covariance)).T
    columns = weights.T.copy()
    errors = np.zeros_like(columns)
    for i in range(len(columns)):
        corrected = columns[i] - factor[:i, i] @ errors[:i]
        columns[i] = np.clip(np.round(corrected), -largest, largest)
        errors[i] = (corrected - columns[i]) / factor[i, i]
    return columns.T


def _finest_unit(weights: Floats, bias: Floats, top: int, precision: Precision) -> Floats:
    """Return each channel's smallest quantization step that overflows no weight and no sum."""
    one_sign = np.maximum(weights.clip(min=0).sum(axis=1), -weights.clip(max=0).sum(axis=1))
    by_sum = (one_sign * top + np.abs(bias)) / _SUM_BUDGET
    unit = np.maximum(np.abs(weights).max(axis=1) / precision.largest, by_sum)
    return np.asarray(np.where(unit > 0, unit, unit.max() or 1.0))


def fit_weights(
    weights: Floats, sums: Floats, signal: Signal, unit: Floats, precision: Precision
) -> tuple[NDArray[Any], Floats]:
    """Return integer weights, and the bias that makes the mean error of the sums zero."""
    rounded = _round_weights(weights / unit[:, None], signal.levels, precision.largest)
    bias = sums.mean(axis=0) / unit - rounded @ signal.levels.mean(axis=0)
    return np.ascontiguousarray(rounded, precision.dtype), bias


def fold(layer: FloatDense, signal: Signal, precision: Precision) -> tuple[Floats, Floats]:
    """Return the weights rescaled to act on input levels, and each channel's finest step."""
    weights = layer.weights * signal.step
    bias = layer.bias + layer.weights @ signal.origin
    return weights, _finest_unit(weights, bias, signal.top, precision)


def round_relu(
    layer: FloatDense, signal: Signal, top: int, precision: Precision
) -> tuple[Dense, Signal]:
    """Quantize a ReLU layer, and return it with its outputs."""
    weights, unit = fold(layer, signal, precision)
    sums = layer.sums(signal.true)
    # A channel that was seldom active in calibration still gets a usable range.
    reach = np.maximum(sums.max(axis=0), sums.std(axis=0)) * precision.headroom
    # No levels can take a channel further than this.
    at_most = layer.sums(signal.origin) + weights.clip(min=0).sum(axis=1) * signal.top
    reach = np.minimum(reach, at_most)
    exact = np.log2(np.maximum(reach / (unit * top), 1))
    # Shifts are whole bits, so the weights or the levels lose resolution, whichever loses less.
    shift = np.round(exact)
    unit = unit * 2 ** np.maximum(exact - shift, 0)
    rounded, bias = fit_weights(weights, sums, signal, unit, precision)
    bias = np.round(bias + (2**shift - 1) / 2)
    dense = Dense(rounded, bias.astype(np.int32), shift.astype(np.int32), Activation.RELU, top)
    levels = reference.dense(dense, signal.levels)
    # A channel that is zero whatever the input must not set the scale of the next weights.
    step = np.where(rounded.any(axis=1) | (bias > 0), unit * 2**shift, 0)
    return dense, Signal(layer(signal.true), levels, np.zeros(len(step)), step, top)


def sigmoid_knots(top: int) -> NDArray[np.uint16]:
    """Return the sigmoid's lookup table, scaled to the levels 0..top."""
    return np.round(top * sigmoid(np.linspace(-CURVE_REACH, CURVE_REACH, KNOTS))).astype(np.uint16)


def round_sigmoid(layer: FloatDense, signal: Signal, top: int, precision: Precision) -> Dense:
    """Quantize a sigmoid layer, whose curve covers the sums up to CURVE_REACH in size."""
    weights, unit = fold(layer, signal, precision)
    z_unit = CURVE_REACH / 32768
    shift = np.clip(np.ceil(np.log2(z_unit / unit)), 0, 31)
    multiplier = np.maximum(np.ceil(16 * unit * 2**shift / z_unit), 16)
    # A multiplier past its limit leaves a step a little softer than it was.
    unit = multiplier / 16 / 2**shift * z_unit
    rounded, bias = fit_weights(weights, layer.sums(signal.true), signal, unit, precision)
    bias = np.round(bias + (2**shift - 1) / 2).astype(np.int32)
    scale = (shift * 65536 + np.minimum(multiplier, 32767)).astype(np.int32)
    return Dense(rounded, bias, scale, Activation.CURVE, top, sigmoid_knots(top))


def spanning(true: Floats, levels: Ints, low: int, top: int) -> Signal:
    """Return a signal whose levels 0..top stand for the values from ``low`` to 1."""
    ones = np.ones(levels.shape[1])
    return Signal(true, levels, low * ones, (1 - low) / top * ones, top)


def _curve(
    layer: FloatDense, signal: Signal, top: int, precision: Precision
) -> tuple[Dense, Signal]:
    """Quantize a sigmoid or tanh layer."""
    # tanh(x) is 2 * sigmoid(2 * x) - 1. With an even top, one level stands for exactly 0.
    gain, top = (2, top & ~1) if layer.activation == "tanh" else (1, top)
    dense = round_sigmoid(
        FloatDense(gain * layer.weights, gain * layer.bias), signal, top, precision
    )
    levels = reference.dense(dense, signal.levels)
    return dense, spanning(layer(signal.true), levels, 1 - gain, top)


def step_signal(layer: FloatLstm | FloatGru, signal: Signal, top: int) -> Signal:
    """Return what a recurrent layer's gates read: a step's inputs, and the state before it."""
    width = signal.true.shape[1] // layer.steps
    some = slice(None, None, len(signal.true) * layer.steps // _LSTM_STEPS + 1)
    before = np.vstack(layer.states(signal.true[some])[:-1])
    state = spanning(before, np.round((before + 1) * top / 2).astype(np.int64), -1, top)
    return Signal(
        np.hstack([np.vstack(np.split(signal.true[some], layer.steps, axis=1)), state.true]),
        np.hstack([np.vstack(np.split(signal.levels[some], layer.steps, axis=1)), state.levels]),
        np.append(signal.origin[:width], state.origin),
        np.append(signal.step[:width], state.step),
        max(top, signal.top),
    )


def round_lstm(
    layer: FloatLstm, signal: Signal, top: int, precision: Precision
) -> tuple[Lstm, Signal]:
    """Quantize an LSTM. Its gates are fitted as one dense layer, on all steps of sampled rows."""
    joined = step_signal(layer, signal, top)
    gain = np.repeat([1, 1, 2, 1], layer.hidden)
    gates = FloatDense(layer.weights * gain[:, None], layer.bias * gain)
    lstm = Lstm(
        round_sigmoid(gates, joined, MAX_LEVEL, precision), layer.steps, layer.sequence, top
    )
    return lstm, spanning(layer(signal.true), reference.lstm(lstm, signal.levels), -1, top)


def round_scores(layer: FloatDense, signal: Signal, precision: Precision) -> tuple[Dense, float]:
    """Quantize the last layer, and return it with the float value of one unit of its scores."""
    weights, unit = fold(layer, signal, precision)
    score_unit = float(unit.max()) / 2 ** (_SCORE_BITS if len(unit) > 1 else 0)
    scale = np.ceil(unit / score_unit)
    rounded, bias = fit_weights(
        weights, layer.sums(signal.true), signal, scale * score_unit, precision
    )
    whole = np.round(bias).astype(np.int32)
    return Dense(rounded, whole, scale.astype(np.int32), Activation.SCORE, 0), score_unit


def _inputs(
    net: FloatNet,
    columns: Columns,
    fractions: NDArray[np.bool_],
    precision: Precision,
    bounds: Floats | None,
) -> Inputs:
    """Calibrate the inputs. An LSTM's time steps share their weights, and so their scaling."""
    width = len(columns) // net.steps
    pooled = [np.concatenate(columns[index::width]) for index in range(width)]
    top = precision.top(net.layers[0].weights.shape[1])
    fractions = np.asarray(fractions.reshape(-1, width).any(axis=0))
    inputs = calibrate(net, pooled, fractions, top, precision.digits, bounds)
    return Inputs(*(np.tile(member, net.steps) for member in vars(inputs).values()))


def round_net(
    net: FloatNet,
    features: list[str],
    columns: Columns,
    fractions: NDArray[np.bool_],
    head: int,
    precision: Precision,
    bounds: Floats | None,
) -> tuple[IntegerNet, float]:
    """Return the integer network, and the float value of one unit of its scores."""
    inputs, rows = _inputs(net, columns, fractions, precision, bounds), as_floats(columns)
    net = group_idle_units(net, rows)
    signal = Signal(
        true=net.scaled(rows),
        levels=reference.input_levels(inputs, as_fixed(columns, inputs.decimals)),
        origin=(input_ranges(inputs)[0] - net.offset) / net.scale,
        step=level_step(inputs) / net.scale,
        top=precision.top(net.layers[0].weights.shape[1]),
    )
    layers: list[Layer] = []
    rounded: Layer
    for layer in net.layers:
        if isinstance(layer, FloatLstm):
            rounded, signal = round_lstm(
                layer, signal, precision.top(layer.weights.shape[1]) & ~1, precision
            )
        elif layer is net.layers[-1]:
            rounded, score_unit = round_scores(layer, signal, precision)
        else:
            hidden = round_relu if layer.activation == "relu" else _curve
            rounded, signal = hidden(layer, signal, precision.top(len(layer.bias)), precision)
        layers.append(rounded)
    return IntegerNet(features, inputs, layers, head), score_unit
