"""The PyTorch form of a float network."""

import torch
from torch import nn

from lakeml.models.arrays import Floats
from lakeml.models.floating import FloatNet


class Standardize(nn.Module):
    offset: torch.Tensor
    scale: torch.Tensor

    def __init__(self, offset: Floats, scale: Floats) -> None:
        super().__init__()
        # In doubles, because a float cannot tell two nearby timestamps apart.
        self.register_buffer("offset", torch.tensor(offset, dtype=torch.float64))
        self.register_buffer("scale", torch.tensor(scale, dtype=torch.float64))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return ((x - self.offset) / self.scale).float()


def to_torch(net: FloatNet) -> nn.Sequential:
    modules: list[nn.Module] = [Standardize(net.offset, net.scale)]
    for layer in net.layers:
        linear = nn.utils.skip_init(nn.Linear, layer.weights.shape[1], layer.weights.shape[0])
        linear.load_state_dict(
            {"weight": torch.tensor(layer.weights), "bias": torch.tensor(layer.bias)}
        )
        modules += [linear, nn.ReLU()] if layer.activation == "relu" else [linear]
    return nn.Sequential(*modules)
