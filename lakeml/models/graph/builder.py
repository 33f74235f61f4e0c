"""Builds a float network from operations on tensors, for any front end.

A tensor is an integer array of any shape, whose entries name elements. So NumPy's own slicing,
reshaping and concatenation work on it, and cost the network nothing. An element is a gain times
one value of the graph, plus a shift; those are folded into the weights of the layer that reads it.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lakeml.errors import LakemlError
from lakeml.kernel import abi
from lakeml.models.arrays import Floats, Ints
from lakeml.models.floating import (
    PADDING,
    FloatDense,
    FloatEmbedding,
    FloatGraph,
    FloatGru,
    FloatLayer,
    FloatLstm,
    FloatNet,
    FloatNetwork,
    FloatNorm,
    FloatOperator,
    FloatPool,
)
from lakeml.models.graph.refusals import check_finite
from lakeml.models.graph.simplify import BLOCK, as_chain, output_addresses, simplify

# A value's address is BLOCK times its operator's number, plus its place. The inputs are number 0.
_ELEMENT = np.dtype([("address", np.int64), ("gain", float), ("shift", float), ("is_log", bool)])
# These bound the memory that a conversion takes. They are far beyond what the engine holds.
_MAX_ELEMENTS = 2**24
_MAX_OPERATORS = 16 * abi.MAX_OPERATORS
_MAX_NUMBERS = 4 * abi.MAX_IMAGE
_TOO_LARGE = "the network is far too large for the kernel: make it smaller"


def _fold(layer: FloatDense, gain: Floats, shift: Floats) -> FloatDense:
    """Return a layer that first applies ``gain`` and ``shift`` to its leading inputs."""
    rest = (0, layer.weights.shape[1] - len(gain))
    weights = layer.weights * np.pad(gain, rest, constant_values=1)
    return replace(layer, weights=weights, bias=layer.sums(np.pad(shift, rest)))


class GraphBuilder:
    """A network under construction. ``inputs`` is the tensor of a row's features."""

    def __init__(self, inputs: int) -> None:
        self._elements, self._count, self._numbers = np.zeros(0, _ELEMENT), 0, 0
        self._operators: list[FloatOperator] = []
        # For each block of addresses, the first value of the channel that each value belongs to.
        self._channels = [np.arange(inputs)]
        self._sums: set[int] = set()
        # The first layer to read an input decides its scaling. Until then, its gain is 0.
        self._scaling = np.zeros(inputs, _ELEMENT)
        self._ever_logged = np.zeros(inputs, bool)
        self._starts_with_whole_row: bool | None = None
        self.inputs = self._new(np.arange(inputs))

    def constant(self, values: ArrayLike) -> Ints:
        """Return a tensor of constants."""
        return self._new(PADDING, 0.0, values)

    def affine(self, x: Ints, gain: ArrayLike, shift: ArrayLike) -> Ints:
        """Return ``x * gain + shift``."""
        old, gain = self._elements[x], np.asarray(gain)
        return self._new(
            old["address"], old["gain"] * gain, old["shift"] * gain + shift, old["is_log"]
        )

    def log(self, x: Ints, chosen: NDArray[np.bool_] | bool = True) -> Ints:
        """Return ``x`` with the signed logarithm of the chosen elements, which are raw inputs."""
        old, chosen = self._elements[x], np.broadcast_to(chosen, x.shape)
        if not (self._are_inputs(old[chosen]) and not old[chosen]["shift"].any()):
            raise LakemlError("cannot quantize a logarithm here: take it first, of the raw inputs")
        self._ever_logged[old[chosen]["address"]] = True
        return self._new(old["address"], old["gain"], old["shift"], old["is_log"] | chosen)

    def add(self, x: Ints, y: Ints) -> Ints:
        """Return ``x + y``."""
        x, y = np.broadcast_arrays(x, y)
        both = np.stack([x.ravel(), y.ravel()])
        order = np.arange(x.size)[None]
        for candidate in map(self._arrange, both):
            if len(candidate) > len(order) and self._is_shared(np.hstack([*both[:, candidate]])):
                order = candidate
        identity = self._identity(order.shape[1])
        layer = replace(identity, weights=np.tile(identity.weights, 2))
        sums = self._dense(np.hstack([*both[:, order]]), layer)
        self._sums.add(len(self._operators))
        return self._restore(sums, order, x.shape)

    def linear(self, x: Ints, weights: Floats, bias: Floats) -> Ints:
        """Apply a dense layer, whose weights are [outputs, inputs], along the last axis."""
        if weights.shape[1] != x.shape[-1]:
            raise LakemlError(f"a layer takes {weights.shape[1]} inputs, and gets {x.shape[-1]}")
        outputs = self._dense(x.reshape(-1, x.shape[-1]), FloatDense(weights, bias))
        return outputs.reshape(*x.shape[:-1], len(bias))

    def activate(self, x: Ints, activation: str, slope: float = 0.0) -> Ints:
        """Apply an activation function. ``slope`` is that of a leaky ReLU below 0."""
        order = self._arrange(x.ravel())
        if not self._is_shared(x.ravel()[order]):
            order = order.reshape(1, -1)
        sources, gain, shift = self._read(x.ravel()[order])
        number = int(sources[0, 0]) // BLOCK
        before = self._operators[number - 1] if number > 0 and number not in self._sums else None
        if (
            before
            and isinstance(before.layer, FloatDense)
            and before.layer.activation == "none"
            and np.array_equal(sources, output_addresses(number, before))
        ):
            weights, bias = before.layer.weights * gain[:, None], before.layer.bias * gain + shift
            sources, layer = before.sources, FloatDense(weights, bias)
        else:
            layer = _fold(self._identity(len(gain)), gain, shift)
        outputs = self._operator(replace(layer, activation=activation, slope=slope), sources)
        return self._restore(outputs, order, x.shape)

    def norm(self, x: Ints, epsilon: float) -> Ints:
        """Standardize along the last axis, as LayerNorm does before its weights."""
        windows = x.reshape(-1, x.shape[-1])
        sources, gain, shift = self._read(windows)
        if (gain != 1).any() or shift.any():
            sources = self._read(self.activate(windows, "none"))[0]
        layer = FloatNorm(np.ones(len(gain)), np.zeros(len(gain)), epsilon)
        return self._operator(layer, sources).reshape(x.shape)

    def pool(self, x: Ints, is_max: bool) -> Ints:
        """Return the maximum or the mean along the last axis."""
        windows, width = x.reshape(-1, x.shape[-1]), x.shape[-1]
        if not is_max and (len(windows) == 1 or not self._is_shared(windows.T)):
            return self.linear(x, np.full((1, width), 1 / width), np.zeros(1))[..., 0]
        sources, gain, shift = self._read(windows.T)
        channels = self._channel(sources)
        inputs = channels[(channels >= 0) & (channels < BLOCK)]
        if is_max and ((gain < 0).any() or (self._scaling["gain"][inputs] < 0).any()):
            sources, gain, shift = self._read(self._computed(windows, is_uniform=False).T)
        order = np.argsort(sources.max(axis=0), kind="stable")
        outputs = self._operator(FloatPool(is_max), sources.T[order])
        return self.affine(self._restore(outputs, order, (-1,)), gain, shift).reshape(x.shape[:-1])

    def embed(self, x: Ints, table: Floats, keys: Ints | None = None) -> Ints:
        """Look raw inputs up in a table, and return their rows along a new last axis.

        ``keys`` is the integer of each row, by default its index. If the table has one row more
        than there are keys, that row serves all other values. Otherwise the model abstains on them.
        """
        elements = self._elements[x]
        shifts = elements["shift"]
        if not self._are_inputs(elements) or (shifts != np.round(shifts)).any():
            raise LakemlError(
                "cannot quantize an embedding of a computed index: look up a feature as it is, "
                "or with a constant added"
            )
        keys = np.arange(len(table)) if keys is None else np.asarray(keys, np.int64)
        order = np.argsort(keys)
        table = table[np.append(order, np.arange(len(keys), len(table)))]
        rows = np.zeros((*x.shape, table.shape[1]), np.int64)
        for shift in np.unique(shifts):
            layer = FloatEmbedding(keys[order] - int(shift), table)
            rows[shifts == shift] = self._operator(
                layer, elements["address"][shifts == shift, None]
            )
        return rows

    def lstm(self, x: Ints, gates: FloatDense) -> Ints:
        """Run an LSTM over the rows of ``x``, and return every step's state. See FloatLstm."""
        sources, gain, shift = self._read_steps(x, gates, 4)
        gates = _fold(gates, gain, shift)
        return self._operator(FloatLstm(gates.weights, gates.bias, len(x), True), sources)

    def gru(self, x: Ints, gates: FloatDense, candidate: FloatDense) -> Ints:
        """Run a GRU over the rows of ``x``, and return every step's state. See FloatGru."""
        sources, gain, shift = self._read_steps(x, gates, 2)
        layer = FloatGru(_fold(gates, gain, shift), _fold(candidate, gain, shift), len(x), True)
        return self._operator(layer, sources)

    def finish(self, scores: Ints) -> FloatNetwork:
        """Return the network that computes ``scores``: a plain chain, if it is one."""
        self._dense(scores.reshape(1, -1), self._identity(scores.size))
        gain, shift = self._scaling["gain"], self._scaling["shift"]
        gain = np.where(gain != 0, gain, 1)
        operators = simplify(self._operators, len(gain))
        graph = FloatGraph(-shift / gain, 1 / gain, operators, self._scaling["is_log"].copy())
        if (layers := as_chain(graph)) is None:
            return graph
        log = np.where(self._scaling["gain"] != 0, graph.log, self._ever_logged)
        first = layers[0]
        if self._starts_with_whole_row or not isinstance(first, FloatDense):
            return FloatNet(graph.offset, graph.scale, layers, log)
        return FloatNet(0 * gain, 0 * gain + 1, [_fold(first, gain, shift), *layers[1:]], log)

    def _new(
        self,
        address: ArrayLike,
        gain: ArrayLike = 1.0,
        shift: ArrayLike = 0.0,
        is_log: ArrayLike = False,
    ) -> Ints:
        members = np.broadcast_arrays(address, gain, shift, is_log)
        check_finite(*members)
        start, self._count = self._count, self._count + members[0].size
        if self._count > _MAX_ELEMENTS:
            raise LakemlError(_TOO_LARGE)
        if self._count > len(self._elements):
            self._elements = np.resize(self._elements, 2 * self._count)
        for name, member in zip(_ELEMENT.names or (), members, strict=True):
            self._elements[name][start : self._count] = member.ravel()
        return np.arange(start, self._count).reshape(members[0].shape)

    def _operator(self, layer: FloatLayer, sources: Ints) -> Ints:
        """Add an operator, and return its outputs as [windows, channels]."""
        op = FloatOperator(layer, sources)
        parts = [layer.gates, layer.candidate] if isinstance(layer, FloatGru) else [layer]
        self._numbers += sources.size + sum(
            np.size(x) for part in parts for x in vars(part).values()
        )
        if (
            op.outputs > BLOCK
            or self._numbers > _MAX_NUMBERS
            or len(self._operators) > _MAX_OPERATORS
        ):
            raise LakemlError(_TOO_LARGE)
        self._operators.append(op)
        addresses = output_addresses(len(self._operators), op)
        if isinstance(layer, FloatPool):
            self._channels.append(self._channel(sources.max(axis=1)))
        else:
            self._channels.append(np.tile(addresses[0], len(addresses)))
        return self._new(addresses)

    def _dense(self, x: Ints, layer: FloatDense) -> Ints:
        sources, gain, shift = self._read(x)
        return self._operator(_fold(layer, gain, shift), sources)

    @staticmethod
    def _identity(size: int) -> FloatDense:
        if size > abi.MAX_WIDTH:
            raise LakemlError(
                f"a layer may be {abi.MAX_WIDTH} wide, and this network needs one of {size:,}: "
                "make it smaller, or treat all of its time steps alike"
            )
        return FloatDense(np.eye(size), np.zeros(size))

    @staticmethod
    def _restore(outputs: Ints, order: Ints, shape: tuple[int, ...]) -> Ints:
        """Undo an arrangement of a tensor's elements."""
        return np.asarray(outputs.ravel()[np.argsort(order.ravel())].reshape(shape))

    @staticmethod
    def _are_inputs(elements: np.ndarray) -> bool:
        """Return whether elements are inputs that have at most been shifted."""
        is_input = (elements["address"] >= 0) & (elements["address"] < BLOCK)
        return bool((is_input & (elements["gain"] == 1) & ~elements["is_log"]).all())

    def _channel(self, addresses: Ints) -> Ints:
        channels = addresses.copy()
        for number in np.unique(addresses[addresses != PADDING] // BLOCK):
            here = addresses // BLOCK == number
            channels[here] = self._channels[number][addresses[here] % BLOCK]
        return channels

    def _arrange(self, x: Ints) -> Ints:
        """Return the places of a vector's elements as [windows, channels], or as one window."""
        addresses = self._elements["address"][x]
        channels = self._channel(addresses)
        counts = np.unique(channels, return_counts=True)[1]
        if counts.min() < counts.max():
            return np.argsort(addresses, kind="stable")[None]
        return np.lexsort((addresses, channels)).reshape(len(counts), -1).T

    def _scaled(self, x: Ints) -> np.ndarray:
        """Return the elements in terms of the scaled inputs, and decide the scaling of new ones."""
        elements = self._elements[x]
        is_input = (elements["address"] >= 0) & (elements["address"] < BLOCK)
        inputs = elements[is_input]
        if self._starts_with_whole_row is None:
            is_whole = np.array_equal(elements["address"].ravel(), self._channels[0])
            self._starts_with_whole_row = is_whole and bool(elements["gain"].all())
        new = inputs[self._scaling["gain"][inputs["address"]] == 0]
        self._scaling[new["address"]] = new
        self._scaling["shift"][self._scaling["gain"] == 0] = 0
        scaling = self._scaling[inputs["address"]]
        if (scaling["is_log"] != inputs["is_log"]).any():
            raise LakemlError(
                "cannot quantize a network that reads a feature both with and without a logarithm: "
                "pass that feature twice"
            )
        inputs["gain"] /= np.where(scaling["gain"] != 0, scaling["gain"], 1)
        inputs["shift"] -= inputs["gain"] * scaling["shift"]
        elements[is_input] = inputs
        return np.asarray(elements)

    def _have_same_levels(self, addresses: Ints) -> bool:
        """Return whether the values in each column can be quantized alike."""
        kinds = self._channel(addresses)
        for number in np.unique(kinds[kinds >= BLOCK] // BLOCK):
            layer = self._operators[number - 1].layer
            activation = getattr(layer, "activation", "none")
            # A curve's channels share its knots, and all hidden states are between -1 and 1.
            if activation not in ("none", "relu") or isinstance(layer, FloatLstm | FloatGru):
                kinds[kinds // BLOCK == number] = number * BLOCK
        is_input = (kinds >= 0) & (kinds < BLOCK)
        scalings = np.column_stack([self._scaling[name] for name in ("gain", "shift", "is_log")])
        kinds[is_input] = np.unique(scalings, axis=0, return_inverse=True)[1][kinds[is_input]]
        return bool(((kinds == kinds.max(axis=0)) | (kinds == PADDING)).all())

    def _is_shared(self, x: Ints) -> bool:
        """Return whether the same weights can serve every row of ``x``."""
        elements = self._scaled(x)
        usual = np.take_along_axis(elements, elements["address"].argmax(axis=0)[None], axis=0)
        same_gain = (elements["gain"] == usual["gain"]) | (elements["address"] == PADDING)
        if not (same_gain & (elements["shift"] == usual["shift"])).all():
            return False
        return len(x) == 1 or self._have_same_levels(elements["address"])

    def _computed(self, x: Ints, is_uniform: bool) -> Ints:
        """Return the same tensor from a layer of its own, which has no gains or shifts pending."""
        chosen = is_uniform | (self._elements["address"][x] != PADDING)
        unique, places = np.unique(x[chosen], return_inverse=True)
        x = x.copy()
        # A leaky ReLU of slope 1 is the identity as a curve, whose outputs all have one scale.
        outputs = self.activate(unique, *(("leaky_relu", 1.0) if is_uniform else ("none", 0.0)))
        x[chosen] = outputs[places]
        return x

    def _read(self, x: Ints) -> tuple[Ints, Floats, Floats]:
        """Return the addresses of [windows, width] elements, and each column's gain and shift."""
        for is_uniform in (False, True):
            if not self._is_shared(x):
                x = self._computed(x, is_uniform)
        elements = self._scaled(x)
        usual = elements[elements["address"].argmax(axis=0), np.arange(x.shape[1])]
        return elements["address"].copy(), usual["gain"], usual["shift"]

    def _read_steps(self, x: Ints, gates: FloatDense, count: int) -> tuple[Ints, Floats, Floats]:
        width = gates.weights.shape[1] - len(gates.bias) // count
        if width != x.shape[1]:
            raise LakemlError(f"a layer takes {width} inputs a step, and gets {x.shape[1]}")
        return self._read(x)
