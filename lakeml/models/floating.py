"""Float models in NumPy. They are the input of quantization, and are stored for retraining."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lakeml.models.arrays import Floats, Ints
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


@dataclass(frozen=True)
class FloatDense:
    """A fully connected layer with its activation."""

    weights: Floats
    bias: Floats
    activation: str = "none"

    def sums(self, x: Floats) -> Floats:
        return x @ self.weights.T + self.bias

    def __call__(self, x: Floats) -> Floats:
        return ACTIVATIONS[self.activation](self.sums(x))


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
    """Merge single-output forests into one whose score is their weighted sum."""
    base, parts, nodes = np.zeros(1), [], 0
    for weight, forest in terms:
        base += weight * forest.base
        moved = (forest.root + nodes, forest.threshold, forest.left + nodes, forest.input)
        parts.append((*moved, weight * forest.value))
        nodes += len(forest.left)
    return FloatForest(base, *map(np.concatenate, zip(*parts, strict=True)))


FloatModel = FloatNet | FloatForest
