"""Float models in NumPy. They are the input of quantization, and are stored for retraining."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from lakeml.models.arrays import Floats, Ints, batch_rows
from lakeml.models.reference import walk_trees


def sigmoid(x: Floats) -> Floats:
    return np.asarray((1 + np.tanh(x / 2)) / 2)


def signed_log(x: Floats) -> Floats:
    return np.asarray(np.sign(x) * np.log1p(np.abs(x)))


ACTIVATIONS: dict[str, Callable[[Floats], Floats]] = {
    "none": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": sigmoid,
    "tanh": np.tanh,
}


def _gelu(x: Floats) -> Floats:
    from scipy.special import ndtr

    return np.asarray(x * ndtr(x))


# Only a graph can hold these, and "leaky_relu".
GATED_ACTIVATIONS: dict[str, Callable[[Floats], Floats]] = {
    "gelu": _gelu,
    "gelu_tanh": lambda x: x * sigmoid(np.sqrt(8 / np.pi) * (x + 0.044715 * x * x * x)),
    "silu": lambda x: x * sigmoid(x),
}


def activate(x: Floats, activation: str, slope: float = 0.0) -> Floats:
    """Apply an activation function. ``slope`` is that of a leaky ReLU below 0."""
    if activation == "leaky_relu":
        return np.where(x < 0, slope * x, x)
    return (ACTIVATIONS | GATED_ACTIVATIONS)[activation](x)


@dataclass(frozen=True)
class FloatDense:
    """A fully connected layer with its activation."""

    weights: Floats
    bias: Floats
    activation: str = "none"
    slope: float = 0.0

    def sums(self, x: Floats) -> Floats:
        return x @ self.weights.T + self.bias

    def __call__(self, x: Floats) -> Floats:
        return activate(self.sums(x), self.activation, self.slope)


@dataclass(frozen=True)
class FloatLstm:
    """An LSTM layer. Its weights map [inputs, hidden state] to PyTorch's gates i, f, g and o."""

    weights: Floats
    bias: Floats
    steps: int
    sequence: bool

    @property
    def hidden(self) -> int:
        return len(self.bias) // 4

    def states(self, x: Floats) -> list[Floats]:
        """Return the hidden state before the first time step, and after each step."""
        cell = np.zeros((len(x), self.hidden))
        states = [cell]
        for part in np.split(x, self.steps, axis=1):
            i, f, g, o = np.split(np.hstack([part, states[-1]]) @ self.weights.T + self.bias, 4, 1)
            cell = sigmoid(f) * cell + sigmoid(i) * np.tanh(g)
            states.append(sigmoid(o) * np.tanh(cell))
        return states

    def __call__(self, x: Floats) -> Floats:
        states = self.states(x)
        return np.hstack(states[1:]) if self.sequence else states[-1]


@dataclass(frozen=True)
class FloatNet:
    """A network whose layers get (x - offset) / scale, after the logarithm of ``log`` inputs."""

    offset: Floats
    scale: Floats
    layers: list[FloatDense | FloatLstm]
    log: NDArray[np.bool_]

    @classmethod
    def plain(cls, layers: list[FloatDense]) -> "FloatNet":
        """Make a network without input scaling."""
        inputs = layers[0].weights.shape[1]
        return cls(np.zeros(inputs), np.ones(inputs), [*layers], np.zeros(inputs, bool))

    @property
    def outputs(self) -> int:
        return len(self.layers[-1].bias)

    @property
    def steps(self) -> int:
        """The number of time steps in a row: 1, unless the first layer is an LSTM."""
        return first.steps if isinstance(first := self.layers[0], FloatLstm) else 1

    def scaled(self, x: Floats) -> Floats:
        x = np.where(self.log, signed_log(x), x) if self.log.any() else x
        return (x - self.offset) / self.scale

    def scores(self, x: Floats) -> Floats:
        x = self.scaled(x)
        for layer in self.layers:
            x = layer(x)
        return x


