"""Converts an ONNX network to a float one, by following one row through its nodes."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from onnx import NodeProto, helper, numpy_helper

from lakeml.data.text import Hints
from lakeml.errors import LakemlError
from lakeml.kernel.abi import Head
from lakeml.models.arrays import Columns, Floats, as_floats
from lakeml.models.floating import FloatGraph
from lakeml.models.graph import sequences
from lakeml.models.graph.calibrate import check_indices
from lakeml.models.graph.refusals import unsupported
from lakeml.models.graph.sequences import Window
from lakeml.models.graph.tracer import ELEMENTWISE, HEADS, Operand, Traced, Tracer, Value
from lakeml.models.model import Model
from lakeml.models.onnx_file import DOMAINS, IDENTITIES, MOVES, OnnxFile
from lakeml.models.onnx_loops import convert_loop
from lakeml.models.original import Original
from lakeml.models.precision_search import Quantization, check_precision
from lakeml.models.published import read_columns
from lakeml.models.quantizer import choose_head
from lakeml.ui.progress import note

# The number of rows on which the conversion is compared with the file's own outputs.
_CHECKED_ROWS = 200
_RECURRENT_ACTIVATIONS = {"LSTM": [b"sigmoid", b"tanh", b"tanh"], "GRU": [b"sigmoid", b"tanh"]}
# For each of PyTorch's gates, its place in ONNX.
_GATES = {"LSTM": [0, 2, 3, 1], "GRU": [1, 0, 2]}


def _operand(x: Any) -> Operand:
    return x if isinstance(x, Value) else np.asarray(x, np.float64)


def _weights(x: Any) -> Floats:
    if isinstance(x, Value):
        raise LakemlError("cannot quantize a layer whose weights or settings depend on the row")
    return np.asarray(x, np.float64)


class _Operators:
    """The operators that have settings. Each takes ONNX's inputs, and its attributes by name."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer, self._builder, self._elements = tracer, tracer.builder, tracer.elements

    def _affine(self, x: Value, gain: Any, shift: Any) -> Value:
        scaled = self._tracer.apply("mul", "Mul", x, _operand(gain))
        return (
            scaled if shift is None else self._tracer.apply("add", "Add", scaled, _operand(shift))
        )

    def matmul(self, left: Any, right: Any) -> Value:
        return self._tracer.matmul(_operand(left), _operand(right))

    def gemm(
        self, a: Any, b: Any, c: Any = None, *, alpha: float = 1, beta: float = 1, **flags: int
    ) -> Value:
        def side(x: Any, flag: str) -> Any:
            if not flags.get(flag):
                return x
            return self._tracer.move(np.transpose, x) if isinstance(x, Value) else x.T

        if c is not None:
            c = self._affine(c, beta, None) if isinstance(c, Value) else beta * _weights(c)
        return self._affine(self.matmul(side(a, "transA"), side(b, "transB")), alpha, c)

    def sum(self, first: Any, *others: Any) -> Any:
        for other in others:
            first = self._tracer.apply("add", "Sum", _operand(first), _operand(other))
        return first

    def leakyrelu(self, x: Value, *, alpha: float = 0.01) -> Value:
        return self._tracer.apply("leaky_relu", "LeakyRelu", x, slope=alpha)

    def gelu(self, x: Value, *, approximate: bytes = b"none") -> Value:
        return self._tracer.apply("gelu_tanh" if approximate == b"tanh" else "gelu", "Gelu", x)

    def swish(self, x: Value, *, alpha: float = 1) -> Value:
        gated = self._tracer.apply("silu", "Swish", self._affine(x, alpha, None))
        return self._affine(gated, 1 / alpha, None)

    def clip(
        self,
        x: Value,
        low: Any = None,
        high: Any = None,
        *,
        min: float = -np.inf,
        max: float = np.inf,
    ) -> Value:
        limits = min if low is None else low, max if high is None else high
        return self._tracer.apply("clip", "Clip", x, *map(_operand, limits))

    def onehot(self, x: Value, depth: Any, values: Any, *, axis: int = -1) -> Value:
        rows = self._tracer.one_hot(x, int(_weights(depth).item()))
        off, on = _weights(values)
        return self._affine(
            self._tracer.move(lambda x: np.moveaxis(x, -1, axis), rows), on - off, off
        )

    def batchnormalization(
        self,
        x: Value,
        gain: Any,
        shift: Any,
        mean: Any,
        variance: Any,
        *,
        epsilon: float = 1e-5,
        **_: Any,
    ) -> Value:
        statistics = _weights(mean), _weights(variance) + epsilon
        return self._tracer.batch_norm(x, *statistics, _weights(gain), _weights(shift))

    def layernormalization(
        self,
        x: Value,
        gain: Any,
        shift: Any = None,
        *,
        axis: int = -1,
        epsilon: float = 1e-5,
        **_: Any,
    ) -> Value:
        axes = range(axis % len(x.shape), len(x.shape))
        return self._affine(self._tracer.normalize(x, axes, epsilon), gain, shift)

    def _reduce(
        self,
        name: str,
        x: Value,
        given: Any = None,
        *,
        axes: Any = (),
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Value:
        chosen = [int(axis) for axis in (axes if given is None else _weights(given).ravel())]
        if not chosen and noop_with_empty_axes:
            return x
        return self._tracer.reduce(name, x, chosen or range(len(x.shape)), bool(keepdims))

    def reducemean(self, *inputs: Any, **attributes: Any) -> Value:
        return self._reduce("mean", *inputs, **attributes)

    def reducesum(self, *inputs: Any, **attributes: Any) -> Value:
        return self._reduce("sum", *inputs, **attributes)

    def reducemax(self, *inputs: Any, **attributes: Any) -> Value:
        return self._reduce("max", *inputs, **attributes)

    def reducesumsquare(self, x: Value, *inputs: Any, **attributes: Any) -> Value:
        return self.reducesum(
            self._tracer.apply("square", "ReduceSumSquare", x), *inputs, **attributes
        )

    def globalaveragepool(self, x: Value) -> Value:
        return self.reducemean(x, axes=range(2, len(x.shape)))

    def globalmaxpool(self, x: Value) -> Value:
        return self.reducemax(x, axes=range(2, len(x.shape)))

    @staticmethod
    def _window(x: Value, size: Any, attributes: dict[str, Any]) -> Window:
        count, mode = len(size), attributes.get("auto_pad", b"")
        stride, dilation = (attributes.get(key, [1] * count) for key in ("strides", "dilations"))
        pads = attributes.get("pads", [0] * 2 * count)
        if mode.startswith(b"SAME"):
            lengths, reach = np.array(x.shape[2:]), (np.array(size) - 1) * dilation + 1
            total = ((lengths - 1) // stride * stride + reach - lengths).clip(min=0)
            before = total // 2 if mode == b"SAME_UPPER" else total - total // 2
            pads = [*before.tolist(), *(total - before).tolist()]
        return Window(size, stride, dilation, pads[:count], pads[count:])

    def conv(
        self, x: Value, weights: Any, bias: Any = None, *, group: int = 1, **attributes: Any
    ) -> Value:
        arrays = _weights(weights), None if bias is None else _weights(bias)
        window = self._window(x, weights.shape[2:], attributes)
        return Value.of(
            sequences.convolve(self._builder, self._elements(x), *arrays, window, group)
        )

    def maxpool(
        self, x: Value, *, kernel_shape: Any, ceil_mode: int = 0, **attributes: Any
    ) -> Value:
        window = self._window(x, kernel_shape, attributes)
        return Value.of(
            sequences.max_pool(self._builder, self._elements(x), window, bool(ceil_mode))
        )

    def averagepool(self, x: Value, *, kernel_shape: Any, **attributes: Any) -> Value:
        window = self._window(x, kernel_shape, attributes)
        flags = (bool(attributes.get(key)) for key in ("ceil_mode", "count_include_pad"))
        return Value.of(sequences.mean_pool(self._builder, self._elements(x), window, *flags))

    def lstm(self, *inputs: Any, **attributes: Any) -> list[Value]:
        states, final = self._recurrent("LSTM", *inputs, **attributes)
        return [states, final, Value.refused("cell", final.shape, sequences.cell_error())]

    def gru(self, *inputs: Any, **attributes: Any) -> list[Value]:
        return self._recurrent("GRU", *inputs, **attributes)

    def _recurrent(
        self, kind: str, x: Value, on_inputs: Any, on_state: Any, bias: Any = None,
        lengths: Any = None, *initial: Any, **attributes: Any,
    ) -> list[Value]:  # fmt: skip
        functions = [name.lower() for name in attributes.get("activations", [])]
        is_usual = functions in ([], _RECURRENT_ACTIVATIONS[kind] * len(on_inputs))
        if not is_usual or "clip" in attributes or attributes.get("input_forget"):
            raise LakemlError(f"cannot quantize this {kind}: keep its default settings")
        if any(
            isinstance(state, Value) or (state is not None and state.any()) for state in initial
        ):
            raise sequences.initial_state_error()
        is_batch_first = bool(attributes.get("layout"))
        steps = self._elements(x).squeeze(0 if is_batch_first else 1)
        if lengths is not None and (_weights(lengths) != len(steps)).any():
            raise LakemlError(f"cannot quantize a {kind} that skips steps: give it whole sequences")
        runs, finals = [], []
        for index in range(len(on_inputs)):
            biases = [] if bias is None else np.split(_weights(bias[index]), 2)
            weights = [
                np.concatenate(np.array(np.split(array, len(_GATES[kind])))[_GATES[kind]])
                for array in (_weights(on_inputs[index]), _weights(on_state[index]), *biases)
            ]
            is_reversed = index > 0 or attributes.get("direction") == b"reverse"
            resets_after = bool(attributes.get("linear_before_reset"))
            runs.append(sequences.recur(self._builder, steps, weights, is_reversed, resets_after))
            finals.append(runs[-1][0 if is_reversed else -1])
        states, final = np.stack(runs, axis=1), np.stack(finals)
        if is_batch_first:
            return [Value.of(states[None]), Value.of(final[None])]
        return [Value.of(states[:, :, None]), Value.of(final[:, None])]


class _Converter:
    """Runs an ONNX graph, in which each tensor that depends on the row is a Value."""

    def __init__(self, file: OnnxFile, tracer: Tracer) -> None:
        self._file, self._tracer, self._operators = file, tracer, _Operators(tracer)

    def run(self) -> Any:
        graph, start = self._file.graph, 0
        known: dict[str, Any] = {x.name: numpy_helper.to_array(x) for x in graph.initializer}
        for value, shape in zip(self._file.inputs, self._file.input_shapes(), strict=True):
            known[value.name] = Value.of(
                self._tracer.inputs[start:][: math.prod(shape)].reshape(shape)
            )
            start += math.prod(shape)
        for node in graph.node:
            if node.op_type in ("Loop", "Scan"):
                results = convert_loop(self._file, self._tracer, node, known)
            else:
                results = self._node(node, [known[name] if name else None for name in node.input])
            known.update(
                zip(node.output, results if isinstance(results, list) else [results], strict=False)
            )
        return known[self._file.output]

    def _node(self, node: NodeProto, inputs: list[Any]) -> Any:
        kind, name = node.op_type, node.op_type.lower()
        if node.domain not in DOMAINS:
            raise unsupported(kind)
        if kind in ("Shape", "Size", "CastLike") and isinstance(inputs[-1], Value):
            inputs[-1] = np.zeros(inputs[-1].shape, np.float32)
        if not any(isinstance(x, Value) for x in inputs):
            return self._file.function(node, inputs)(*inputs)
        attributes = {x.name: helper.get_attribute_value(x) for x in node.attribute}
        if kind in IDENTITIES:
            return inputs[0]
        if kind == "Gather" and not isinstance(inputs[0], Value) and not attributes.get("axis"):
            return self._tracer.embed(inputs[1], _weights(inputs[0]))
        if kind in MOVES:
            return self._move(node, inputs)
        if not name.startswith("_") and hasattr(_Operators, name):
            return getattr(self._operators, name)(*inputs, **attributes)
        if name in HEADS and name != "sigmoid":
            return self._tracer.head(name, inputs[0])
        if name in ELEMENTWISE:
            return self._tracer.apply(name, kind, *map(_operand, inputs))
        raise unsupported(kind)

    def _move(self, node: NodeProto, inputs: list[Any]) -> list[Value]:
        places = list(range(len(inputs))) if node.op_type == "Concat" else [0]
        if node.op_type == "Pad":
            node, inputs = self._pad_by_inputs(node, inputs)
            places = [0, 2]
        if any(isinstance(x, Value) for place, x in enumerate(inputs) if place not in places):
            raise LakemlError(
                f"cannot quantize {node.op_type} with an index from the row: use Embedding"
            )
        operands = [_operand(inputs[place]) for place in places]

        def with_data(arrays: Any) -> list[Any]:
            data = dict(zip(places, arrays, strict=True))
            return [data.get(place, x) for place, x in enumerate(inputs)]

        run = self._file.function(node, with_data(np.zeros(x.shape) for x in operands))

        def output(index: int) -> Value:
            return self._tracer.move(lambda *arrays: run(*with_data(arrays))[index], *operands)

        return [output(index) for index in range(len(node.output))]

    def _pad_by_inputs(self, node: NodeProto, inputs: list[Any]) -> tuple[NodeProto, list[Any]]:
        """Return a Pad whose fill value is an input, so that it can be moved like the data."""
        if len(inputs) < 2 or (_weights(inputs[1]) < 0).any():
            raise LakemlError("cannot quantize this Pad: export opset 17, and crop with a slice")
        data, pads, fill, *axes = inputs + [None] * (len(inputs) < 3)
        padded = helper.make_node("Pad", ["data", "pads", "fill", *node.input[3:]], node.output)
        padded.attribute.extend(node.attribute)
        return padded, [data, pads, _weights(0 if fill is None else fill).reshape(()), *axes]


@contextmanager
def _errors_of(path: Path) -> Iterator[None]:
    """Turn whatever a damaged file makes ONNX or NumPy raise into one line."""
    try:
        with np.errstate(all="ignore"):
            yield
    except LakemlError as error:
        raise LakemlError(f"{path}: {error}") from error
    except Exception as error:
        reason = " ".join(f"{type(error).__name__}: {error}".split())[:200]
        raise LakemlError(
            f"{path}: it is damaged, or cannot run on one row ({reason}): export it again, with a "
            "batch axis that is dynamic or of size 1"
        ) from error


def _convert(file: OnnxFile, keep_head: bool) -> Traced:
    tracer = Tracer(sum(map(math.prod, file.input_shapes())))
    output = _Converter(file, tracer).run()
    if not isinstance(output, Value):
        raise LakemlError("its output does not depend on its input")
    return tracer.finish(output, keep_head)


def _feature_names(file: OnnxFile, names: list[str] | None) -> list[str]:
    shapes = file.input_shapes()
    count, steps = sum(map(math.prod, shapes)), shapes[0][1] if len(shapes[0]) > 2 else 1
    stored = (
        json.loads(entry.value) for entry in file.model.metadata_props if entry.key == "features"
    )
    names = names or [str(name) for name in next(stored, [])]
    if not names:
        note("The model's features have no names, so they are x0, x1 and so on: see --features")
        return [f"x{index}" for index in range(count)]
    if len(shapes) == 1 and len(names) * steps == count > len(names):
        names = [f"{name}_t{step}" for step in range(steps) for name in names]
    if not len(set(names)) == len(names) == count:
        raise LakemlError(f"give its {count} features distinct names in --features")
    return names


def import_onnx(
    path: Path,
    names: list[str] | None,
    rows: Path | None,
    precision: str,
    head: str | None,
    hints: Hints,
) -> Model:
    """Quantize the network of an ONNX file on the calibration rows of another file."""
    check_precision(precision)
    with _errors_of(path):
        file = OnnxFile(path)
        traced = _convert(file, keep_head=head == "regression")
        features = _feature_names(file, names)
    if not rows:
        raise LakemlError(f"{path}: a network needs calibration rows: give some with --rows FILE")
    chosen, columns = choose_head(head, traced.net.outputs), read_columns(rows, features, hints)
    if isinstance(traced.net, FloatGraph):
        check_indices(traced.net, columns, features)
    sample = as_floats([column[:: len(column) // _CHECKED_ROWS + 1] for column in columns])
    with _errors_of(path):
        run = file.runner()
        if traced.differs_from(sample, run(sample)):
            raise LakemlError(
                "the converted network does not compute what the file does: remove dropout that "
                "stays on, and any step that rounds or that loses the features' digits in 32 bits"
            )

    def decide(part: Columns) -> np.ndarray:
        with _errors_of(path):
            outputs = run(as_floats(part))
        return outputs[:, 0] if chosen == Head.REGRESSION else traced.decisions(outputs)

    original = Original(traced.net, chosen, decide, has_log1p=traced.has_log1p)
    if file.runtime() != "onnxruntime":
        note(
            f"onnxruntime is not installed, so the file itself was run on only {len(sample)} rows, "
            "and its conversion stands in for it on the others"
        )
        original = replace(original, decide=Original.of(traced.net, chosen).decide)
    return Quantization(original, features).run(columns, precision)
