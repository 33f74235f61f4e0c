"""Recognizes an LSTM or a GRU that is written as an ONNX Loop or Scan, as Keras and JAX do.

The loop's body is run on probes. What reaches its sigmoids and its tanh gives the gates' weights,
and a run of the whole loop shows which gate is which.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from onnx import NodeProto, helper, numpy_helper

from lakeml.errors import LakemlError
from lakeml.kernel import abi
from lakeml.models.arrays import Floats
from lakeml.models.floating import FloatDense, FloatGru, FloatLstm
from lakeml.models.graph.tracer import Tracer, Value
from lakeml.models.onnx_file import OnnxFile, names_read

# A large probe keeps a weight's digits beside its bias, in 32 bits.
_PROBE = 1024.0
_MAX_NODE_RUNS = 500_000
_TOLERANCE = 1e-4


def _refusal() -> LakemlError:
    return LakemlError(
        "cannot quantize a Loop or a Scan, unless it is a plain LSTM or GRU that starts from zeros "
        "and has no mask: use one of those in its place"
    )


class _Loop:
    """A Loop or a Scan node that reads one tensor of the row, and runs on numbers."""

    def __init__(self, file: OnnxFile, node: NodeProto, known: dict[str, Any]) -> None:
        attributes = {x.name: helper.get_attribute_value(x) for x in node.attribute}
        self._file, self._node, self._body = file, node, attributes["body"]
        self._outer = {name: known[name] for name in names_read(node) if name in known}
        self._outer |= {x.name: numpy_helper.to_array(x) for x in self._body.initializer}
        self._functions: dict[Any, Callable[..., list[np.ndarray]]] = {}
        self._runs = 0
        read = [name for name, x in self._outer.items() if isinstance(x, Value)]
        if len(read) != 1 or any(np.any(attributes[key]) for key in attributes if "_axes" in key):
            raise _refusal()
        self._source, self.sequence = read[0], self._outer[read[0]]
        self._is_scan, scanned = node.op_type == "Scan", attributes.get("num_scan_inputs", 0)
        self._carried = node.input[:-scanned] if self._is_scan else node.input[2:]
        self._directions = [
            -1 if any(attributes.get(f"scan_{side}_directions", [])) else 1
            for side in ("input", "output")
        ]
        limit = self._outer[node.input[-1 if self._is_scan else 0]]
        self._limit = limit.shape[0] if self._is_scan else int(limit.item())

    def zero_states(self, size: int) -> list[int]:
        """Return the places of the carried tensors that could be a state of this size."""
        carried = enumerate(self._outer[name] for name in self._carried)
        floats = ((i, x) for i, x in carried if not isinstance(x, Value) and x.dtype.kind == "f")
        return [place for place, x in floats if x.size == size and not x.any()]

    def _compute(self, node: NodeProto, inputs: list[Any]) -> list[np.ndarray]:
        self._runs += 1
        if self._runs > _MAX_NODE_RUNS:
            raise _refusal()
        # Whatever could change the size of a result is part of the key.
        given = (x for x in inputs if x is not None)
        sizes = ((x.shape, (x.dtype.kind != "f" or not x.ndim) and x.tobytes()) for x in given)
        if (key := (*node.output, *sizes)) not in self._functions:
            self._functions[key] = self._file.function(
                node, inputs, also=("MatMul", "Gemm", "ScatterND")
            )
        return self._functions[key](*inputs)

    def steps(
        self, sequence: Floats, states: dict[int, Floats] | None = None, gate: float | None = None
    ) -> Iterator[tuple[list[np.ndarray], dict[str, list[np.ndarray]]]]:
        """Yield each step's results, and the inputs of its "Sigmoid" and "Tanh" nodes.

        ``states`` replace carried tensors at the start, and ``gate`` every sigmoid's result.
        """
        known = self._outer | {self._source: np.float32(sequence).reshape(self.sequence.shape)}
        carried = [known[name] for name in self._carried]
        for place, state in (states or {}).items():
            carried[place] = state.astype(carried[place].dtype).reshape(carried[place].shape)
        scanned = [
            known[name][:: self._directions[0]]
            for name in self._node.input[len(carried) :]
            if self._is_scan
        ]
        for step in range(min(self._limit, abi.MAX_VALUES)):
            given = (
                [*carried, *(x[step] for x in scanned)] if self._is_scan else [step, True, *carried]
            )
            known.update(
                zip((x.name for x in self._body.input), map(np.asarray, given), strict=True)
            )
            seen: dict[str, list[np.ndarray]] = {"Sigmoid": [], "Tanh": []}
            for node in self._body.node:
                inputs = [known[name] if name else None for name in node.input]
                outputs = self._compute(node, inputs)
                if node.op_type in seen:
                    seen[node.op_type].append(np.ravel(known[node.input[0]]).astype(np.float64))
                if node.op_type == "Sigmoid" and gate is not None:
                    outputs = [np.full_like(outputs[0], gate)]
                known.update(zip(node.output, outputs, strict=False))
            results = [known[x.name] for x in self._body.output]
            goes_on = self._is_scan or results.pop(0)
            carried = results[: len(carried)]
            yield results, seen
            if not goes_on:
                return

    def run(self, sequence: Floats) -> tuple[list[np.ndarray], int]:
        """Return the node's outputs, and its number of steps."""
        kept, steps = len(self._carried), []
        results: list[np.ndarray] = []
        for results, _ in self.steps(sequence):
            steps.append(results[kept:])
            self._file.count([sum(x.size for x in steps[-1])])
        stacked = [np.stack(x)[:: self._directions[1]] for x in zip(*steps, strict=True)]
        return [*results[:kept], *stacked], len(steps)


