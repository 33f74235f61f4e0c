"""Turns a float graph into an integer one, an operator at a time."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from lakeml.errors import LakemlError
from lakeml.kernel import abi
from lakeml.kernel.abi import KNOTS, MAX_LEVEL, Activation, Function, OperatorKind
from lakeml.models import reference
from lakeml.models.arrays import Columns, Floats, Ints, as_fixed, as_floats
from lakeml.models.calibrate import input_ranges, level_step
from lakeml.models.floating import (
    GATED_ACTIVATIONS,
    PADDING,
    FloatDense,
    FloatEmbedding,
    FloatGraph,
    FloatGru,
    FloatLstm,
    FloatNorm,
    FloatOperator,
    FloatPool,
    activate,
)
from lakeml.models.graph.calibrate import calibrate_graph
from lakeml.models.graph.refusals import check_finite
from lakeml.models.integer import Dense, Graph, IntegerNet, Operator
from lakeml.models.rounding import (
    CURVE_REACH,
    Precision,
    Signal,
    fit_weights,
    fold,
    round_lstm,
    round_relu,
    round_scores,
    round_sigmoid,
    step_signal,
)

FUNCTIONS = dict.fromkeys(GATED_ACTIVATIONS, Function.GATED) | {
    "none": Function.NONE,
    "relu": Function.RELU,
    "sigmoid": Function.SIGMOID,
    "tanh": Function.TANH,
    "leaky_relu": Function.LEAKY,
}
# Outside these ranges, each function is constant to about 16 bits.
_BENDS = {
    "sigmoid": (-12, 12),
    "tanh": (-6, 6),
    "gelu": (-5, np.inf),
    "gelu_tanh": (-5, np.inf),
    "silu": (-15, np.inf),
}
# A larger shift would leave a sum no room for the level that stands for 0.
_LARGEST_SHIFT = 14
# In place of the range of values that are always 0.
_TINY = 1e-30
_INT32 = 2**31 - 1


@dataclass(frozen=True)
class _Rounded:
    """A quantized operator. Each of its output channels stands for origin + level * step."""

    operator: Operator
    origin: Floats | float
    step: Floats | float


@dataclass(frozen=True)
class _Curve:
    """An activation's lookup table, for the sums that are within ``reach`` of ``centre``."""

    centre: float
    reach: float
    knots: NDArray[np.uint16]
    origin: float
    step: float


def _range(sums: Floats, headroom: float) -> tuple[Floats, Floats]:
    """Return each channel's range. It includes 0, which a window's padding stands for."""
    return sums.min(axis=0, initial=0) * headroom, sums.max(axis=0, initial=0) * headroom


