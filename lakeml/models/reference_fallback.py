"""A bit-exact NumPy reference for the C engine's fallback, written independently of it.

A number is a mantissa and an exponent, along an array's last axis.
"""

import math

import numpy as np

from lakeml.kernel import abi
from lakeml.kernel.abi import MAX_EXPONENT, ZERO_EXPONENT, Activation, Function, Head, OperatorKind
from lakeml.models.arrays import Ints
from lakeml.models.integer import Dense, Fallback, Graph, IntegerNet, Lstm, Operator

_ONE = 2**30
_LN2 = 744261118
_HEADROOM = 17
_NOISE = 2**17
_UNITY = np.array([_ONE, -30])
_ZERO = np.array([0, ZERO_EXPONENT])
POWERS_OF_TWO = np.uint64(1) << np.arange(64, dtype=np.uint64)


def _leading_bits(size: np.ndarray, count: int) -> tuple[np.ndarray, Ints]:
    """Return the first ``count`` bits of each unsigned integer, and how many bits it has."""
    length = np.searchsorted(POWERS_OF_TWO, size, side="right")
    return size << (64 - length).astype(np.uint64) >> np.uint64(64 - count), length


def _number(value: np.ndarray, exponent: Ints | int, sign: Ints | None = None) -> Ints:
    """Return value * 2**exponent. If ``sign`` is given, ``value`` is an unsigned magnitude."""
    mantissa, length = _leading_bits(np.abs(value).astype(np.uint64), 31)
    exponents = np.clip(exponent + length - 31, -MAX_EXPONENT, MAX_EXPONENT)
    signed = mantissa.astype(np.int64) * (np.sign(value) if sign is None else sign)
    return np.stack([signed, np.where(value == 0, ZERO_EXPONENT, exponents)], axis=-1)


def _integer(x: Ints, bits: int) -> Ints:
    size, shift = np.abs(x[..., 0]), x[..., 1] + bits
    rounded = ((size >> np.clip(-shift - 1, 0, 63)) + 1) >> 1
    size = np.select([shift > 32, shift >= 0], [2**63 - 1, size << np.clip(shift, 0, 32)], rounded)
    return np.asarray(np.sign(x[..., 0]) * size)


def _multiply(a: Ints, b: np.ndarray) -> Ints:
    return _number(a[..., 0] * b[..., 0], a[..., 1] + b[..., 1])


def _dot(a: Ints, b: np.ndarray) -> Ints:
    products, exponents = a[..., 0] * b[..., 0], a[..., 1] + b[..., 1]
    top = exponents.max(axis=-1) + _HEADROOM
    total = (products >> np.minimum(top[..., None] - exponents, 63)).sum(axis=-1)
    return _number(np.where(np.abs(total) < _NOISE, 0, total), top)


def _sums(weights: np.ndarray, x: Ints) -> Ints:
    """Return each row's sum for each output. The bias is the weight of a constant 1."""
    with_one = np.concatenate([x, np.tile([_ONE, -30], (len(x), 1, 1))], axis=1)
    return np.stack([_dot(row, weights) for row in with_one])


def _logistic(z: Ints) -> Ints:
    halvings, rest = np.divmod(np.minimum(np.abs(z), 32 * _ONE), _LN2)
    series = np.full_like(rest, _ONE)
    for k in range(11, 0, -1):
        series = _ONE - (rest * series >> 30) // k
    value = _ONE**2 // (_ONE + (series >> halvings))
    return np.where(z < 0, _ONE - value, value)


def _sigmoid(x: Ints) -> Ints:
    return _number(_logistic(_integer(x, 30)), -30)


def _tanh(x: Ints) -> Ints:
    return _number(2 * _logistic(_integer(x, 31)) - _ONE, -30)


def _log2(x: np.ndarray) -> Ints:
    mantissa, length = _leading_bits(x, 32)
    log = length - 1
    for _ in range(32):
        mantissa = mantissa * mantissa >> np.uint64(31)
        carry = mantissa >> np.uint64(32)
        mantissa, log = mantissa >> carry, 2 * log + carry.astype(np.int64)
    return log