@dataclass(frozen=True)
class FloatGru:
    """A GRU layer. Its two dense layers read [inputs, hidden state].

    If ``candidate`` has two outputs for each unit, the reset gate multiplies the second half of
    them, as in PyTorch. Otherwise it multiplies the state that ``candidate`` reads.
    """

    gates: FloatDense  # The reset gates, and then the update gates.
    candidate: FloatDense
    steps: int
    sequence: bool

    @property
    def hidden(self) -> int:
        return len(self.gates.bias) // 2

    @property
    def resets_after(self) -> bool:
        return len(self.candidate.bias) > self.hidden

    def states(self, x: Floats) -> list[Floats]:
        """Return the hidden state before the first time step, and after each step."""
        states = [np.zeros((len(x), self.hidden))]
        for part in np.split(x, self.steps, axis=1):
            joined = np.hstack([part, states[-1]])
            reset, keep = np.split(sigmoid(self.gates.sums(joined)), 2, axis=1)
            if self.resets_after:
                direct, gated = np.split(self.candidate.sums(joined), 2, axis=1)
                sums = direct + reset * gated
            else:
                sums = self.candidate.sums(np.hstack([part, reset * states[-1]]))
            states.append((1 - keep) * np.tanh(sums) + keep * states[-1])
        return states

    def __call__(self, x: Floats) -> Floats:
        states = self.states(x)
        return np.hstack(states[1:]) if self.sequence else states[-1]


@dataclass(frozen=True)
class FloatNorm:
    """Layer normalization along the last axis, with its activation."""

    weights: Floats
    bias: Floats
    epsilon: float
    activation: str = "none"
    slope: float = 0.0

    def sums(self, x: Floats) -> Floats:
        spread = np.sqrt(x.var(axis=-1, keepdims=True) + self.epsilon)
        return np.asarray((x - x.mean(axis=-1, keepdims=True)) / spread * self.weights + self.bias)

    def __call__(self, x: Floats) -> Floats:
        return activate(self.sums(x), self.activation, self.slope)


@dataclass(frozen=True)
class FloatPool:
    """The maximum or the mean along the last axis."""

    is_max: bool

    def __call__(self, x: Floats) -> Floats:
        return np.asarray(x.max(axis=-1) if self.is_max else x.mean(axis=-1))


@dataclass(frozen=True)
class FloatEmbedding:
    """A table with a row for each of the ascending ``keys``, and maybe one for all other values."""

    keys: Ints
    table: Floats

    @property
    def has_other_row(self) -> bool:
        return len(self.table) > len(self.keys)

    def rows(self, x: np.ndarray) -> Ints:
        """Return each value's row. For a value that is no key, that is the number of keys."""
        found = np.searchsorted(self.keys, x).clip(max=len(self.keys) - 1)
        return np.where(self.keys[found] == x, found, len(self.keys))

    def __call__(self, x: Floats) -> Floats:
        """Look the values up. One that has no row gives NaN."""
        rows = self.rows(x)
        found = self.table[rows.clip(max=len(self.table) - 1)]
        return np.where(rows[..., None] < len(self.table), found, np.nan)


FloatLayer = FloatDense | FloatLstm | FloatGru | FloatNorm | FloatPool | FloatEmbedding
# The source of a window's value that is padding, and so 0.
PADDING = -1


