"""A bit-exact NumPy reference for the C engine, written independently of it."""

import math
from typing import Any

import numpy as np

from lakeml.kernel import abi
from lakeml.kernel.abi import MAX_LEVEL, Activation, Head, OperatorKind
from lakeml.models import reference_fallback
from lakeml.models.agreement import margins
from lakeml.models.arrays import Ints, batch_rows
from lakeml.models.integer import Dense, Forest, Graph, Inputs, IntegerNet, Lstm, Operator

_CELL_ONE = 6554


def _log2(x: np.ndarray) -> Ints:
    exponent = np.searchsorted(reference_fallback.POWERS_OF_TWO, x, side="right") - 1
    m = (x << (63 - exponent).astype(np.uint64) >> np.uint64(47)).astype(np.int64) - 65536
    bend = 28711 + (((5263 * m >> 16) - 15512) * m >> 16)
    return np.asarray((exponent << 16) + m + ((m * (65536 - m) >> 16) * bend >> 16))


def take_logs(rows: Ints, decimals: Ints, log: Ints) -> Ints:
    """Replace the ``log`` columns of fixed-point rows by their signed log2, scaled by 2**16."""
    if not log.any():
        return rows
    one = (10**decimals).astype(np.uint64)
    size = np.abs(rows).astype(np.uint64)  # The lowest integer wraps to its own magnitude.
    return np.where(log, np.sign(rows) * (_log2(size + one) - _log2(one)), rows)


def out_of_range(inputs: Inputs, rows: Ints) -> np.ndarray:
    """Return which values of fixed-point rows are outside the calibrated range."""
    rows = take_logs(rows, inputs.decimals, inputs.log)
    return np.asarray((rows < inputs.low) | (rows > inputs.high))


def input_levels(inputs: Inputs, rows: Ints) -> Ints:
    """Map fixed-point rows to the first layer's quantization levels."""
    rows = take_logs(rows, inputs.decimals, inputs.log)
    low, drop, multiplier, shift = (
        array.astype(np.uint64)
        for array in (inputs.low, inputs.drop, inputs.multiplier, inputs.shift)
    )
    steps = (np.clip(rows, inputs.low, inputs.high).astype(np.uint64) - low) >> drop
    half = (np.uint64(1) << shift) // np.uint64(2)
    return ((steps * multiplier + half) >> shift).astype(np.int64)


def _curve(knots: np.ndarray | None, z: Ints) -> Ints:
    assert knots is not None
    heights = np.interp(z, np.arange(-32768, 32769, 256), knots, right=np.nan)
    return np.asarray(np.floor(heights + 0.5), np.int64)


def _saturate(x: Ints) -> Ints:
    return np.clip(x, -32768, 32767)


def dense(layer: Dense, levels: Ints) -> Ints:
    """Return a quantized dense layer's outputs."""
    # Sums stay below 2**31, so floats hold them exactly, and multiply much faster.
    sums: Ints = (levels.astype(np.float64) @ layer.weights.T).astype(np.int64) + layer.bias
    if layer.activation == Activation.SCORE:
        return np.asarray(sums * layer.scale)
    if layer.activation == Activation.RELU:
        return np.asarray(np.clip(sums >> layer.scale, 0, layer.top))
    shift, multiplier = np.divmod(layer.scale, 65536)
    return _curve(layer.knots, _saturate(_saturate(sums >> shift) * multiplier >> 4))


