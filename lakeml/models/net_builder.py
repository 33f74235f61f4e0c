"""Builds a float network one operation at a time, merging consecutive linear operations."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from lakeml.errors import LakemlError
from lakeml.models.arrays import Floats, Ints
from lakeml.models.floating import FloatDense, FloatLstm, FloatNet


class NetBuilder:
    """A network under construction. Its output is ``last_layer[picked] * gain + shift``."""

    def __init__(self, inputs: int) -> None:
        self.layers: list[FloatDense | FloatLstm] = []
        self._offset, self._scale = np.zeros(inputs), np.ones(inputs)
        self._log = np.zeros(inputs, bool)
        self._restart(inputs)

    def _restart(self, width: int) -> None:
        self._width = width
        self._picked, self._gain, self._shift = np.arange(width), np.ones(width), np.zeros(width)

    @property
    def size(self) -> int:
        return len(self._picked)

    @property
    def _is_unscaled(self) -> bool:
        return bool((self._gain == 1).all() and not self._shift.any())

    @property
    def _keeps_all_outputs(self) -> bool:
        return np.array_equal(self._picked, np.arange(self._width))

    def pick(self, positions: Ints) -> None:
        """Select and reorder the current outputs."""
        self._picked = self._picked[positions]
        self._gain, self._shift = self._gain[positions], self._shift[positions]

    def affine(self, gain: Floats | float, shift: Floats | float) -> None:
        """Multiply the current outputs by ``gain``, and add ``shift``."""
        self._gain, self._shift = self._gain * gain, self._shift * gain + shift

    def log(self, chosen: NDArray[np.bool_]) -> None:
        """Take the signed logarithm of the chosen inputs. This must be the first operation."""
        if (
            self.layers
            or not self._is_unscaled
            or not self._keeps_all_outputs
            or self._log[chosen].any()
        ):
            raise LakemlError("cannot quantize a logarithm here: take it first, of the raw inputs")
        self._log |= chosen

    def _scale_inputs(self) -> None:
        """Make a pending scaling the input scaling, so that retraining gets unscaled weights."""
        if not self.layers and self._keeps_all_outputs and self._gain.all():
            self._offset, self._scale = -self._shift / self._gain, 1 / self._gain
            self._restart(self._width)

    def _trim_sequence(self) -> None:
        """Make an LSTM output only its last step, if no other step is used."""
        before = self.layers[-1] if self.layers else None
        if isinstance(before, FloatLstm) and self._picked.min() >= self._width - before.hidden:
            self.layers[-1] = replace(before, sequence=False)
            self._picked = self._picked - (self._width - before.hidden)
            self._width = before.hidden

    def linear(self, weights: Floats, bias: Floats) -> None:
        """Add a dense layer, or merge it into the previous one if that has no activation."""
        if weights.shape[1] != self.size:
            raise LakemlError(f"a layer takes {weights.shape[1]} inputs, and gets {self.size}")
        self._scale_inputs()
        self._trim_sequence()
        spread = np.zeros((self._width, len(bias)))
        np.add.at(spread, self._picked, (weights * self._gain).T)
        layer = FloatDense(spread.T, bias + weights @ self._shift)
        before = self.layers[-1] if self.layers else None
        if isinstance(before, FloatDense) and before.activation == "none":
            self.layers.pop()
            layer = FloatDense(layer.weights @ before.weights, layer.sums(before.bias))
        self.layers.append(layer)
        self._restart(len(bias))

    def activate(self, activation: str) -> None:
        """Apply an activation function to the current outputs."""
        before = self.layers[-1] if self.layers else None
        is_open = isinstance(before, FloatDense) and before.activation == "none"
        if not (is_open and self._keeps_all_outputs and self._is_unscaled):
            self.linear(np.eye(self.size), np.zeros(self.size))
        last = self.layers[-1]
        self.layers[-1] = FloatDense(last.weights, last.bias, activation)

    def lstm(self, weights: Floats, bias: Floats, steps: int) -> None:
        """Add an LSTM layer that outputs the state of every time step."""
        self._scale_inputs()
        by_step = (array.reshape(steps, -1) for array in (self._offset, self._scale, self._log))
        is_shared = bool(self.layers) or all((array == array[0]).all() for array in by_step)
        follows_dense = any(isinstance(layer, FloatDense) for layer in self.layers)
        if follows_dense or not (self._keeps_all_outputs and self._is_unscaled and is_shared):
            raise LakemlError(
                "cannot quantize this LSTM: it must read the inputs, a step after another and "
                "each scaled alike, or all the states of the LSTM before it"
            )
        self.layers.append(FloatLstm(weights, bias, steps, sequence=True))
        self._restart(steps * len(bias) // 4)

    def finish(self) -> FloatNet:
        self.activate("none")
        return FloatNet(self._offset, self._scale, self.layers, self._log)
