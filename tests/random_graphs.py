"""Random integer graphs, with every kind of operator, for the engine's tests."""

import numpy as np

from lakeml.kernel import abi
from lakeml.kernel.abi import Activation, Function, OperatorKind
from lakeml.models.fallback import as_numbers
from lakeml.models.integer import Graph, Operator

INT32 = np.iinfo(np.int32)


def _sources(rng, shape, tops):
    """Runs of consecutive values, some broken by padding or by a jump. Also their highest level."""
    count = shape[0] * shape[1]
    steps = np.where(rng.random(count) < rng.choice([0, 0.1, 1]), rng.integers(0, 999, count), 1)
    sources = (len(tops) - shape[1] + steps.cumsum()) % len(tops)
    top = int(tops[sources].max())
    padding = ~rng.integers(0, top + 1, count)
    return np.int32(np.where(rng.random(count) < 0.05, padding, sources)).reshape(shape), top


def _norm(rng, width, top, function, extreme):
    factors = rng.integers(INT32.min, INT32.max, (width, 4), endpoint=True)
    if extreme:
        factors = rng.choice([INT32.min, INT32.max], (width, 4))
    else:
        factors = factors >> [0, 10, 31 - top.bit_length() - 9, 31 - top.bit_length() - 8]
    knots = [rng.integers(0, top + 1, abi.KNOTS).astype(np.uint16)] * (function > Function.RELU)
    return {"arrays": [np.int32(factors), *knots], "parameter": int(rng.choice([1, 999, 2**62]))}


def _embedding(rng, inputs, windows, channels, top):
    """Its keys include the ends of its inputs' ranges, which random rows often hold."""
    sources = np.int32(rng.integers(0, len(inputs.low), (min(windows, 2), 1)))
    ends = np.append(inputs.low[sources], inputs.high[sources])
    keys = np.unique(np.append(ends, np.arange(-5, rng.integers(0, 1000))))
    flags = abi.OTHER_ROW * bool(rng.random() < 0.7)
    levels = rng.integers(0, top + 1, (len(keys) + bool(flags), channels)).astype(np.uint16)
    kind = OperatorKind.EMBEDDING
    return Operator(kind, sources, channels, 0, top, [], [keys, levels], 0, flags, len(keys))


def random_graph_layer(rng, inputs, input_top, kinds, widths, choices, dense):
    """A graph of operators of these kinds, and then a dense one. ``dense`` makes a dense layer."""
    operators, tops = [], np.full(len(inputs.low), input_top)
    for kind in kinds:
        windows, top = int(rng.choice([1, 1, 2, 5, 19])), int(rng.choice(choices))
        width, channels = (int(size) for size in rng.choice(widths, 2))
        sources, input_top = _sources(rng, (windows, width), tops)
        more = {"function": int(rng.integers(len(Function)))}
        if kind == OperatorKind.DENSE:
            activation = int(rng.choice([Activation.RELU, Activation.CURVE]))
            more["layers"] = [dense((channels, width), max(input_top, 1), activation, top)]
        elif kind in (OperatorKind.LSTM, OperatorKind.GRU):
            flags = int(rng.integers(4 if kind == OperatorKind.GRU else 2))
            parts = [(4, Activation.CURVE)]
            if kind == OperatorKind.GRU:
                parts = [(2, Activation.CURVE), (1 + flags // abi.RESET_AFTER, Activation.RELU)]
                more["parameter"] = int(rng.choice([2**16, 300_000, INT32.max]))
            more["flags"], reads = flags, max(input_top, top)
            more["layers"] = [
                dense((count * channels, width + channels), reads, activation, abi.MAX_LEVEL)
                for count, activation in parts
            ]
        elif kind == OperatorKind.NORM:
            channels = width
            more |= _norm(rng, width, top, more["function"], rng.random() < 0.2)
        elif kind != OperatorKind.EMBEDDING:
            channels, top = 1, input_top
        op = Operator(kind, sources, channels, input_top, top, **more)
        if kind == OperatorKind.EMBEDDING:
            op = _embedding(rng, inputs, windows, channels, top)
        operators.append(op)
        tops = np.append(tops, np.full(op.outputs, top))
    # The scores depend on the last outputs of every operator.
    ends = len(inputs.low) + np.cumsum([op.outputs for op in operators])
    sources = np.unique((ends[:, None] - np.arange(1, 50)).clip(min=0))[None].astype(np.int32)
    top = int(tops[sources].max())
    scores = dense((widths[-1], sources.size), max(top, 1), Activation.SCORE, 0)
    operators.append(Operator(OperatorKind.DENSE, sources, widths[-1], top, 0, [scores]))
    return Graph(len(inputs.low), operators)


def graph_numbers(graph, numbers):
    """The arrays of a graph's fallback. ``numbers`` returns so many random ones."""
    arrays = [numbers(graph.inputs)]
    for op in graph.operators:
        width, count = op.sources.shape[1], sum(x.weights.size + x.outputs for x in op.layers)
        if op.operation == OperatorKind.EMBEDDING:
            count = op.arrays[1].size
        elif op.operation in (OperatorKind.NORM, OperatorKind.DENSE):
            count += abi.COEFFICIENTS + (2 * width + 1) * (op.operation == OperatorKind.NORM)
        shares = width * (op.operation in (OperatorKind.NORM, OperatorKind.MEAN))
        arrays.append(np.vstack([as_numbers(np.full(shares, 1 / width)), numbers(count)]))
    return arrays
