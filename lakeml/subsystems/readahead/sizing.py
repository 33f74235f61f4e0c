"""Trains the policy `lakeml`: a network that predicts each readahead size's outcome for a file."""

import numpy as np
import pandas as pd
import torch
from torch import nn

from lakeml import lab
from lakeml.models.model import Model
from lakeml.models.quantizer import quantize
from lakeml.subsystems.readahead.curriculum import HIGHEST_INPUTS, INPUTS, Curriculum
from lakeml.subsystems.readahead.runs import Policy

_HIDDEN = 32
_ROUNDS, _BATCH, _LEARNING_RATE = 3, 512, 0.01
# Each round makes this many passes over its rows.
_EPOCHS = 12
# Sizes whose predicted regrets differ by about this much are taken for equally good.
_TEMPERATURE = 0.05
_SQUARED_ERROR_WEIGHT = 0.3
_HIGHEST = np.array([*HIGHEST_INPUTS.values()], np.float32)


class _Network(nn.Module):
    """Scores each size with minus its regret, so that the kernel's argmax picks the cheapest."""

    def __init__(self, sizes: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.tensor(4 / _HIGHEST), requires_grad=False)
        self.layers = nn.Sequential(
            *(nn.Linear(len(INPUTS), _HIDDEN), nn.ReLU()),
            *(nn.Linear(_HIDDEN, _HIDDEN), nn.ReLU()),
            nn.Linear(_HIDDEN, sizes),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        scores: torch.Tensor = self.layers(x * self.scale - 2)
        return scores


def _fit(network: _Network, rows: pd.DataFrame, regrets: np.ndarray) -> None:
    """Minimise the regret of the network's choice, and the error of its predicted regrets."""
    x, y = torch.tensor(rows[INPUTS].to_numpy(np.float32)), torch.tensor(regrets).float()
    batches = [batch for _ in range(_EPOCHS) for batch in torch.randperm(len(x)).split(_BATCH)]
    optimizer = torch.optim.AdamW(network.layers.parameters(), _LEARNING_RATE, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(batches))
    for batch in batches:
        scores, regret = network(x[batch]), y[batch]
        expected = ((scores / _TEMPERATURE).softmax(1) * regret).sum(1).mean()
        loss = expected + _SQUARED_ERROR_WEIGHT * (scores + regret).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()


def _quantized(network: _Network, rows: pd.DataFrame) -> Model:
    # The bounds cover every value that the module can compute, so the model never abstains.
    bounds = np.array([np.zeros_like(_HIGHEST), _HIGHEST], np.float64)
    sample = rows[INPUTS].iloc[:: len(rows) // 4000 + 1]
    return quantize(network, sample, precision="int16", head="multiclass", bounds=bounds)


def train_sizer(curriculum: Curriculum, seed: int) -> Policy:
    """Train the per-file model in rounds, and return the round with the lowest validation cost.

    A choice changes the features that the next one sees. So each round after the first also learns
    from the windows that the model of the round before has caused.
    """
    rows, costs = curriculum.windows(), dict[Policy, float]()
    with lab.step(f"Training lakeml, seed {seed}"), torch.random.fork_rng([]):
        torch.manual_seed(seed)
        network = _Network(len(curriculum.sizes_kib))
        for _ in range(_ROUNDS):
            if costs:
                rows = pd.concat([rows, curriculum.windows([*costs][-1])])
            _fit(network, rows, curriculum.regrets(rows))
            policy = Policy(None, _quantized(network, rows), "file", curriculum.sizes_kib)
            costs[policy] = curriculum.validation_cost(policy)
    best = min(costs, key=costs.__getitem__)
    assert best.model
    best.model.provenance["validation"] = {"score": -costs[best], "device_cost_ms": costs[best]}
    return best
