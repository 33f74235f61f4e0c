"""A quantized model's parts, and their packing into the image that the engine takes.

kmod/uapi/lakeml_abi.h says what each member means.
"""

import hashlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lakeml.kernel import abi
from lakeml.models.arrays import Ints

# Pairs of a mantissa and an exponent, along the last axis.
Numbers = NDArray[np.int32]

_BRANCH = np.dtype([("threshold", "<i8"), ("left", "<u4"), ("input", "<u2"), ("height", "<u2")])


@dataclass(frozen=True)
class Inputs:
    """Each feature's calibrated range, and its mapping to quantization levels."""

    low: Ints
    high: Ints
    multiplier: Ints
    drop: Ints
    shift: Ints
    decimals: Ints
    log: Ints


@dataclass(frozen=True)
class Dense:
    """A quantized fully connected layer."""

    weights: NDArray[np.int8] | NDArray[np.int16]
    bias: NDArray[np.int32]
    scale: NDArray[np.int32]
    activation: int
    top: int
    knots: NDArray[np.uint16] | None = None

    @property
    def outputs(self) -> int:
        return len(self.bias)

    def describe(self) -> str:
        return str(self.outputs)

    def pack(self) -> bytes:
        outputs, inputs = self.weights.shape
        arrays = padded(np.signedinteger, self.weights) + padded(np.int32, self.bias, self.scale)
        arrays += b"" if self.knots is None else padded(np.uint16, self.knots)
        kind = (abi.LayerKind.DENSE, self.activation, self.weights.itemsize)
        return _layer(kind, inputs, outputs, self.top, arrays)


@dataclass(frozen=True)
class Lstm:
    """A quantized LSTM layer."""

    gates: Dense
    steps: int
    sequence: bool  # Whether it passes on every step's state, or only the last.
    top: int

    @property
    def hidden(self) -> int:
        return len(self.gates.bias) // 4

    @property
    def outputs(self) -> int:
        return self.hidden * (self.steps if self.sequence else 1)

    def describe(self) -> str:
        return f"lstm({self.hidden} x {self.steps})"

    def pack(self) -> bytes:
        inputs = (self.gates.weights.shape[1] - self.hidden) * self.steps
        body = abi.LSTM.pack(self.steps, self.hidden) + self.gates.pack()
        return _layer((abi.LayerKind.LSTM, 0, 0), inputs, self.outputs, self.top, body)


@dataclass(frozen=True)
class Forest:
    """Decision trees with integer thresholds and leaves."""

    inputs: int
    base: Ints
    root: NDArray[np.uint32]
    threshold: Ints
    left: Ints
    input: Ints
    height: Ints
    value: NDArray[np.int32]
    flags: Ints | None = None  # Each branch's BRANCH_CATEGORICAL and BRANCH_MISSING_RIGHT.
    sets: NDArray[np.uint64] | None = None

    @property
    def outputs(self) -> int:
        return len(self.base)

    def describe(self) -> str:
        return f"trees({len(self.root)}, depth {self.height.max()})-{len(self.base)}"

    def pack(self) -> bytes:
        branches = np.empty(len(self.left), _BRANCH)
        for name in _BRANCH.names or ():
            branches[name] = getattr(self, name)
        branches["input"] = self.input if self.flags is None else self.input | self.flags
        sets = np.zeros(0, np.uint64) if self.sets is None else self.sets
        body = abi.FOREST.pack(len(self.root), *self.value.shape, len(sets))
        body += padded(np.int64, self.base) + padded(np.uint32, self.root)
        body += branches.tobytes() + padded(np.int32, self.value) + padded(np.uint64, sets)
        return _layer((abi.LayerKind.FOREST, 0, 0), self.inputs, len(self.base), 0, body)


@dataclass(frozen=True)
class Operator:
    """A quantized layer of a graph, which is applied to each window of earlier values."""

    operation: int  # An OperatorKind.
    sources: NDArray[np.int32]
    channels: int
    input_top: int
    top: int
    layers: list[Dense] = field(default_factory=list)
    # A norm's factors and any knots, or an embedding's keys and levels.
    arrays: list[NDArray[Any]] = field(default_factory=list)
    function: int = 0
    flags: int = 0
    parameter: int = 0

    @property
    def outputs(self) -> int:
        return self.channels * (1 if self.flags & abi.LAST_STEP else len(self.sources))

    def describe(self) -> str:
        kind, (windows, width) = abi.OperatorKind(self.operation), self.sources.shape
        if kind in (abi.OperatorKind.MAX, abi.OperatorKind.MEAN):
            return f"{kind.name.lower()}({windows} of {width})"
        shape = f"{self.channels} x {windows}" if windows > 1 else str(self.channels)
        is_plain = kind == abi.OperatorKind.DENSE and windows == 1
        return shape if is_plain else f"{kind.name.lower()}({shape})"

    def pack(self) -> bytes:
        body = padded(np.int32, self.sources) + b"".join(layer.pack() for layer in self.layers)
        body += padded(np.integer, *self.arrays)
        kind, tops = (self.operation, self.function, self.flags), (self.input_top, self.top)
        shape = (*self.sources.shape, self.channels, abi.OPERATOR.size + len(body))
        return abi.OPERATOR.pack(*kind, *tops, *shape, self.parameter) + body


