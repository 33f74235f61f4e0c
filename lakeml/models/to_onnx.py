"""Exports a float model as an ONNX graph."""

import json
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from lakeml.kernel import abi
from lakeml.kernel.abi import Head
from lakeml.models.floating import FloatDense, FloatForest, FloatGraph, FloatNet, FloatNetwork
from lakeml.models.graph.to_onnx import operators, recurrent
from lakeml.models.missing import fill_values
from lakeml.models.store import Parts


class Graph:
    """Builds an ONNX graph. A call adds an operator, whose inputs are names or constant arrays."""

    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._constants: list[TensorProto] = []
        self._names: dict[object, str] = {}

    def __call__(self, operator: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        name = name or f"{operator.lower()}{len(self._nodes)}"
        given = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        self._nodes.append(helper.make_node(operator, given, [name], **attributes))
        return name

    def constant(self, array: Any) -> str:
        """Return the name of a constant. Equal arrays are stored once."""
        array = np.asarray(array)
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._names:
            self._names[key] = f"constant{len(self._constants)}"
            self._constants.append(numpy_helper.from_array(array, self._names[key]))
        return self._names[key]

    def model(self, inputs: list[Any], outputs: list[Any]) -> ModelProto:
        """Return the finished model. Each input and output is a name, a type and a shape."""
        ends = [
            [helper.make_tensor_value_info(*spec) for spec in side] for side in (inputs, outputs)
        ]
        graph = helper.make_graph(self._nodes, "lakeml", ends[0], ends[1], self._constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


def layers(graph: Graph, x: str, net: FloatNet) -> str:
    """Add the layers that map scaled inputs to scores, in float32, and return the scores' name."""
    for layer in net.layers:
        if isinstance(layer, FloatDense):
            x = graph("Gemm", x, layer.weights.T.astype(np.float32), layer.bias.astype(np.float32))
            x = x if layer.activation == "none" else graph(layer.activation.title(), x)
        else:
            width = layer.weights.shape[1] - layer.hidden
            x = recurrent(graph, graph("Reshape", x, [-1, layer.steps, width]), layer)
    return x


def _network(graph: Graph, raw: str, net: FloatNetwork) -> str:
    x = raw
    if net.log.any():
        size = graph("Log", graph("Add", graph("Abs", x), 1.0))
        x = graph("Where", net.log, graph("Mul", graph("Sign", x), size), x)
    x = graph("Div", graph("Sub", x, net.offset.astype(float)), net.scale.astype(float))
    x = graph("Cast", x, to=TensorProto.FLOAT)
    scores = operators(graph, x, raw, net) if isinstance(net, FloatGraph) else layers(graph, x, net)
    return graph("Cast", scores, to=TensorProto.DOUBLE)


def _is_in_set(graph: Graph, values: str, at: str, forest: FloatForest) -> str:
    """Add operators that look each value up in its branch's bit set, which may be empty."""
    assert forest.flags is not None and forest.sets is not None
    has_set = forest.flags & abi.BRANCH_CATEGORICAL > 0
    words, first = np.divmod(np.where(has_set, forest.threshold, 0), 2**32)
    bits = np.unpackbits(forest.sets.view(np.uint8), bitorder="little").astype(bool)
    is_whole = graph("Equal", graph("Floor", graph("Abs", values)), values)
    is_listed = graph("And", is_whole, graph("Less", values, graph("Gather", 64 * words, at)))
    bit = graph("Where", is_listed, graph("Add", graph("Gather", 64 * first, at), values), 0.0)
    return graph("And", is_listed, graph("Gather", bits, graph("Cast", bit, to=TensorProto.INT64)))


def _forest(graph: Graph, x: str, forest: FloatForest, depth: int) -> str:
    """Add operators that descend all trees together, level by level. A leaf is its own child."""
    left, tested = (graph.constant(ids.astype(np.int64)) for ids in (forest.left, forest.input))
    flags = np.zeros_like(forest.left) if forest.flags is None else forest.flags
    numeric = np.where(flags & abi.BRANCH_CATEGORICAL, np.inf, forest.threshold)
    threshold, trees = graph.constant(numeric), len(forest.root)
    shape = graph("Concat", graph("Shape", x, end=1), [trees], axis=0)
    at = graph("Expand", forest.root.astype(np.int64), shape)
    for _ in range(depth):
        values = graph("GatherElements", x, graph("Gather", tested, at), axis=1)
        right = graph("Greater", values, graph("Gather", threshold, at))
        if forest.sets is not None:
            right = graph("Or", right, _is_in_set(graph, values, at, forest))
        if (missing_right := flags & abi.BRANCH_MISSING_RIGHT > 0).any():
            is_sent = graph("And", graph("IsNaN", values), graph("Gather", missing_right, at))
            right = graph("Or", right, is_sent)
        at = graph("Add", graph("Gather", left, at), graph("Cast", right, to=TensorProto.INT64))
    leaves = graph("Flatten", graph("Gather", forest.value.astype(float), at))
    routes = np.eye(forest.outputs)[np.arange(trees * forest.value.shape[1]) % forest.outputs]
    scores = graph("Add", graph("MatMul", leaves, routes), forest.base.astype(float))
    is_tie = graph("Less", graph("Abs", scores), 1e-12 * float(np.abs(forest.value).max()))
    return graph("Where", is_tie, 0.0, scores)


def to_onnx(parts: Parts) -> bytes:
    """Return the serialized ONNX model, with the outputs ``decision`` and ``scores``."""
    graph, floating, net = Graph(), parts.floating, parts.integer
    if isinstance(floating, FloatNetwork):
        x = "features"
        x = graph("Where", graph("IsNaN", x), fill_values(net), x) if net.fills else x
        scores = _network(graph, x, floating)
    else:
        scores = _forest(graph, "features", floating, int(vars(net.layers[0])["height"].max()))
    graph("Identity", scores, name="scores")
    kind = TensorProto.DOUBLE if net.head == Head.REGRESSION else TensorProto.INT64
    if net.head == Head.MULTICLASS:
        decision = graph("ArgMax", scores, axis=1, keepdims=0)
    else:
        decision = graph("Gather", scores, 0, axis=1)
        decision = graph("Greater", decision, 0.0) if net.head == Head.BINARY else decision
    graph("Cast", decision, to=kind, name="decision")
    model = graph.model(
        [("features", TensorProto.DOUBLE, ["rows", len(net.features)])],
        [("decision", kind, ["rows"]), ("scores", TensorProto.DOUBLE, ["rows", floating.outputs])],
    )
    helper.set_model_props(model, {"features": json.dumps(net.features)})
    return bytes(model.SerializeToString())
