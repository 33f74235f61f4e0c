"""The PyTorch form of a float network."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from lakeml.models.arrays import Floats
from lakeml.models.floating import FloatDense, FloatGraph, FloatLstm, FloatNetwork
from lakeml.models.graph.to_torch import TorchGraph

_ACTIVATIONS = {"relu": nn.ReLU, "sigmoid": nn.Sigmoid, "tanh": nn.Tanh}


class LogInput(nn.Module):
    """A first layer that computes sign(x) * log(1 + |x|) of the given columns, or of all.

    Without it, quantization merges the small values of a feature that spans orders of magnitude.
    """

    def __init__(self, columns: Sequence[int] | None = None) -> None:
        super().__init__()
        self.columns = None if columns is None else [int(column) for column in columns]

    def chosen(self, x: torch.Tensor) -> torch.Tensor:
        mask = torch.zeros(x.shape[-1], dtype=torch.bool, device=x.device)
        mask[slice(None) if self.columns is None else self.columns] = True
        return mask

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.where(self.chosen(x), x.sign() * x.abs().log1p(), x)


class Standardize(nn.Module):
    """A layer that computes (x - offset) / scale."""

    offset: torch.Tensor
    scale: torch.Tensor

    def __init__(self, offset: Floats, scale: Floats) -> None:
        super().__init__()
        # In doubles, because a float cannot tell two nearby timestamps apart.
        self.register_buffer("offset", torch.tensor(offset, dtype=torch.float64))
        self.register_buffer("scale", torch.tensor(scale, dtype=torch.float64))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return ((x - self.offset) / self.scale).float()


class Recurrent(nn.Module):
    """An LSTM over rows in which the time steps are concatenated."""

    def __init__(self, layer: FloatLstm) -> None:
        super().__init__()
        self.steps, self.sequence = layer.steps, layer.sequence
        on_inputs, on_state = np.split(layer.weights, [-layer.hidden], axis=1)
        self.lstm = nn.LSTM(on_inputs.shape[1], layer.hidden, batch_first=True)
        _load(self.lstm, weight_ih_l0=on_inputs, weight_hh_l0=on_state)
        _load(self.lstm, bias_ih_l0=layer.bias, bias_hh_l0=0 * layer.bias)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        states: torch.Tensor = self.lstm(x.reshape(x.size(0), self.steps, -1))[0]
        return states.flatten(1) if self.sequence else states[:, -1]


def _load(module: nn.Module, **arrays: Floats) -> None:
    module.load_state_dict({key: torch.tensor(arrays[key]) for key in arrays}, strict=False)


def _dense(layer: FloatDense) -> list[nn.Module]:
    linear = nn.Linear(layer.weights.shape[1], layer.weights.shape[0])
    _load(linear, weight=layer.weights, bias=layer.bias)
    return [linear] if layer.activation == "none" else [linear, _ACTIVATIONS[layer.activation]()]


def to_torch(net: FloatNetwork) -> nn.Sequential:
    """Convert a network to PyTorch. The first module has no weights, and scales a chain's rows."""
    logs = [LogInput(np.flatnonzero(net.log).tolist())] if net.log.any() else []
    modules: list[nn.Module] = [nn.Sequential(*logs, Standardize(net.offset, net.scale))]
    if isinstance(net, FloatGraph):
        return nn.Sequential(nn.Identity(), TorchGraph(net, modules[0]))
    # Initializing the layers must not advance the user's random number generator.
    with torch.random.fork_rng(devices=[]):
        for layer in net.layers:
            modules += [Recurrent(layer)] if isinstance(layer, FloatLstm) else _dense(layer)
    return nn.Sequential(*modules)
