"""Fits the closed loop's policies to the trace of an unrouted run."""

import copy
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import nn

from lakeml import config
from lakeml.data.datasets import Dataset, Split
from lakeml.data.trace import TraceInfo
from lakeml.errors import LakemlError
from lakeml.models.model import Model
from lakeml.models.networks import LogInput, Standardize
from lakeml.models.quantizer import quantize
from lakeml.models.training import train
from lakeml.progress import note, step
from lakeml.schema import ModelConfig, QuantizeConfig
from lakeml.subsystems.blockio import linnos, schema, tracker
from lakeml.subsystems.blockio.rig import LINNOS, REPLICAS, Policy
from lakeml.subsystems.blockio.scenarios import MIN_ROWS, LoopConfig

SLOW_PERCENTILE = 90
HEDGE_PERCENTILE = 95
_VALIDATION_SHARE = 0.15
_LANE = (
    "{}s_in_flight {}_pages_in_flight oldest_{}_age_ns mean_{}_age_ns since_{}_issue_ns "
    "since_{}_completion_ns last_{}_latency_ns {}_latency_fast_ns {}_latency_medium_ns "
    "{}_latency_slow_ns {}_load_short {}_load_medium {}_load_long"
)
FEATURES = ["size_bytes", *_LANE.replace("{}", "write").split()]
FEATURES += _LANE.replace("{}", "read").split()
# Ours is one network of these widths, trained with LinnOS's optimizer.
_HIDDEN = (64, 32)


def save_models(policy: Policy, folder: Path) -> None:
    for drive, model in enumerate(policy.models):
        if model:
            model.save(folder / f"{policy.name}-drive{drive}.safetensors")


@dataclass(frozen=True)
class _Rows:
    """Features and ``latency_ns``. The validation rows are the later ones."""

    train: pd.DataFrame
    validation: pd.DataFrame


