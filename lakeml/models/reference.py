"""What the engine must compute, bit for bit, in NumPy. It shares no code with the C."""

import numpy as np

from lakeml.kernel.abi import Activation, Head
from lakeml.models.arrays import Ints
from lakeml.models.integer import Dense, Inputs, IntegerNet


def input_levels(inputs: Inputs, rows: Ints) -> Ints:
    low, drop, multiplier, shift = (
        array.astype(np.uint64)
        for array in (inputs.low, inputs.drop, inputs.multiplier, inputs.shift)
    )
    steps = (np.clip(rows, inputs.low, inputs.high).astype(np.uint64) - low) >> drop
    half = (np.uint64(1) << shift) // np.uint64(2)
    return ((steps * multiplier + half) >> shift).astype(np.int64)


def dense(layer: Dense, levels: Ints) -> Ints:
    # Sums stay below 2**31, so floats hold them exactly, and multiply much faster.
    sums = (levels.astype(np.float64) @ layer.weights.T).astype(np.int64) + layer.bias
    if layer.activation == Activation.SCORE:
        return np.asarray(sums * layer.scale)
    return np.asarray(np.clip(sums >> layer.scale, 0, layer.top))


def decide(head: int, scores: np.ndarray) -> np.ndarray:
    if head == Head.BINARY:
        return (scores[:, 0] > 0).astype(np.int64)
    return np.asarray(scores.argmax(axis=1) if head == Head.MULTICLASS else scores[:, 0])


def evaluate(net: IntegerNet, rows: Ints) -> Ints:
    """For each row, the decision and then the scores."""
    values = input_levels(net.inputs, rows)
    for layer in net.layers:
        values = dense(layer, values)
    return np.column_stack([decide(net.head, values), values])
