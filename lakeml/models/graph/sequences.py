"""The layers that run along time: convolution, pooling, LSTM and GRU."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import block_diag

from lakeml.errors import LakemlError
from lakeml.kernel import abi
from lakeml.models.arrays import Floats, Ints
from lakeml.models.floating import FloatDense
from lakeml.models.graph.builder import GraphBuilder
from lakeml.models.graph.refusals import check_size


@dataclass(frozen=True)
class Window:
    """A window that slides along a tensor's last axes. Its members have an entry for each."""

    size: Sequence[int]
    stride: Sequence[int]
    dilation: Sequence[int]
    before: Sequence[int]  # Padding.
    after: Sequence[int]

    @property
    def reach(self) -> Ints:
        return np.asarray((np.array(self.size) - 1) * self.dilation + 1)

    def slide(self, x: np.ndarray, padding: int) -> np.ndarray:
        """Return a tensor whose last axes are the window's places, and then one of its entries."""
        count = len(self.size)
        if min(*self.size, *self.stride, *self.dilation) < 1 or min(*self.before, *self.after) < 0:
            raise LakemlError("a window has a size or a stride below 1, or negative padding")
        pads = [(0, 0)] * (x.ndim - count) + [*zip(self.before, self.after, strict=True)]
        check_size([size + sum(pad) for size, pad in zip(x.shape, pads, strict=True)])
        padded = np.pad(x, pads, constant_values=padding)
        view = sliding_window_view(padded, tuple(self.reach), tuple(range(-count, 0)))
        steps: list[Any] = [slice(None, None, step) for step in (*self.stride, *self.dilation)]
        view = view[..., *steps]
        return view.reshape(*check_size(view.shape)[:-count], -1)

    def rounded_up(self, shape: Sequence[int]) -> "Window":
        """Return the window with the padding that lets one more of it hang over the end."""
        lengths = np.array(shape[-len(self.size) :]) + self.before
        spare = lengths + self.after - self.reach
        last = -(-spare // np.array(self.stride)) * self.stride
        return replace(
            self, after=(self.after + np.where(last < lengths, last - spare, 0)).tolist()
        )


def convolve(
    builder: GraphBuilder,
    x: Ints,
    weights: Floats,
    bias: Floats | None,
    window: Window,
    groups: int,
) -> Ints:
    """Convolve [batch, channels, time] with weights of [outputs, channels / groups, size]."""
    axis = -weights.ndim + 1
    if weights[0].size * groups > abi.MAX_WIDTH or len(weights) > abi.MAX_WIDTH:
        raise LakemlError(f"a convolution may read and give {abi.MAX_WIDTH} values at a time")
    windows = np.moveaxis(window.slide(x, int(builder.constant(0.0))), axis - 1, -2)
    matrix = block_diag(*np.split(weights.reshape(len(weights), -1), groups))
    bias = np.zeros(len(weights)) if bias is None else bias
    outputs = builder.linear(windows.reshape(*windows.shape[:-2], -1), matrix, bias)
    return np.moveaxis(outputs, -1, axis)


def max_pool(builder: GraphBuilder, x: Ints, window: Window, round_up: bool) -> Ints:
    """Return each window's maximum."""
    windows = (window.rounded_up(x.shape) if round_up else window).slide(x, -1)
    # Padding must not win, so it repeats one of the window's own elements.
    windows = np.where(windows < 0, windows.max(axis=-1, keepdims=True), windows)
    if windows.min() < 0:
        raise LakemlError("a pooling window holds nothing but padding: pad less")
    return builder.pool(windows, is_max=True)


def mean_pool(
    builder: GraphBuilder, x: Ints, window: Window, round_up: bool, counts_padding: bool
) -> Ints:
    """Return each window's mean."""
    whole = window.rounded_up(x.shape) if round_up else window
    windows = whole.slide(x, int(builder.constant(0.0)))
    counted = np.ones(x.shape[-len(window.size) :], np.int64)
    if counts_padding:
        counted = np.pad(counted, [*zip(window.before, window.after, strict=True)], "edge")
        overhang = np.subtract(whole.after, window.after).tolist()
        whole = replace(whole, before=[0] * counted.ndim, after=overhang)
    counts = whole.slide(counted, 0).sum(axis=-1).clip(min=1)
    return builder.affine(builder.pool(windows, is_max=False), windows.shape[-1] / counts, 0.0)


def recur(
    builder: GraphBuilder,
    x: Ints,
    weights: Sequence[Floats],
    is_reversed: bool,
    resets_after: bool = True,
) -> Ints:
    """Run an LSTM or a GRU over [steps, features], and return each step's state.

    ``weights`` are those on the inputs and on the state, and then the two biases if there are any.
    The gates are in PyTorch's order, and their number tells the kind of layer.
    """
    on_inputs, on_state, *biases = weights
    input_bias, state_bias = biases or np.zeros((2, len(on_inputs)))
    joined, bias, hidden = (
        np.hstack([on_inputs, on_state]),
        input_bias + state_bias,
        on_state.shape[1],
    )
    steps = slice(None, None, -1 if is_reversed else 1)
    if len(joined) == 4 * hidden:
        return builder.lstm(x[steps], FloatDense(joined, bias))[steps]
    gates, new = slice(2 * hidden), slice(2 * hidden, None)
    candidate = FloatDense(joined[new], bias[new])
    if resets_after:
        apart = np.append(input_bias[new], state_bias[new])
        candidate = FloatDense(block_diag(on_inputs[new], on_state[new]), apart)
    return builder.gru(x[steps], FloatDense(joined[gates], bias[gates]), candidate)[steps]


def cell_error() -> LakemlError:
    """Return the error for a network that reads an LSTM's cell."""
    return LakemlError("cannot quantize a network that reads an LSTM's cell: use its hidden state")


def initial_state_error() -> LakemlError:
    """Return the error for a recurrent layer that does not start from zeros."""
    return LakemlError(
        "cannot quantize an LSTM or a GRU with an initial state: start it from zeros"
    )
