"""Replays block requests on a disk of the target, with the program replayer.c."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from lakeml.config.schema import WorkloadConfig
from lakeml.errors import LakemlError
from lakeml.system.files import cache_dir, temporary_folder
from lakeml.target.kernel import Kernel

BLOCK = 4096
# The results of this many requests must fit one reply of the runner.
MAX_REQUESTS = 8_000_000


def _command(kernel: Kernel, path: str, write: bool) -> list[str]:
    program = kernel.files.compile(Path(__file__).with_suffix(".c"))
    return [program, *(["--write"] if write else []), path]


def capacity(kernel: Kernel, path: str, write: bool) -> int:
    """Return a disk's size in bytes. With ``write``, raise if the disk is in use."""
    size = int(kernel.programs.run(*_command(kernel, path, write)))
    if size < 1 << 20:
        raise LakemlError(f"{path}: has {size} bytes, and a disk needs at least 1 MiB")
    return size


def fit_to_disk(requests: pd.DataFrame, capacity: int) -> pd.DataFrame:
    """Round the requests to whole blocks for direct I/O, and wrap their offsets to fit a disk."""
    blocks = (-(-requests.size_bytes // BLOCK)).clip(1, capacity // BLOCK)
    first = requests.offset_bytes // BLOCK % (capacity // BLOCK - blocks + 1)
    return requests.assign(offset_bytes=first * BLOCK, size_bytes=blocks * BLOCK)


@dataclass(frozen=True)
class ReplayJob:
    """A workload that replays block requests, with a method to fetch their timings."""

    kernel: Kernel
    workload: WorkloadConfig
    _results: str
    _order: np.ndarray

    def results(self) -> pd.DataFrame:
        """Return each request's submission delay and latency, in input order, after the replay."""
        raw = np.frombuffer(self.kernel.programs.run("cat", self._results), np.int64).reshape(-1, 2)
        return pd.DataFrame(raw[np.argsort(self._order)], columns=["lateness_ns", "latency_ns"])


@contextmanager
def prepared(
    kernel: Kernel, name: str, requests: pd.DataFrame, path: str, write: bool
) -> Iterator[ReplayJob]:
    """Upload the requests, and yield the job that submits each at its ``submit_ns``."""
    if len(requests) > MAX_REQUESTS:
        raise LakemlError(
            f"{name} has {len(requests):,} requests, and a replay takes {MAX_REQUESTS:,}: "
            "shorten it"
        )
    order = np.argsort(requests.submit_ns.to_numpy(), kind="stable")
    plan = requests[["submit_ns", "offset_bytes", "size_bytes", "is_read"]].to_numpy(np.int64)
    results = f"/run/lakeml-replay-{uuid.uuid4().hex}"
    # The plan goes into the cache folder, which a guest can read.
    with (
        temporary_folder(cache_dir()) as folder,
        kernel.programs.finally_running("rm", "-f", results),
    ):
        plan[order].tofile(folder / "plan")
        argv = [*_command(kernel, path, write), kernel.files.upload(folder / "plan"), results]
        yield ReplayJob(kernel, WorkloadConfig.running(name, argv), results, order)


def lateness_us(results: pd.DataFrame) -> dict[str, float]:
    """Return the mean and the 99th percentile of how late the requests were submitted."""
    late = results.lateness_ns / 1000
    return {"mean_lateness": late.mean(), "p99_lateness": late.quantile(0.99)}