def _candidates(loop: _Loop, steps: int, width: int) -> Iterator[FloatLstm | FloatGru]:
    """Yield the layers that the loop could be, by what reaches its sigmoids and first tanh."""
    zeros = np.zeros(steps * width)
    first = next(loop.steps(zeros, gate=0))[1]
    if not all(first.values()) or (hidden := first["Tanh"][0].size) > abi.MAX_WIDTH // 4:
        return
    for place in loop.zero_states(hidden)[:2]:
        sums = []
        for probe in np.eye(1 + width + hidden)[:, 1:] * _PROBE:
            seen = next(loop.steps(np.tile(probe[:width], steps), {place: probe[width:]}, 1))[1]
            sums.append(np.concatenate([*seen["Sigmoid"], seen["Tanh"][0]]))
        # Each gate's weights, with its bias as a last column.
        columns = np.vstack([(np.array(sums[1:]) - sums[0]) / _PROBE, sums[0]])
        *gates, new = np.split(columns.T, len(sums[0]) // hidden)
        for order in itertools.permutations(gates) if len(gates) in (2, 3) else ():
            if len(order) == 3:
                joined = np.vstack([*order[:2], new, order[2]])
                yield FloatLstm(joined[:, :-1], joined[:, -1], steps, True)
                continue
            # With the reset gate shut, only the inputs' part of the candidate is left.
            direct = np.column_stack([new[:, :width], np.zeros((hidden, hidden)), first["Tanh"][0]])
            for sign, sums_of_new in itertools.product(
                (1, -1), (new, np.vstack([direct, new - direct]))
            ):
                layers = np.vstack([order[0], sign * order[1]]), sums_of_new
                reset_and_keep, candidate = (FloatDense(x[:, :-1], x[:, -1]) for x in layers)
                yield FloatGru(reset_and_keep, candidate, steps, True)


def _part_of(states: Floats, output: np.ndarray) -> slice | None:
    """Return the steps whose states are this output of the loop, if any are."""
    for part in (slice(None), slice(None, None, -1), slice(-1, None)):
        expected = states[part].ravel()
        if expected.size == output.size and np.allclose(expected, output.ravel(), 0, _TOLERANCE):
            return part
    return None


def convert_loop(
    file: OnnxFile, tracer: Tracer, node: NodeProto, known: dict[str, Any]
) -> list[Value]:
    """Return the outputs of a Loop or a Scan that is a recurrent layer. Raise for any other."""
    loop = _Loop(file, node, known)
    elements = tracer.elements(loop.sequence).ravel()
    probe = np.random.default_rng(0).normal(size=elements.size)
    outputs, steps = loop.run(probe)
    if not steps or elements.size % steps or elements.size // steps > abi.MAX_WIDTH:
        raise _refusal()
    for layer, direction in itertools.product(
        _candidates(loop, steps, elements.size // steps), (1, -1)
    ):
        states = layer(probe.reshape(steps, -1)[::direction].reshape(1, -1)).reshape(steps, -1)
        parts = [_part_of(states, output) for output in outputs]
        if not any(parts):
            continue
        x = elements.reshape(steps, -1)[::direction]
        if isinstance(layer, FloatLstm):
            built = tracer.builder.lstm(x, FloatDense(layer.weights, layer.bias))
        else:
            built = tracer.builder.gru(x, layer.gates, layer.candidate)
        return [
            Value.of(built[part].reshape(output.shape))
            if part
            else Value.refused("loop", output.shape, _refusal())
            for part, output in zip(parts, outputs, strict=True)
        ]
    raise _refusal()