@dataclass(frozen=True)
class Trainer:
    """Every model gets the same rows, the same passes over them, and no search."""

    name: str
    trace: pd.DataFrame
    options: LoopConfig
    quantization: QuantizeConfig
    seed: int

    def policy(self, name: str) -> Policy:
        if name == "hedge":
            return Policy(name, hedge_after_ns=self._hedge_after_ns())
        if name in LINNOS:
            return Policy(name, [rows and self._classifier(name, rows) for rows in self._drives])
        if name == "lakeml":
            known = [rows for rows in self._drives if rows]
            return Policy(name, [self._regression(known)] * REPLICAS)
        return Policy(name)

    def _hedge_after_ns(self) -> list[int]:
        reads = self.trace[self.trace.is_read]
        own = (reads.latency_ns[reads.device == str(drive)] for drive in range(REPLICAS))
        return [
            int(np.percentile(each if len(each) else reads.latency_ns, HEDGE_PERCENTILE))
            for each in own
        ]

    @cached_property
    def _drives(self) -> list[_Rows | None]:
        drives: list[_Rows | None] = []
        for drive in range(REPLICAS):
            own = self.trace[self.trace.device == str(drive)]
            rows = tracker.features(own, [*linnos.FEATURES, *FEATURES])
            if len(rows) < MIN_ROWS:
                note(f"Drive {drive} has {len(rows)} reads to learn from, so it gets no classifier")
                drives.append(None)
                continue
            count = min(len(rows), self.options.rows)
            rows = rows.iloc[np.arange(count) * len(rows) // count]
            rows = rows.assign(latency_ns=own.latency_ns)
            split = int(count * (1 - _VALIDATION_SHARE))
            drives.append(_Rows(rows.iloc[:split], rows.iloc[split:]))
        if not any(drives):
            raise LakemlError(
                f"{self.name}: no drive has {MIN_ROWS} reads to learn from: replay for longer"
            )
        return drives

    def _settings(self, name: str, rows: float) -> ModelConfig:
        """A drive with fewer rows than the cap gets more passes, for as many steps in all."""
        settings = config.load("model", name, ModelConfig)
        passes = round(self.options.epochs * self.options.rows * (1 - _VALIDATION_SHARE) / rows)
        most = max(settings.max_epochs, self.options.epochs)
        return replace(settings, max_epochs=min(passes, most))

    def _classifier(self, name: str, rows: _Rows) -> Model:
        slow = np.percentile(rows.train.latency_ns, SLOW_PERCENTILE)
        earlier, later, none = (
            Split(part[linnos.FEATURES], (part.latency_ns >= slow).to_numpy(np.int64))
            for part in (rows.train, rows.validation, rows.validation[:0])
        )
        info = TraceInfo(schema.KIND, workload=self.name)
        data = Dataset(name, linnos.FEATURES, 2, earlier, later, none, info)
        return train(data, self._settings(name, len(earlier)), self.quantization, self.seed)

    def _regression(self, drives: Sequence[_Rows]) -> Model:
        """One model for every drive, so that its ratings of them can be compared."""
        rows = _Rows(
            pd.concat([each.train for each in drives]),
            pd.concat([each.validation for each in drives]),
        )
        settings = self._settings("linnos", len(rows.train) / len(drives))
        with step(f"Training on {len(rows.train):,} rows, seed {self.seed}"):
            module, epochs, loss = _fit_latency(rows, settings, self.seed)
        model = quantize(
            module,
            rows.train[FEATURES],
            precision=self.quantization.precision,
            head="regression",
            validation=rows.validation[FEATURES],
            aware_epochs=self.quantization.aware_epochs,
        )
        training = {"rows": len(rows.train), "seed": self.seed, "epochs": epochs}
        model.provenance.update(
            task="log of the expected read latency in ns",
            trace={"kind": schema.KIND, "workload": self.name},
            training=training | {"validation_loss": loss},
        )
        return model


def _gamma_loss(log_mean: torch.Tensor, latency: torch.Tensor) -> torch.Tensor:
    """Least at the mean, which the rare stalls drive. A fit to log latency would ignore them."""
    return (log_mean[:, 0] + latency * torch.exp(-log_mean[:, 0])).mean()


def _fit_latency(rows: _Rows, settings: ModelConfig, seed: int) -> tuple[nn.Module, int, float]:
    """The network at its best epoch, that epoch, and its validation loss."""
    logs = np.log1p(rows.train[FEATURES].to_numpy(np.float64))
    spread = np.where(np.ptp(logs, axis=0) > 0, logs.std(axis=0), 1)
    scaler = nn.Sequential(LogInput(), Standardize(logs.mean(axis=0), spread))
    (x, y), (held_x, held_y) = (
        (
            scaler(torch.tensor(part[FEATURES].to_numpy(np.float64))),
            torch.tensor(part.latency_ns.to_numpy(np.float32)),
        )
        for part in (rows.train, rows.validation)
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        layers = nn.Sequential()
        for inputs, outputs in itertools.pairwise([len(FEATURES), *_HIDDEN]):
            layers.extend([nn.Linear(inputs, outputs), nn.ReLU()])
        layers.append(last := nn.Linear(_HIDDEN[-1], 1))
        nn.init.constant_(last.bias, math.log(y.mean()))
        optimizer = torch.optim.Adam(layers.parameters(), settings.learning_rate)
        best_loss, best_epoch, best = math.inf, 0, copy.deepcopy(layers)
        for epoch in range(1, settings.max_epochs + 1):
            for batch in torch.randperm(len(x)).split(settings.batch_size):
                optimizer.zero_grad()
                _gamma_loss(layers(x[batch]), y[batch]).backward()
                optimizer.step()
            if (loss := _gamma_loss(layers(held_x), held_y).item()) < best_loss:
                best_loss, best_epoch, best = loss, epoch, copy.deepcopy(layers)
            if epoch - best_epoch >= settings.patience:
                break
    return nn.Sequential(scaler, *best), best_epoch, best_loss
