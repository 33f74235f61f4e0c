"""What is timed on both sides: LAKE's applications, and wider networks than its own."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn

from lakeml.bench.workloads import generated
from lakeml.models.model import Model
from lakeml.models.quantizer import quantize
from lakeml.offload import abi, gcm
from lakeml.offload.caller import Caller
from lakeml.offload.contest import Contest
from lakeml.plugins.catalog import BENCH_WORKLOADS
from lakeml.subsystems.lake.params import width_of

NEIGHBOURS = 16
FEATURES = 64
_SECTOR = 4096
_CALIBRATION = 256


@dataclass(frozen=True)
class Application:
    contest: Contest
    # For one item; of a search, if it gave up on no reference.
    multiply_adds: int | None


class _Kleio(nn.Module):
    """Of the paper's size: two layers of 256 over a page's last six counts."""

    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.out = nn.LSTM(1, 256, 2, batch_first=True), nn.Linear(256, 2)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        scores: torch.Tensor = self.out(self.lstm(x.reshape(-1, 6, 1))[0][:, -1])
        return scores


def _model(name: str, rng: np.random.Generator) -> tuple[Model, np.ndarray]:
    """As `lakeml bench` trains it. Those that are there for their size have random weights."""
    if name in BENCH_WORKLOADS:
        workload = generated(name, BENCH_WORKLOADS[name])
        return workload.models["int8"], workload.rows
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        if width := width_of(name):
            hidden = [nn.Linear(inputs, width) for inputs in (31, width, width)]
            layers = [part for layer in hidden for part in (layer, nn.ReLU())]
            network: nn.Module = nn.Sequential(*layers, nn.Linear(width, 2))
        else:
            network = _Kleio()
    rows = rng.integers(0, 10, (_CALIBRATION + abi.MAX_BATCH, 31 if width else 6)).astype(float)
    return quantize(network, rows[:_CALIBRATION], precision="int8"), rows[_CALIBRATION:]


def search(features: int, references: int, queries: int) -> Application:
    """Counts around 32 profiles, as programs' system calls are."""
    rng = np.random.default_rng(0)
    profiles = rng.gamma(0.5, 200, (32, features))
    rows = rng.poisson(profiles[rng.integers(32, size=references + queries)])
    contest = Contest.of_search(rows[:references], rows[references:], NEIGHBOURS)
    return Application(contest, references * features)


def prepared(name: str, caller: Caller, folder: Path, items: int, references: int) -> Application:
    """A model is saved in ``folder``, and the worker gets it."""
    rng = np.random.default_rng(0)
    if name == "knn":
        return search(FEATURES, references, items)
    if name == "aes-gcm":
        key = rng.bytes(32)
        records = [gcm.pack(key, *map(rng.bytes, (12, 20, _SECTOR))) for _ in range(items)]
        rows = np.frombuffer(b"".join(records), np.uint8).reshape(items, -1)
        return Application(Contest(abi.Job.GCM, rows), None)
    model, inputs = _model(name, rng)
    model.save(path := folder / f"{name}.safetensors")
    caller.register(name, str(path))
    # At least so many, that a small batch does not meet the same rows each time.
    return Application(Contest.of_model(name, model, inputs[: max(items, 1024)]), model.engine.cost)