def _curve(layer: FloatDense | FloatNorm, sums: Floats, top: int, headroom: float) -> _Curve:
    lows, highs = _range(sums, headroom)
    low, high = np.clip([lows.min(), highs.max()], *_BENDS.get(layer.activation, (-np.inf, np.inf)))
    # One knot is at 0, where a leaky ReLU bends.
    gap = max(high - low, _TINY) / (KNOTS - 2)
    at = (np.floor(low / gap) + np.arange(KNOTS)) * gap
    left, heights, right = (
        activate(at + offset, layer.activation, layer.slope) for offset in (-gap / 2, 0, gap / 2)
    )
    if layer.activation != "leaky_relu":
        # Chords through these points cross the curve, rather than lie on one side of it.
        heights = heights - (left + right - 2 * heights) / 3
    origin = heights.min(initial=0)
    step = max(heights.max(initial=0) - origin, _TINY) / top
    knots = np.round((heights - origin) / step).astype(np.uint16)
    return _Curve(at[KNOTS // 2], gap * (KNOTS // 2), knots, origin, step)


def _linear(
    layer: FloatDense, signal: Signal, origin: Floats, step: Floats, top: int, precision: Precision
) -> Dense:
    """Quantize a layer without an activation. No step may be finer than ``fold`` allows."""
    weights, finest = fold(layer, signal, precision)
    shift = np.clip(np.floor(np.log2(step / finest)), 0, _LARGEST_SHIFT)
    sums = layer.sums(signal.true) - origin
    rounded, bias = fit_weights(weights, sums, signal, step / 2**shift, precision)
    bias = np.round(bias + (2**shift - 1) / 2)
    return Dense(rounded, bias.astype(np.int32), shift.astype(np.int32), Activation.RELU, top)


def _dense(layer: FloatDense, signal: Signal, blank: Operator, precision: Precision) -> _Rounded:
    top = blank.top
    made = partial(replace, blank, function=int(FUNCTIONS[layer.activation]))
    if layer.activation == "relu":
        dense, outputs = round_relu(layer, signal, top, precision)
        return _Rounded(made(layers=[dense]), 0.0, outputs.step)
    if layer.activation == "none":
        low, high = _range(layer.sums(signal.true), precision.headroom)
        step = np.maximum((high - low) / top, fold(layer, signal, precision)[1])
        return _Rounded(made(layers=[_linear(layer, signal, low, step, top, precision)]), low, step)
    curve = _curve(layer, layer.sums(signal.true), top, precision.headroom)
    gain = CURVE_REACH / curve.reach
    fitted = FloatDense(layer.weights * gain, (layer.bias - curve.centre) * gain)
    dense = replace(round_sigmoid(fitted, signal, top, precision), knots=curve.knots)
    return _Rounded(made(layers=[dense]), curve.origin, curve.step)


def _norm(layer: FloatNorm, signal: Signal, blank: Operator, precision: Precision) -> _Rounded:
    sums, top = layer.sums(signal.true), blank.top
    if layer.activation in ("none", "relu"):
        low, high = _range(activate(sums, layer.activation), precision.headroom)
        step = np.maximum(high - low, np.abs(layer.weights) / 16 + _TINY) / top
        knots, zero, z_step, outputs = [], low, step, _Rounded(blank, low, step)
    else:
        curve = _curve(layer, sums, top, precision.headroom)
        knots, outputs = [curve.knots], _Rounded(blank, curve.origin, curve.step)
        zero, z_step = np.array(curve.centre), np.array(curve.reach / 32768)
    # The unit in which the engine adds a window's values up.
    unit = max(np.abs(signal.step).max() / 255, np.abs(signal.origin).max() / 255 / 2**15, _TINY)
    factors = [signal.step / unit * 2**23, signal.origin / unit * 2**8]
    factors += [layer.weights / z_step * 2**10, ((layer.bias - zero) / z_step + 0.5) * 2**8]
    operator = replace(
        blank,
        operation=OperatorKind.NORM,
        arrays=[np.column_stack(factors).round().clip(-_INT32, _INT32).astype(np.int32), *knots],
        function=int(FUNCTIONS[layer.activation]),
        parameter=round(float(np.clip(layer.epsilon / unit**2, 1, 2.0**62))),
    )
    return replace(outputs, operator=operator)


def _gru(layer: FloatGru, signal: Signal, blank: Operator, precision: Precision) -> Operator:
    joined, candidate = step_signal(layer, signal, blank.top), layer.candidate
    gates = round_sigmoid(layer.gates, joined, MAX_LEVEL, precision)
    # The tanh is flat beyond half the sigmoid's reach, and the gated sums have a known bound.
    gated = np.abs(candidate.weights).sum(axis=1) + np.abs(candidate.bias)
    reach = CURVE_REACH / 2 + gated[layer.hidden :].max(initial=0)
    step = max(reach / abi.GRU_ZERO, fold(candidate, joined, precision)[1].max())
    steps = np.full(len(candidate.bias), step)
    sums = _linear(candidate, joined, -abi.GRU_ZERO * steps, steps, MAX_LEVEL, precision)
    return replace(
        blank,
        operation=OperatorKind.GRU,
        layers=[gates, sums],
        flags=abi.RESET_AFTER * layer.resets_after,
        parameter=min(round(2 * step / CURVE_REACH * 2**31), _INT32),
    )


def _recurrent(
    layer: FloatLstm | FloatGru, signal: Signal, blank: Operator, precision: Precision
) -> _Rounded:
    width = layer.steps * signal.true.shape[1]
    rows = replace(
        signal, true=signal.true.reshape(-1, width), levels=signal.levels.reshape(-1, width)
    )
    # With an even top, one level stands for exactly 0.
    top = min(blank.top, precision.top(signal.true.shape[1] + layer.hidden)) & ~1
    if isinstance(layer, FloatGru):
        operator = _gru(layer, rows, replace(blank, top=top), precision)
    else:
        gates = round_lstm(layer, rows, top, precision)[0].gates
        operator = replace(blank, operation=OperatorKind.LSTM, top=top, layers=[gates])
    flags = operator.flags | abi.LAST_STEP * (not layer.sequence)
    return _Rounded(replace(operator, flags=flags), -1.0, 2 / top)


def _embedding(layer: FloatEmbedding, blank: Operator) -> _Rounded:
    low, high = _range(layer.table, 1)
    step = (high - low) / blank.top
    levels = np.round((layer.table - low) / np.where(step > 0, step, 1)).astype(np.uint16)
    operator = replace(
        blank,
        operation=OperatorKind.EMBEDDING,
        arrays=[layer.keys.astype(np.int64), levels],
        flags=abi.OTHER_ROW * layer.has_other_row,
        parameter=len(layer.keys),
    )
    return _Rounded(operator, low, step)


class _Values:
    """All of a graph's values on the calibration rows. Each array's last entry is for padding."""

    def __init__(self, true: Floats) -> None:
        self.true, size = true, true.shape[1] + 1
        self.levels = np.zeros(true.shape, np.int64)
        self.origin, self.step, self.top = np.zeros(size), np.zeros(size), np.zeros(size, np.int64)

    def record(
        self, start: int, levels: Ints, origin: Floats | float, step: Floats | float, top: int
    ) -> None:
        """Store an operator's outputs, with the meaning of each of its channels."""
        span = slice(start, start + levels.shape[1])
        self.levels[:, span], self.top[span] = levels, top
        self.origin[span] = np.resize(origin, levels.shape[1])
        self.step[span] = np.resize(step, levels.shape[1])

    def read(self, op: FloatOperator, top: int) -> tuple[Signal, Operator]:
        """Return an operator's windows as rows of a signal, and its header with their sources."""
        # The values that meet one weight, or one pool, have the same levels.
        alike = op.sources.max(axis=int(isinstance(op.layer, FloatPool)), keepdims=True)
        origin, step, input_top = (
            self.origin[alike],
            self.step[alike],
            int(self.top[op.sources].max()),
        )
        zero = np.round(-origin / np.where(step, step, np.inf)).clip(0, input_top).astype(np.int64)
        is_padding, width = op.sources == PADDING, op.sources.shape[1]
        levels = np.where(is_padding, zero, self.levels[:, op.sources]).reshape(-1, width)
        true = op.windows(self.true).reshape(-1, width)
        sources = np.where(is_padding, ~zero, op.sources).astype(np.int32)
        blank = Operator(OperatorKind.DENSE, sources, op.channels, input_top, top)
        return Signal(true, levels, origin.ravel(), step.ravel(), input_top), blank


def _hidden(op: FloatOperator, signal: Signal, blank: Operator, precision: Precision) -> _Rounded:
    layer = op.layer
    if isinstance(layer, FloatDense):
        return _dense(layer, signal, blank, precision)
    if isinstance(layer, FloatNorm):
        return _norm(layer, signal, blank, precision)
    if isinstance(layer, FloatEmbedding):
        return _embedding(layer, blank)
    if isinstance(layer, FloatPool):
        kind = OperatorKind.MAX if layer.is_max else OperatorKind.MEAN
        return _Rounded(replace(blank, operation=kind, top=signal.top), signal.origin, signal.step)
    return _recurrent(layer, signal, blank, precision)


def _tops(graph: FloatGraph, precision: Precision) -> list[int]:
    """Return the highest level of the inputs and of each operator, to suit their widest reader."""
    starts = [0, *graph.starts]
    widest = np.ones(len(starts), np.int64)
    for index, op in reversed(list(enumerate(graph.operators, 1))):
        if isinstance(op.layer, FloatEmbedding | FloatNorm):
            continue
        width = widest[index] if isinstance(op.layer, FloatPool) else op.sources.shape[1]
        read = np.searchsorted(starts, op.sources[op.sources != PADDING], side="right") - 1
        widest[read] = np.maximum(widest[read], width)
    return [precision.top(width) for width in widest.tolist()]


def round_graph(
    graph: FloatGraph,
    features: list[str],
    columns: Columns,
    fractions: NDArray[np.bool_],
    head: int,
    precision: Precision,
    bounds: Floats | None,
) -> tuple[IntegerNet, float]:
    """Return the integer network, and the float value of one unit of its scores."""
    tops = _tops(graph, precision)
    inputs = calibrate_graph(graph, columns, fractions, tops[0], precision.digits, bounds)
    count = len(columns[0])
    some = np.random.default_rng(0).choice(count, min(count, 2 * graph.rows_at_once), False)
    columns = [column[some] for column in columns]
    rows, values = as_fixed(columns, inputs.decimals), _Values(graph.values(as_floats(columns)))
    origin = (input_ranges(inputs)[0] - graph.offset) / graph.scale
    levels = reference.input_levels(inputs, rows)
    values.record(0, levels, origin, level_step(inputs) / graph.scale, tops[0])

    *hidden, last = graph.operators
    operators = []
    for op, start, top in zip(hidden, graph.starts, tops[1:], strict=False):
        rounded = _hidden(op, *values.read(op, top), precision)
        levels = reference.operator(rounded.operator, values.levels, rows)
        values.record(start, levels, rounded.origin, rounded.step, rounded.operator.top)
        operators.append(rounded.operator)
    signal, blank = values.read(last, 0)
    assert isinstance(last.layer, FloatDense)
    scores, unit = round_scores(last.layer, signal, precision)
    layer = Graph(len(features), [*operators, replace(blank, layers=[scores])])
    return IntegerNet(features, inputs, [layer], head), unit


def check_graph_limits(graph: FloatGraph) -> None:
    """Raise if the engine has no room for a graph, or if its weights are not finite."""
    if len(graph.operators) > abi.MAX_OPERATORS or graph.starts[-1] > abi.MAX_VALUES:
        raise LakemlError(
            f"a network may have {abi.MAX_OPERATORS} layers, with {abi.MAX_VALUES:,} outputs in "
            f"all, and this has {len(graph.operators)} with {graph.starts[-1]:,}: make it smaller"
        )
    arrays = [graph.offset, graph.scale]
    for op in graph.operators:
        layer, is_recurrent = op.layer, isinstance(op.layer, FloatLstm | FloatGru)
        if max(op.sources.shape[1], op.channels * (4 if is_recurrent else 1)) > abi.MAX_WIDTH:
            raise LakemlError(
                f"a layer may read and give {abi.MAX_WIDTH} values at a time, and an LSTM or a GRU "
                f"may have {abi.MAX_WIDTH // 4} units: make it smaller, or pool before it"
            )
        parts = [layer.gates, layer.candidate] if isinstance(layer, FloatGru) else [layer]
        members = (member for part in parts for member in vars(part).values())
        arrays += [np.asarray(member) for member in members if not isinstance(member, str)]
    if sum(array.size for array in arrays) > abi.MAX_IMAGE:
        raise LakemlError(f"a model may have {abi.MAX_IMAGE:,} weights: make it smaller")
    check_finite(*arrays)
