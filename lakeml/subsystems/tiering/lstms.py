"""Many small two-layer LSTMs, one for each page, that are trained and run as one batch."""

import json
from pathlib import Path

import safetensors.torch
import torch
from torch import nn

STEPS = 6
_PASSES = 80
_LEARNING_RATE = 0.02
_CHECK_EVERY = 5
# Pages are trained in groups whose activations take about this many floats.
_FLOATS = 1 << 23


def windows(series: torch.Tensor) -> torch.Tensor:
    """Return the counts of the six preceding epochs, for each page and epoch."""
    return nn.functional.pad(series, (STEPS, -1)).unfold(1, STEPS, 1)


def forward(weights: list[torch.Tensor], inputs: torch.Tensor) -> torch.Tensor:
    """Predict each window's next count, from inputs of the shape (pages, windows, steps)."""
    # With the windows last, each gate is contiguous in memory.
    steps = list(inputs.transpose(1, 2).contiguous().split(1, 1))
    for matrix, bias in (weights[0:2], weights[2:4]):
        hidden = cell = inputs.new_zeros(len(inputs), bias.shape[1] // 4, inputs.shape[1])
        for index, step in enumerate(steps):
            gates = torch.baddbmm(bias, matrix, torch.cat([step, hidden], 1))
            # tanh(x) is 2 sigmoid(2x) - 1, and the weights can learn the inner 2.
            enter, forget, fresh, leave = gates.sigmoid().chunk(4, 1)
            cell = torch.addcmul(forget * cell, enter, 2 * fresh - 1)
            steps[index] = hidden = leave * (2 * (2 * cell).sigmoid() - 1)
    return torch.baddbmm(weights[5], weights[4], hidden)[:, 0]


def _shapes(width: int) -> list[tuple[int, int]]:
    layers = [(4 * width, 1 + width), (4 * width, 1), (4 * width, 2 * width), (4 * width, 1)]
    return [*layers, (1, width), (1, 1)]


class Pages(nn.Module):
    """The LSTMs as a module for the worker. Input row i holds the last counts of page i."""

    def __init__(self, pages: int, width: int) -> None:
        super().__init__()
        self.weights = nn.ParameterList(torch.empty(pages, *shape) for shape in _shapes(width))

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        return forward(list(self.weights), rows[:, None])


def save(weights: list[torch.Tensor], path: Path) -> str:
    """Save the weights, and return the specification from which the worker loads them."""
    sizes = {"pages": len(weights[0]), "width": weights[4].shape[2]}
    tensors = {f"weights.{index}": tensor.contiguous() for index, tensor in enumerate(weights)}
    path.parent.mkdir(parents=True, exist_ok=True)
    safetensors.torch.save_file(tensors, path, {"arguments": json.dumps(sizes)})
    return f"{__name__}:{Pages.__name__}@{path}"


def _train_group(series: torch.Tensor, width: int, held: int, seed: int) -> list[torch.Tensor]:
    generator, bound = torch.Generator().manual_seed(seed), width**-0.5
    best = [
        torch.empty(len(series), *shape)
        .uniform_(-bound, bound, generator=generator)
        .to(series.device)
        for shape in _shapes(width)
    ]
    weights = [tensor.clone().requires_grad_() for tensor in best]
    # Adam scales each weight separately, so summing the losses trains each page as if alone.
    optimizer = torch.optim.Adam(weights, _LEARNING_RATE * min(1, 16 / width) ** 0.5, fused=True)
    inputs, cut = windows(series), series.shape[1] - held
    least = torch.full((len(series),), torch.inf, device=series.device)
    for done in range(1, _PASSES + 1):
        optimizer.zero_grad()
        (forward(weights, inputs[:, :cut]) - series[:, :cut]).square().mean(1).sum().backward()
        optimizer.step()
        if held and done % _CHECK_EVERY == 0:
            with torch.no_grad():
                loss = (forward(weights, inputs[:, cut:]) - series[:, cut:]).square().mean(1)
                for kept, now in zip(best, weights, strict=True):
                    kept[loss < least] = now[loss < least]
                least = least.minimum(loss)
    return best if held else [tensor.detach() for tensor in weights]


def train(series: torch.Tensor, width: int, held: int, seed: int) -> list[torch.Tensor]:
    """Train each page's LSTM, and keep the weights that did best on the last ``held`` epochs."""
    group = max(1, _FLOATS // (width * (series.shape[1] * STEPS * 30 + 60 * width)))
    parts = [_train_group(part, width, held, seed) for part in series.split(group)]
    return [torch.cat(tensors) for tensors in zip(*parts, strict=True)]
