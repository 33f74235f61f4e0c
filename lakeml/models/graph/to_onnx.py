"""Exports a float graph's operators to ONNX."""

from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import TensorProto

from lakeml.models.floating import (
    PADDING,
    FloatDense,
    FloatEmbedding,
    FloatGraph,
    FloatGru,
    FloatLstm,
    FloatNorm,
    FloatOperator,
)

if TYPE_CHECKING:
    from lakeml.models.to_onnx import Graph

_F32 = np.float32


def _activate(graph: "Graph", x: str, layer: FloatDense | FloatNorm) -> str:
    if layer.activation == "leaky_relu":
        return graph("LeakyRelu", x, alpha=layer.slope)
    if layer.activation == "silu":
        return graph("Mul", x, graph("Sigmoid", x))
    if layer.activation == "gelu":
        bend = graph("Erf", graph("Mul", x, _F32(0.5**0.5)))
    elif layer.activation == "gelu_tanh":
        cubic = graph("Add", x, graph("Mul", graph("Pow", x, _F32(3)), _F32(0.044715)))
        bend = graph("Tanh", graph("Mul", cubic, _F32((2 / np.pi) ** 0.5)))
    else:
        return x if layer.activation == "none" else graph(layer.activation.title(), x)
    return graph("Mul", graph("Mul", x, _F32(0.5)), graph("Add", bend, _F32(1)))


def recurrent(graph: "Graph", x: str, layer: FloatLstm | FloatGru) -> str:
    """Add an LSTM or a GRU that reads [rows, steps, width], and return its flat outputs."""
    hidden = layer.hidden
    options: dict[str, Any] = {}
    if isinstance(layer, FloatLstm):
        # ONNX has the gates as i, o, f, g.
        order = np.arange(4 * hidden).reshape(4, -1)[[0, 3, 1, 2]].ravel()
        weights, bias = layer.weights[order], np.append(layer.bias[order], np.zeros(4 * hidden))
    else:
        # ONNX has the update gate first, and then a second bias for each gate.
        order, new = np.roll(np.arange(2 * hidden), hidden), layer.candidate
        joined = new.weights.reshape(-1, hidden, new.weights.shape[1]).sum(axis=0)
        weights, bias = np.vstack([layer.gates.weights[order], joined]), np.zeros(6 * hidden)
        bias[: 3 * hidden] = np.append(layer.gates.bias[order], new.bias[:hidden])
        bias[5 * hidden :] = new.bias[hidden:] if layer.resets_after else 0
        options = {"linear_before_reset": int(layer.resets_after)}
    arrays = (_F32(array[None]) for array in (*np.split(weights, [-hidden], axis=1), bias))
    kind, steps = "GRU" if options else "LSTM", graph("Transpose", x, perm=[1, 0, 2])
    states = graph(kind, steps, *arrays, hidden_size=hidden, **options)
    if not layer.sequence:
        return graph("Reshape", graph("Gather", states, layer.steps - 1), [-1, hidden])
    return graph("Flatten", graph("Transpose", states, perm=[2, 0, 1, 3]))


def _look_up(graph: "Graph", x: str, layer: FloatEmbedding) -> str:
    """Return the table's rows. A value that has none gives NaN."""
    keys = layer.keys.astype(np.float64)
    table = np.vstack([layer.table, np.full(layer.table.shape[1], np.nan)])
    if keys[-1] - keys[0] == len(keys) - 1:
        place = graph("Floor", graph("Clip", graph("Sub", x, keys[0]), 0.0, len(keys) - 1.0))
        rows = graph("Cast", place, to=TensorProto.INT64)
    else:
        distances = graph("Abs", graph("Sub", graph("Unsqueeze", x, [2]), keys))
        rows = graph("ArgMin", graph("Cast", distances, to=TensorProto.FLOAT), axis=2, keepdims=0)
    is_key = graph("Equal", graph("Gather", keys, rows), x)
    return graph("Gather", _F32(table), graph("Where", is_key, rows, len(keys)))


def _operator(
    graph: "Graph", op: FloatOperator, parts: list[str], starts: list[int], raw: str
) -> str:
    layer = op.layer
    if isinstance(layer, FloatEmbedding):
        return _look_up(graph, graph("Gather", raw, op.sources[:, 0], axis=1), layer)
    # Join only the parts that the operator reads, with a zero in front for any padding.
    read = np.unique(np.searchsorted(starts, op.sources[op.sources != PADDING], side="right") - 1)
    held = np.concatenate([np.arange(starts[part], starts[part + 1]) for part in read])
    x = (
        graph("Concat", *(parts[part] for part in read), axis=1)
        if len(read) > 1
        else parts[read[0]]
    )
    if PADDING in op.sources:
        x, held = graph("Pad", x, [0, 1, 0, 0]), np.append(PADDING, held)
    if op.sources.size == len(held) and (op.sources.ravel() == held).all():
        x = graph("Reshape", x, [-1, *op.sources.shape])
    else:
        x = graph("Gather", x, np.searchsorted(held, op.sources), axis=1)
    if isinstance(layer, FloatLstm | FloatGru):
        return recurrent(graph, x, layer)
    if isinstance(layer, FloatDense):
        x = graph("Add", graph("MatMul", x, _F32(layer.weights.T)), _F32(layer.bias))
    elif isinstance(layer, FloatNorm):
        x = graph(
            "LayerNormalization", x, _F32(layer.weights), _F32(layer.bias), epsilon=layer.epsilon
        )
    else:
        return graph("ReduceMax" if layer.is_max else "ReduceMean", x, axes=[2])
    return _activate(graph, x, layer)


def operators(graph: "Graph", x: str, raw: str, net: FloatGraph) -> str:
    """Add the operators that map scaled inputs to scores, in float32, and return the scores' name.

    Embeddings read ``raw``, the rows as doubles.
    """
    parts, starts = [x], [0, *net.starts]
    for op in net.operators:
        parts.append(graph("Flatten", _operator(graph, op, parts, starts, raw)))
    return parts[-1]