@dataclass(frozen=True)
class FloatOperator:
    """A layer of a graph, which is applied to each window of earlier values."""

    layer: FloatLayer
    # The values' numbers, a row for each window. A recurrent layer's windows are its steps.
    sources: Ints

    @property
    def channels(self) -> int:
        """The number of outputs for each window."""
        if isinstance(self.layer, FloatDense | FloatNorm):
            return len(self.layer.bias)
        if isinstance(self.layer, FloatLstm | FloatGru):
            return self.layer.hidden
        return 1 if isinstance(self.layer, FloatPool) else int(self.layer.table.shape[1])

    @property
    def outputs(self) -> int:
        is_last_step = isinstance(self.layer, FloatLstm | FloatGru) and not self.layer.sequence
        return self.channels * (1 if is_last_step else len(self.sources))

    def windows(self, values: Floats) -> Floats:
        """Return what the layer reads of each row's values, as [rows, windows, width]."""
        return np.where(self.sources == PADDING, 0, values[:, self.sources])

    def __call__(self, values: Floats, raw: Floats) -> Floats:
        """Return each row's outputs. An embedding reads the ``raw`` rows, which are not scaled."""
        x = self.windows(raw if isinstance(self.layer, FloatEmbedding) else values)
        if isinstance(self.layer, FloatLstm | FloatGru):
            return self.layer(x.reshape(len(x), self.sources.size))
        return self.layer(x.reshape(-1, x.shape[-1])).reshape(len(x), self.outputs)


@dataclass(frozen=True)
class FloatGraph:
    """A network that is no plain chain of layers.

    A row's values are numbered: its inputs, scaled as in a FloatNet, and then the outputs of each
    operator. The last operator is a dense layer that gives the scores.
    """

    offset: Floats
    scale: Floats
    operators: list[FloatOperator]
    log: NDArray[np.bool_]

    @property
    def outputs(self) -> int:
        return self.operators[-1].outputs

    @property
    def starts(self) -> list[int]:
        """The number of each operator's first output, and then the count of all values."""
        return list(accumulate((op.outputs for op in self.operators), initial=len(self.offset)))

    @property
    def rows_at_once(self) -> int:
        """The number of rows whose values and windows fit comfortably in memory."""
        return batch_rows(self.starts[-1], *(op.sources.size for op in self.operators))

    def scaled(self, x: Floats) -> Floats:
        return FloatNet(self.offset, self.scale, [], self.log).scaled(x)

    def values(self, x: Floats) -> Floats:
        """Return all of each row's values."""
        starts = self.starts
        values = np.zeros((len(x), starts[-1]))
        values[:, : starts[0]] = self.scaled(x)
        for op, start in zip(self.operators, starts, strict=False):
            values[:, start : start + op.outputs] = op(values, x)
        return values

    def scores(self, x: Floats) -> Floats:
        """Return the scores. They are NaN in a row for which an embedding has no entry."""
        parts = np.array_split(x, len(x) // self.rows_at_once + 1)
        return np.vstack([self.values(part)[:, -self.outputs :].copy() for part in parts])

    def embeddings(self) -> Iterator[tuple[int, FloatEmbedding]]:
        """Yield each input that is looked up in a table, with that table."""
        for op in self.operators:
            if isinstance(op.layer, FloatEmbedding):
                yield from ((index, op.layer) for index in op.sources.ravel().tolist())


@dataclass(frozen=True)
class FloatForest:
    """Decision trees in the node layout of the integer Forest. A leaf's threshold is infinite."""

    base: Floats
    root: Ints
    threshold: Floats
    left: Ints
    input: Ints
    value: Floats
    flags: Ints | None = None
    sets: NDArray[np.uint64] | None = None

    @property
    def outputs(self) -> int:
        return len(self.base)

    def scores(self, x: Floats) -> Floats:
        """Return the sum of the trees' leaves. A tied vote gives exactly 0, despite rounding."""
        scores = walk_trees(self, x)
        return np.where(np.abs(scores) < 1e-12 * np.abs(self.value).max(), 0, scores)


def add_forests(terms: Sequence[tuple[float, FloatForest]]) -> FloatForest:
    """Merge single-output forests without flags into one whose score is their weighted sum."""
    base, parts, nodes = np.zeros(1), [], 0
    for weight, forest in terms:
        base += weight * forest.base
        moved = (forest.root + nodes, forest.threshold, forest.left + nodes, forest.input)
        parts.append((*moved, weight * forest.value))
        nodes += len(forest.left)
    return FloatForest(base, *map(np.concatenate, zip(*parts, strict=True)))


FloatNetwork = FloatNet | FloatGraph
FloatModel = FloatNetwork | FloatForest
