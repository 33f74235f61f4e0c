"""A bit-exact NumPy reference for the C engine's fallback, written independently of it.

A number is a mantissa and an exponent, along an array's last axis.
"""

import numpy as np

from lakeml.kernel.abi import MAX_EXPONENT, ZERO_EXPONENT, Activation, Head
from lakeml.models.arrays import Ints
from lakeml.models.integer import Dense, Fallback, IntegerNet, Lstm

_ONE = 2**30
_LN2 = 744261118
_HEADROOM = 17
_NOISE = 2**17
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


def evaluate(net: IntegerNet, fallback: Fallback, rows: Ints) -> Ints:
    """Return each row's decision, followed by its scores."""
    x = _scaled(net, fallback, rows)
    for index, (layer, weights) in enumerate(zip(net.layers, fallback.layers, strict=True)):
        if isinstance(layer, Lstm):
            x = _lstm(layer, weights, x)
        elif isinstance(layer, Dense):
            x = _dense(layer, bool(fallback.tanh_layers >> index & 1), weights, x)
    scores = _integer(_multiply(x, fallback.score_gain), 0)
    if net.head == Head.MULTICLASS:
        sign = np.sign(x[..., 0])
        order = np.lexsort((-x[..., 0], -sign * x[..., 1], -sign))
        return np.column_stack([order[:, 0], scores])
    return np.column_stack([x[:, 0, 0] > 0 if net.head == Head.BINARY else scores[:, 0], scores])
