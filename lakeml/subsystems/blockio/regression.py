"""Our router's model: a small network that tells how long a read would take on a drive."""

import copy
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial

import numpy as np
import pandas as pd
import torch
from torch import nn

from lakeml.config.schema import QuantizeConfig
from lakeml.models.model import Model
from lakeml.models.networks import LogInput, Standardize
from lakeml.models.quantizer import quantize
from lakeml.subsystems.blockio import predictors
from lakeml.ui.progress import step

FEATURES = predictors.FEATURES["lakeml"]
_BATCH = 128


@dataclass(frozen=True)
class _Shape:
    hidden: Sequence[int]
    learning_rate: float


# As many as a classifier chooses among.
_CANDIDATES = [_Shape(hidden, rate) for hidden in ((32,), (64, 32)) for rate in (1e-3, 3e-3)]


def _gamma_loss(log_mean: torch.Tensor, latency: torch.Tensor) -> torch.Tensor:
    """Least at the mean, which the rare stalls drive. A fit to log latency would ignore them."""
    return (log_mean[:, 0] + latency * torch.exp(-log_mean[:, 0])).mean()


def _fit(
    train: pd.DataFrame, validation: pd.DataFrame, shape: _Shape, epochs: int, seed: int
) -> tuple[float, int, nn.Module]:
    """The lowest validation loss, its epoch, and the network as it was then."""
    logs = np.log1p(train[FEATURES].to_numpy(np.float64))
    varies = np.ptp(logs, axis=0) > 0
    spread = np.where(varies, logs.std(axis=0), 1)
    scaler = nn.Sequential(LogInput(), Standardize(logs.mean(axis=0), spread))
    (x, y), (held_x, held_y) = (
        (
            scaler(torch.tensor(part[FEATURES].to_numpy(np.float64))),
            torch.tensor(part.latency_ns.to_numpy(np.float32)),
        )
        for part in (train, validation)
    )
    with torch.random.fork_rng(devices=[]), step(f"Training on {len(x):,} rows, seed {seed}"):
        torch.manual_seed(seed)
        dense = [nn.Linear(*pair) for pair in itertools.pairwise([len(FEATURES), *shape.hidden, 1])]
        # A feature that never varies teaches nothing, so it must not keep a random say.
        dense[0].weight.data[:, ~varies] = x[:, ~varies] = 0
        nn.init.constant_(dense[-1].bias, math.log(y.mean()))
        layers = nn.Sequential(*(part for each in dense for part in (each, nn.ReLU())))[:-1]
        optimizer = torch.optim.Adam(layers.parameters(), shape.learning_rate)
        best = (math.inf, 1, nn.Sequential(scaler, *copy.deepcopy(layers)))
        for epoch in range(1, epochs + 1):
            for batch in torch.randperm(len(x)).split(_BATCH):
                optimizer.zero_grad()
                _gamma_loss(layers(x[batch]), y[batch]).backward()
                optimizer.step()
            if (loss := _gamma_loss(layers(held_x), held_y).item()) < best[0]:
                best = (loss, epoch, nn.Sequential(scaler, *copy.deepcopy(layers)))
    return best


def _refit(
    rows: pd.DataFrame, shape: _Shape, epochs: int, rounding: QuantizeConfig, seed: int
) -> Model:
    _, epoch, module = _fit(rows, rows, shape, epochs, seed)
    model = quantize(
        module,
        rows[FEATURES],
        precision=rounding.precision,
        head="regression",
        aware_epochs=rounding.aware_epochs,
    )
    model.provenance.update(
        task="the logarithm of a read's expected latency in ns",
        training=asdict(shape) | {"rows": len(rows), "seed": seed, "epochs": epoch},
    )
    return model


def tuned(
    train: pd.DataFrame,
    validation: pd.DataFrame,
    max_epochs: int,
    rounding: QuantizeConfig,
    seed: int,
) -> Callable[[int], Model]:
    """What fits the best candidate to all the rows, given a seed. Rows hold ``latency_ns`` too."""
    tried = [(*_fit(train, validation, each, max_epochs, seed)[:2], each) for each in _CANDIDATES]
    _, epochs, shape = min(tried, key=lambda each: each[0])
    return partial(_refit, pd.concat([train, validation]), shape, epochs, rounding)
