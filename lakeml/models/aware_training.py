"""Quantization-aware training: fine-tunes a network's integer weights directly."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from lakeml.errors import LakemlError
from lakeml.kernel.abi import Activation, Head
from lakeml.models import reference
from lakeml.models.arrays import Floats, Ints
from lakeml.models.integer import Dense, IntegerNet
from lakeml.models.rounding import CURVE_REACH

_BATCH = 128
# Adam's learning rate, as a share of the largest weight.
_LEARNING_RATE = 2e-4


def _rounded(x: torch.Tensor) -> torch.Tensor:
    """Round with a straight-through estimator, which passes gradients on unchanged."""
    return x + (x.round() - x).detach()


class _Layer(nn.Module):
    """A quantized dense layer whose weights and bias can be trained."""

    def __init__(self, layer: Dense, levels: Ints) -> None:
        super().__init__()
        self.layer = layer
        self.largest = float(np.iinfo(layer.weights.dtype).max)
        # Inputs are centred, so that updating the weights does not shift the output's mean.
        self.centre = torch.tensor(levels.mean(axis=0))
        self.spread = float(np.sqrt(levels.var(axis=0).sum())) + 1
        self.weights = nn.Parameter(torch.tensor(layer.weights / self.largest))
        at_centre = layer.bias + layer.weights @ levels.mean(axis=0)
        self.offset = nn.Parameter(torch.tensor(at_centre / (self.spread * self.largest)))

    def integers(self) -> tuple[torch.Tensor, torch.Tensor]:
        weights = _rounded(self.weights.clamp(-1, 1) * self.largest)
        return weights, _rounded(self.offset * self.spread * self.largest - weights @ self.centre)

    def forward(self, levels: torch.Tensor) -> torch.Tensor:
        sums = nn.functional.linear(levels, *self.integers())
        scale, top = torch.tensor(self.layer.scale), self.layer.top
        if self.layer.activation == Activation.SCORE:
            return sums * scale
        if self.layer.activation == Activation.RELU:
            return _rounded((sums + 0.5) / 2.0**scale - 0.5).clamp(0, top)
        z = sums / 2.0 ** (scale >> 16) * (scale & 0xFFFF) / 16
        return _rounded(top * torch.sigmoid(z * CURVE_REACH / 32768))

    def export(self) -> Dense:
        weights, bias = (tensor.detach().numpy() for tensor in self.integers())
        dtype: Any = self.layer.weights.dtype
        return replace(
            self.layer, weights=weights.round().astype(dtype), bias=bias.round().astype(np.int32)
        )


def _loss(head: int, scores: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    if head == Head.REGRESSION:
        return nn.functional.mse_loss(scores, targets)
    if head == Head.BINARY:
        return nn.functional.binary_cross_entropy_with_logits(scores, targets)
    return nn.functional.cross_entropy(scores, targets)


def _targets(head: int, scores: Floats, labels: np.ndarray | None) -> torch.Tensor:
    """Return the labels, or without labels the float network's outputs as soft targets."""
    floats = torch.tensor(scores)
    if labels is None:
        if head == Head.REGRESSION:
            return floats
        return floats.softmax(1) if head == Head.MULTICLASS else floats.sigmoid()
    if head != Head.REGRESSION and not np.isin(labels, range(max(2, scores.shape[1]))).all():
        raise LakemlError("labels must be the indices of the network's classes")
    if head == Head.MULTICLASS:
        return torch.tensor(labels.astype(np.int64))
    return torch.tensor(labels.astype(np.float64))[:, None]


def fine_tune(
    net: IntegerNet, unit: float, rows: Ints, scores: Floats, labels: np.ndarray | None, epochs: int
) -> IntegerNet:
    """Fine-tune the network, and return its best epoch, which may be the unchanged network."""
    levels = reference.input_levels(net.inputs, rows)
    x, y = torch.tensor(levels, dtype=torch.float64), _targets(net.head, scores, labels)
    layers = []
    for layer in net.layers:
        if not isinstance(layer, Dense):
            raise LakemlError(
                "quantization-aware training takes only plain chains of dense layers: turn it off"
            )
        layers.append(_Layer(layer, levels))
        levels = reference.dense(layer, levels)
    module = nn.Sequential(*layers)
    optimizer = torch.optim.Adam(module.parameters(), _LEARNING_RATE, eps=1e-30)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    shuffler = torch.Generator().manual_seed(0)

    def state() -> tuple[float, list[_Layer]]:
        with torch.no_grad():
            return float(_loss(net.head, module(x) * unit, y)), copy.deepcopy(layers)

    best = state()
    for _ in range(epochs):
        for batch in torch.randperm(len(x), generator=shuffler).split(_BATCH):
            optimizer.zero_grad()
            with torch.enable_grad():
                _loss(net.head, module(x[batch]) * unit, y[batch]).backward()
            optimizer.step()
        schedule.step()
        best = min(best, state(), key=lambda candidate: candidate[0])
    return replace(net, layers=[layer.export() for layer in best[1]])