def _scaled(net: IntegerNet, fallback: Fallback, rows: Ints) -> Ints:
    one = (10**net.inputs.decimals).astype(np.uint64)
    logs = np.sign(rows) * (_log2(np.abs(rows).astype(np.uint64) + one) - _log2(one))
    rows = np.where(net.inputs.log, logs, rows)
    larger, smaller = np.maximum(rows, fallback.origin), np.minimum(rows, fallback.origin)
    distance = larger.astype(np.uint64) - smaller.astype(np.uint64)
    return _multiply(_number(distance, 0, np.where(rows < fallback.origin, -1, 1)), fallback.gain)


def _dense(layer: Dense, is_tanh: bool, weights: np.ndarray, x: Ints) -> Ints:
    sums = _sums(weights, x)
    if layer.activation == Activation.CURVE:
        return _tanh(sums) if is_tanh else _sigmoid(sums)
    if layer.activation == Activation.RELU:
        sums[sums[..., 0] < 0] = 0, ZERO_EXPONENT
    return sums


def _lstm(layer: Lstm, weights: np.ndarray, x: Ints) -> Ints:
    cell = _number(np.zeros((len(x), layer.hidden), np.int64), 0)
    states = [cell]
    for part in np.split(x, layer.steps, axis=1):
        i, f, g, o = np.split(_sums(weights, np.hstack([part, states[-1]])), 4, axis=1)
        cell = _dot(np.stack([_sigmoid(i), _sigmoid(f)], -2), np.stack([_tanh(g), cell], -2))
        states.append(_multiply(_sigmoid(o), _tanh(cell)))
    return np.hstack(states[1:]) if layer.sequence else states[-1]


