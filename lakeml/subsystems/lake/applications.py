"""The applications that are timed on the engine and on the worker, and the worker's start."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from lakeml import lab
from lakeml.bench.workloads import generated
from lakeml.models.model import Model
from lakeml.models.quantizer import quantize
from lakeml.offload import abi, gcm
from lakeml.offload.caller import Caller, run_worker
from lakeml.offload.options import WorkerConfig
from lakeml.offload.timing import TimingJob
from lakeml.plugins.catalog import BENCH_WORKLOADS
from lakeml.subsystems.lake.params import width_of

__all__ = ["knn_application", "prepare_application", "start_worker"]

_NEIGHBOURS, _KNN_FEATURES = 16, 64
_SECTOR_BYTES = 4096
_CALIBRATION_ROWS = 256


@contextmanager
def start_worker(run: lab.Run, kernel: lab.Kernel | None, config: WorkerConfig) -> Iterator[Caller]:
    """Start a worker, record its device in run.json, and yield a connection to it."""
    with run_worker(kernel, config) as caller:
        run.versions["worker"] = caller.device
        yield caller


@dataclass(frozen=True)
class Application:
    """A job to time, and its multiply-adds per item (for a search, without early exits)."""

    job: TimingJob
    multiply_adds: int | None


class _Kleio(nn.Module):
    """An LSTM of Kleio's size: two layers of 256 units over a page's last six access counts."""

    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.out = nn.LSTM(1, 256, 2, batch_first=True), nn.Linear(256, 2)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        scores: torch.Tensor = self.out(self.lstm(x.reshape(-1, 6, 1))[0][:, -1])
        return scores


def _model_and_rows(name: str, rng: np.random.Generator) -> tuple[Model, np.ndarray]:
    """Train a model as `lakeml bench` does. Kleio and the wide networks get random weights."""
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
    rows = rng.integers(0, 10, (_CALIBRATION_ROWS + abi.MAX_BATCH, 31 if width else 6))
    calibration, timed = np.split(rows.astype(float), [_CALIBRATION_ROWS])
    return quantize(network, calibration, precision="int8"), timed


def knn_application(features: int, references: int, queries: int) -> Application:
    """Return a nearest-neighbour search among random counts that form 32 clusters."""
    rng = np.random.default_rng(0)
    centres = rng.gamma(0.5, 200, (32, features))
    rows = rng.poisson(centres[rng.integers(32, size=references + queries)])
    job = TimingJob.for_search(rows[:references], rows[references:], _NEIGHBOURS)
    return Application(job, references * features)


def prepare_application(
    run: lab.Run, caller: Caller, name: str, batch: int, references: int
) -> Application:
    """Build an application for batches up to this size. Save its model, and give it to the worker.

    ``references`` is the number of rows among which ``knn`` searches.
    """
    rng = np.random.default_rng(0)
    if name == "knn":
        return knn_application(_KNN_FEATURES, references, batch)
    if name == "aes-gcm":
        key = rng.bytes(32)
        records = [gcm.pack(key, *map(rng.bytes, (12, 20, _SECTOR_BYTES))) for _ in range(batch)]
        rows = np.frombuffer(b"".join(records), np.uint8).reshape(batch, -1)
        return Application(TimingJob(abi.Job.GCM, rows), None)
    model, rows = _model_and_rows(name, rng)
    model.save(path := run.folder / "models" / f"{name}.safetensors")
    caller.register(name, str(path))
    # With at least 1,024 rows, small batches do not get the same rows in every call.
    job = TimingJob.for_model(name, model, rows[: max(batch, 1024)])
    return Application(job, model.engine.cost)