def lstm(layer: Lstm, levels: Ints) -> Ints:
    """Return a quantized LSTM layer's outputs."""
    cell = np.zeros((len(levels), layer.hidden), np.int64)
    states = [cell + (layer.top + 1) // 2]
    for x in np.split(levels, layer.steps, axis=1):
        i, f, g, o = np.split(dense(layer.gates, np.hstack([x, states[-1]])), 4, axis=1)
        cell = (f * cell * 2**15 + i * (2 * g - MAX_LEVEL) * _CELL_ONE + 2**29) >> 30
        state = o * (2 * _curve(layer.gates.knots, _saturate(cell)) - MAX_LEVEL)
        states.append(((state + 2**30) * layer.top + 2**30) >> 31)
    return np.hstack(states[1:]) if layer.sequence else states[-1]


def _gru(op: Operator, windows: Ints) -> Ints:
    (gates, candidate), states = op.layers, []
    state = np.zeros((len(windows), op.channels), np.int64)

    def levels(x: Ints) -> Ints:
        return ((x + 2**15) * op.top + 2**15) >> 16

    for x in windows.swapaxes(0, 1):
        joined = np.hstack([x, levels(state)])
        reset, keep = np.split(dense(gates, joined), 2, axis=1)
        if op.flags & abi.RESET_AFTER:
            direct, gated = np.split(dense(candidate, joined) - abi.GRU_ZERO, 2, axis=1)
            sums = direct * 2**15 + reset * gated
        else:
            joined = np.hstack([x, levels((reset * state + 2**14) >> 15)])
            sums = (dense(candidate, joined) - abi.GRU_ZERO) * 2**15
        new = 2 * _curve(gates.knots, _saturate((sums * op.parameter + 2**30) >> 31)) - MAX_LEVEL
        state = (keep * state + (2**15 - keep) * new + 2**14) >> 15
        states.append(levels(state))
    return states[-1] if op.flags & abi.LAST_STEP else np.hstack(states)


def _norm(op: Operator, windows: Ints) -> Ints:
    gain, offset, scale, bias = op.arrays[0].astype(np.int64).T
    x = (windows * gain + offset * 2**15) >> 23
    total = x.sum(axis=-1, keepdims=True)
    x = x - np.sign(total) * (np.abs(total) // op.channels)
    variance = (x * x).sum(axis=-1, keepdims=True) // op.channels + op.parameter
    inverse = 2**46 // np.vectorize(math.isqrt, [np.int64])(variance)
    z = ((x * inverse >> 32) * scale + bias * 2**16) >> 24
    is_curve = op.function > abi.Function.RELU
    return _curve(op.arrays[1], _saturate(z)) if is_curve else np.clip(z, 0, op.top)


def operator(op: Operator, values: Ints, rows: Ints) -> Ints:
    """Return an operator's outputs, given each row's earlier values and the row itself."""
    if op.operation == OperatorKind.EMBEDDING:
        return reference_fallback.look_up(op, op.arrays[1], rows).astype(np.int64)
    windows = np.where(op.sources < 0, ~op.sources, values[:, op.sources.clip(min=0)])
    count, steps, width = windows.shape
    if op.operation == OperatorKind.DENSE:
        return dense(op.layers[0], windows.reshape(-1, width)).reshape(count, op.outputs)
    if op.operation == OperatorKind.LSTM:
        layer = Lstm(op.layers[0], steps, not op.flags & abi.LAST_STEP, op.top)
        return lstm(layer, windows.reshape(count, op.sources.size))
    if op.operation == OperatorKind.GRU:
        return _gru(op, windows)
    if op.operation == OperatorKind.NORM:
        return _norm(op, windows).reshape(count, op.outputs)
    if op.operation == OperatorKind.MAX:
        return np.asarray(windows.max(axis=-1))
    return np.asarray((windows.sum(axis=-1) + width // 2) // width)


def _graph(graph: Graph, levels: Ints, rows: Ints) -> Ints:
    at_once = batch_rows(graph.values, *(op.sources.size for op in graph.operators))
    scores = []
    for some in np.array_split(np.arange(len(rows)), len(rows) // at_once + 1):
        values = levels[some]
        for op in graph.operators:
            values = np.hstack([values, operator(op, values, rows[some])])
        scores.append(values[:, -graph.outputs :].copy())
    return np.vstack(scores)


def _lacks_embedding(graph: Graph, rows: Ints) -> np.ndarray:
    lacks = np.zeros(len(rows), bool)
    for op in graph.operators:
        if op.operation == OperatorKind.EMBEDDING and not op.flags & abi.OTHER_ROW:
            lacks |= ~np.isin(rows[:, op.sources[:, 0]], op.arrays[0]).all(axis=1)
    return lacks


def _goes_right(forest: Any, at: Ints, x: np.ndarray) -> np.ndarray:
    """Return whether each value takes the second child of its branch. A missing float is NaN."""
    right = np.asarray(x > forest.threshold[at])
    if forest.flags is None:
        return right
    flags = forest.flags[at]
    if (tested := flags & abi.BRANCH_CATEGORICAL > 0).any():
        words, first = np.divmod(forest.threshold[at[tested]].astype(np.int64), 2**32)
        is_listed = (x[tested] >= 0) & (x[tested] < 64 * words) & (np.floor(x[tested]) == x[tested])
        word, bit = np.divmod(np.where(is_listed, x[tested], 0).astype(np.int64), 64)
        right[tested] = is_listed & (forest.sets[first + word] >> bit.astype(np.uint64) & 1 > 0)
    is_missing = np.isnan(x) if x.dtype.kind == "f" else x == abi.MISSING
    return np.where(is_missing, flags & abi.BRANCH_MISSING_RIGHT > 0, right)


def walk_trees(forest: Any, rows: np.ndarray) -> np.ndarray:
    """Return ``base`` plus the leaves that each row reaches, in a float or an integer forest."""
    scores, left = np.tile(forest.base, (len(rows), 1)), forest.left
    every, width = np.arange(len(rows)), forest.value.shape[1]
    for tree, start in enumerate(forest.root):
        at = np.full(len(rows), start, np.int64)
        while (left[at] != at).any():
            at = left[at] + _goes_right(forest, at, rows[every, forest.input[at]])
        first = tree * width % forest.outputs
        scores[:, first : first + width] += forest.value[at]
    return scores


def decide(head: int, scores: np.ndarray) -> np.ndarray:
    """Turn each row's scores into a class index, or for a regression into its value."""
    if head == Head.BINARY:
        return (scores[:, 0] > 0).astype(np.int64)
    return np.asarray(scores.argmax(axis=1) if head == Head.MULTICLASS else scores[:, 0])


def evaluate(net: IntegerNet, rows: Ints) -> Ints:
    """Return each row's decision, followed by its scores."""
    if net.fills:
        rows = np.where((rows == abi.MISSING) & net.fills.is_taken, net.fills.value, rows)
    values = input_levels(net.inputs, rows)
    for layer in net.layers:
        if isinstance(layer, Forest):
            values = walk_trees(layer, rows)
        elif isinstance(layer, Graph):
            values = _graph(layer, values, rows)
        else:
            values = lstm(layer, values) if isinstance(layer, Lstm) else dense(layer, values)
    answers = np.column_stack([decide(net.head, values), values])
    if fallback := net.fallback:
        clamped = out_of_range(net.inputs, rows) & (fallback.gain[:, 0] != 0)
        if (needs_fallback := clamped.any(axis=1) | (margins(values) < fallback.margin)).any():
            answers[needs_fallback] = reference_fallback.evaluate(
                net, fallback, rows[needs_fallback]
            )
    if isinstance(graph := net.layers[0], Graph):
        answers[_lacks_embedding(graph, rows)] = [abi.MISSING] + [0] * graph.outputs
    return answers
