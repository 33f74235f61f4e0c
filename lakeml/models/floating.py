"""A float network in NumPy: what is quantized, stored for retraining, and compared with."""

from dataclasses import dataclass

import numpy as np

from lakeml.models.arrays import Floats


@dataclass(frozen=True)
class FloatDense:
    weights: Floats
    bias: Floats
    activation: str = "none"

    def sums(self, x: Floats) -> Floats:
        return x @ self.weights.T + self.bias

    def __call__(self, x: Floats) -> Floats:
        return np.maximum(self.sums(x), 0) if self.activation == "relu" else self.sums(x)


@dataclass(frozen=True)
class FloatNet:
    """The layers see (x - offset) / scale."""

    offset: Floats
    scale: Floats
    layers: list[FloatDense]

    def scaled(self, x: Floats) -> Floats:
        return (x - self.offset) / self.scale

    def scores(self, x: Floats) -> Floats:
        x = self.scaled(x)
        for layer in self.layers:
            x = layer(x)
        return x