def _multiply_add(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> Ints:
    a, b, c, one = (x.astype(np.int64) for x in np.broadcast_arrays(a, b, c, _UNITY))
    return _dot(np.stack([a, c], -2), np.stack([b, one], -2))


def _plain_dot(a: Ints, b: np.ndarray) -> Ints:
    """Return a dot product without a bias, which the engine starts from zero."""
    ends = np.ones((*a.shape[:-2], 1, 1), np.int64)
    return _dot(
        *(np.concatenate([x, ends * end], -2) for x, end in ((a, _UNITY), (0 * a + b, _ZERO)))
    )


def _activate(function: int, coefficients: np.ndarray, x: Ints) -> Ints:
    if function == Function.GATED:
        square, total = _multiply(x, x), 0 * x + _ZERO
        for coefficient in coefficients[::-1]:
            total = _multiply_add(total, square, coefficient)
        return _multiply(x, _sigmoid(_multiply(x, total)))
    if function in (Function.SIGMOID, Function.TANH):
        return _sigmoid(x) if function == Function.SIGMOID else _tanh(x)
    if function == Function.NONE:
        return x
    below = _multiply(x, coefficients[0]) if function == Function.LEAKY else _ZERO
    return np.where(x[..., :1] < 0, below, x)


def _norm(op: Operator, numbers: np.ndarray, x: Ints) -> Ints:
    share, pairs, (epsilon, *coefficients) = np.split(numbers, [op.channels, 3 * op.channels])
    x = _multiply_add(_plain_dot(x, share)[:, None] * [-1, 1], _UNITY, x)
    mantissa, exponent = _multiply_add(_plain_dot(x, x), share[0], epsilon).T
    shift = 32 - exponent % 2
    root = np.vectorize(math.isqrt, [np.int64])(mantissa.clip(min=1) << shift)
    inverse = _number(2**62 // root * (mantissa > 0), (shift - exponent) // 2 - 62)
    sums = _multiply_add(_multiply(x, inverse[:, None]), pairs[::2], pairs[1::2])
    return _activate(op.function, np.array(coefficients), sums)


def _gru(op: Operator, weights: np.ndarray, windows: Ints) -> Ints:
    gates, candidate = np.split(weights, [2 * op.channels])
    states = [np.tile(_ZERO, (len(windows), op.channels, 1))]
    for x in windows.swapaxes(0, 1):
        joined = np.hstack([x, states[-1]])
        reset, keep = np.split(_sigmoid(_sums(gates, joined)), 2, axis=1)
        if op.flags & abi.RESET_AFTER:
            direct, gated = np.split(_sums(candidate, joined), 2, axis=1)
            new = _tanh(_multiply_add(reset, gated, direct))
        else:
            new = _tanh(_sums(candidate, np.hstack([x, _multiply(reset, states[-1])])))
        states.append(_multiply_add(keep, _multiply_add(new * [-1, 1], _UNITY, states[-1]), new))
    return states[-1] if op.flags & abi.LAST_STEP else np.hstack(states[1:])


def look_up(op: Operator, table: np.ndarray, rows: Ints) -> np.ndarray:
    """Return an embedding's entries for the rows. A value that is no key gets the last one."""
    places = {key: place for place, key in enumerate(op.arrays[0].tolist())}
    found = [places.get(value, -1) for value in rows[:, op.sources].ravel().tolist()]
    return np.asarray(table[found].reshape(len(rows), op.outputs, *table.shape[2:]))


def _first_highest(x: Ints) -> Ints:
    sign = np.sign(x[..., 0])
    return np.lexsort((-x[..., 0], -sign * x[..., 1], -sign))[:, 0]


def _operator(op: Operator, numbers: np.ndarray, values: Ints, rows: Ints) -> Ints:
    steps, width = op.sources.shape
    if op.operation == OperatorKind.EMBEDDING:
        return _multiply(_UNITY, look_up(op, numbers.reshape(-1, op.channels, 2), rows))
    windows = np.where(op.sources[..., None] < 0, _ZERO, values[:, op.sources.clip(min=0)])
    if op.operation in (OperatorKind.LSTM, OperatorKind.GRU):
        weights = numbers.reshape(-1, width + op.channels + 1, 2)
        if op.operation == OperatorKind.GRU:
            return _gru(op, weights, windows)
        layer = Lstm(op.layers[0], steps, not op.flags & abi.LAST_STEP, op.top)
        return _lstm(layer, weights, windows.reshape(len(rows), -1, 2))
    x = windows.reshape(-1, width, 2)
    if op.operation == OperatorKind.DENSE:
        weights, coefficients = np.split(numbers, [-abi.COEFFICIENTS])
        return _activate(op.function, coefficients, _sums(weights.reshape(-1, width + 1, 2), x))
    if op.operation == OperatorKind.NORM:
        return _norm(op, numbers, x)
    if op.operation == OperatorKind.MAX:
        return np.asarray(x[np.arange(len(x)), _first_highest(x)])
    return _plain_dot(x, numbers)


def _graph(graph: Graph, numbers: list[np.ndarray], x: Ints, rows: Ints) -> Ints:
    values = _multiply_add(x, _UNITY, numbers[0])
    for op, own in zip(graph.operators, numbers[1:], strict=True):
        values = np.hstack([values, _operator(op, own, values, rows).reshape(len(rows), -1, 2)])
    return values[:, -graph.outputs :]


def evaluate(net: IntegerNet, fallback: Fallback, rows: Ints) -> Ints:
    """Return each row's decision, followed by its scores."""
    x = _scaled(net, fallback, rows)
    for index, layer in enumerate(net.layers):
        weights = fallback.layers[index]
        if isinstance(layer, Graph):
            x = _graph(layer, fallback.layers, x, rows)
        elif isinstance(layer, Lstm):
            x = _lstm(layer, weights, x)
        elif isinstance(layer, Dense):
            x = _dense(layer, bool(fallback.tanh_layers >> index & 1), weights, x)
    scores = _integer(_multiply(x, fallback.score_gain), 0)
    if net.head == Head.MULTICLASS:
        return np.column_stack([_first_highest(x), scores])
    return np.column_stack([x[:, 0, 0] > 0 if net.head == Head.BINARY else scores[:, 0], scores])