@dataclass(frozen=True)
class Graph:
    """A quantized network that is no plain chain of layers."""

    inputs: int
    operators: list[Operator]

    @property
    def outputs(self) -> int:
        return self.operators[-1].outputs

    @property
    def values(self) -> int:
        return self.inputs + sum(op.outputs for op in self.operators)

    def describe(self) -> str:
        return f"graph({', '.join(op.describe() for op in self.operators)})"

    def pack(self) -> bytes:
        body = b"".join(op.pack() for op in self.operators)
        return _layer((abi.LayerKind.GRAPH, 0, 0), self.inputs, self.outputs, 0, body)


Layer = Dense | Lstm | Forest | Graph


@dataclass(frozen=True)
class Fallback:
    """A network's weights in software floating point, for rows that its layers cannot handle."""

    origin: Ints
    gain: Numbers
    # Each output's weights, followed by its bias. In a graph: a number to add to each input, and
    # then each operator's numbers.
    layers: list[Numbers]
    tanh_layers: int
    score_gain: Numbers
    margin: int = 0

    def pack(self) -> bytes:
        header = abi.FALLBACK.pack(self.margin, *self.score_gain.tolist(), self.tanh_layers)
        scalings = map(abi.SCALING.pack, self.origin.tolist(), *self.gain.T.tolist())
        return header + b"".join(scalings) + padded(np.int32, *self.layers)


@dataclass(frozen=True)
class Fills:
    """Which inputs take a missing value, and what the model sees in its place."""

    value: Ints  # In a forest, the missing value itself.
    is_taken: NDArray[np.bool_]

    def pack(self) -> bytes:
        fills = map(abi.FILL.pack, self.value.tolist(), self.is_taken.tolist())
        return abi.FILLS.pack(abi.FILLS_MAGIC) + b"".join(fills)


@dataclass(frozen=True)
class IntegerNet:
    """A complete quantized model: a network or a forest."""

    features: list[str]
    inputs: Inputs
    layers: list[Layer]
    head: int
    fallback: Fallback | None = None
    # The id of a model that was saved without its fallback. Any other's is its digest.
    id: str | None = None
    fills: Fills | None = None

    def image(self) -> bytes:
        """Pack the model. The fallback is left out if the image has no room for it."""
        names = [abi.encode_name(name, abi.NAME_LEN, "feature") for name in self.features]
        members = (array.tolist() for array in vars(self.inputs).values())
        body = b"".join(abi.INPUT.pack(*fields) for fields in zip(names, *members, strict=True))
        body += self.fills.pack() if self.fills else b""
        body += b"".join(layer.pack() for layer in self.layers)
        fallback = self.fallback.pack() if self.fallback else b""
        name = self.id or hashlib.sha256(bytes([self.head]) + body + fallback).hexdigest()[:12]
        version = 1
        if fallback and abi.IMAGE.size + len(body) + len(fallback) <= abi.MAX_IMAGE:
            version, body = abi.IMAGE_FORMAT, body + fallback
        shape = (abi.IMAGE.size + len(body), len(names), len(self.layers), self.head)
        return abi.IMAGE.pack(abi.IMAGE_MAGIC, version, *shape, name.encode()) + body


def _layer(kind: tuple[int, int, int], inputs: int, outputs: int, top: int, body: bytes) -> bytes:
    return abi.LAYER.pack(*kind, inputs, outputs, top, abi.LAYER.size + len(body)) + body


def padded(dtype: type, *arrays: NDArray[Any]) -> bytes:
    """Return the arrays' bytes, each padded to a multiple of 8. Raise if a dtype differs."""
    if not all(np.issubdtype(array.dtype, dtype) for array in arrays):
        raise TypeError("a tensor has the wrong type")
    return b"".join(array.tobytes() + bytes(-array.nbytes % 8) for array in arrays)
