"""The network that chooses each read's hedging delay, within a budget of extra reads."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch

from lakeml.models.arrays import Floats
from lakeml.models.floating import FloatDense, FloatNet, signed_log
from lakeml.models.model import Model
from lakeml.models.networks import to_torch
from lakeml.models.quantizer import quantize
from lakeml.subsystems.blockio.hedging import DELAYS, Races
from lakeml.subsystems.blockio.params import WAKE_NS

_BATCH = 512
_LEARNING_RATE = 1e-2
_WEIGHT_DECAY = 0.1
# The weight of the policy's entropy, in median latencies. It falls to 0 during training, and keeps
# the network from settling on one delay before it has tried the others.
_ENTROPY = 0.03
# How quickly the price of an extra read follows the budget.
_PRICE_STEP = 0.05
_CALIBRATION_ROWS = 4096
_HEADROOM = 16
_BISECTIONS = 20


def _is_hedged(latency_ns: Floats) -> np.ndarray:
    """Return, for each read and action, whether the action would send a second read."""
    return np.asarray(latency_ns[:, None] > DELAYS + WAKE_NS * (DELAYS > 0))


@dataclass(frozen=True)
class HedgeNetwork:
    """A float network with a score for each action of ``DELAYS``, and rows to quantize it on."""

    net: FloatNet
    rows: pd.DataFrame

    def quantized(self, precision: str) -> Model:
        # The engine is several times slower on a row that is outside the calibrated ranges.
        bounds = np.outer([0, _HEADROOM], self.rows.max().to_numpy(float) + 1)
        return quantize(to_torch(self.net), self.rows, precision=precision, bounds=bounds)

    def within(self, budget: float, features: pd.DataFrame, latency_ns: Floats) -> "HedgeNetwork":
        """Favour sooner or later delays, so that ``budget`` of these reads is hedged."""
        scores = self.net.scores(features[self.rows.columns].to_numpy(float))
        is_hedged = _is_hedged(latency_ns)
        # By the order of the delays, with never as the last.
        lateness = np.argsort(np.argsort(DELAYS)) / len(DELAYS)
        low, high = -64.0, 64.0
        for _ in range(_BISECTIONS):
            shift = (low + high) / 2
            actions = (scores + shift * lateness).argmax(axis=1)
            is_within = is_hedged[np.arange(len(actions)), actions].mean() <= budget
            low, high = (low, shift) if is_within else (shift, high)
        *hidden, last = self.net.layers
        layers = [*hidden, replace(last, bias=last.bias + high * lateness)]
        return replace(self, net=replace(self.net, layers=layers))


def _dense_layers(module: torch.nn.Sequential) -> list[FloatDense]:
    linears = [layer for layer in module if isinstance(layer, torch.nn.Linear)]
    return [
        FloatDense(
            layer.weight.detach().double().numpy(),
            layer.bias.detach().double().numpy(),
            "none" if layer is linears[-1] else "relu",
        )
        for layer in linears
    ]


def fit_hedge_network(
    races: Races, hidden: Sequence[int], epochs: int, budget: float, seed: int
) -> HedgeNetwork:
    """Train a network for the lowest mean latency of these reads, with ``budget`` of them hedged.

    A race tells what every action would have cost, so the loss is the expected cost under the
    network's softmax. Each extra read adds a price, which rises while the budget is exceeded.
    """
    logs = signed_log(races.features.to_numpy(float))
    offset, scale = logs.mean(axis=0), np.where(np.ptp(logs, axis=0), logs.std(axis=0), 1)
    latency = np.column_stack([races.latency_ns(delay) for delay in DELAYS])
    tables = (
        (logs - offset) / scale,
        latency / np.median(races.first_ns),
        _is_hedged(races.first_ns),
    )
    x, cost, extra = (torch.tensor(table, dtype=torch.float32) for table in tables)

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        linears = [
            torch.nn.Linear(*shape)
            for shape in itertools.pairwise([logs.shape[1], *hidden, len(DELAYS)])
        ]
        batches = [rows for _ in range(epochs) for rows in torch.randperm(len(x)).split(_BATCH)]
    # A feature that never varies cannot be learned from, so it must not keep random weights.
    linears[0].weight.data[:, np.ptp(logs, axis=0) == 0] = 0
    module = torch.nn.Sequential(*[m for layer in linears for m in (layer, torch.nn.ReLU())][:-1])
    optimizer = torch.optim.AdamW(module.parameters(), weight_decay=_WEIGHT_DECAY, fused=True)
    price = 1.0
    for step, rows in enumerate(batches):
        left = 1 - step / len(batches)
        optimizer.param_groups[0]["lr"] = _LEARNING_RATE * left
        log_chances = module(x[rows]).log_softmax(dim=1)
        chances = log_chances.exp()
        losses = cost[rows] + price * extra[rows] + _ENTROPY * left * log_chances
        optimizer.zero_grad()
        (chances * losses).sum(dim=1).mean().backward()
        optimizer.step()
        share = float((chances.detach() * extra[rows]).sum(dim=1).mean())
        price *= math.exp(_PRICE_STEP * (share - budget) / max(share, budget, 1e-9))

    net = FloatNet(offset, scale, [*_dense_layers(module)], np.ones(logs.shape[1], bool))
    return HedgeNetwork(net, races.features[:: max(len(x) // _CALIBRATION_ROWS, 1)])
