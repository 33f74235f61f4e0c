"""The live runs: RocksDB behind the RPC agent, and an agent for tiered memory."""

import json
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from lakeml import lab
from lakeml.config.schema import WorkloadConfig
from lakeml.data.datasets import Dataset
from lakeml.debian import toolsets
from lakeml.errors import LakemlError
from lakeml.subsystems.wave import control, workloads
from lakeml.subsystems.wave.params import AgentOptions, WaveConfig
from lakeml.subsystems.wave.simulator import GET, RANGE, Outcome
from lakeml.system.files import write_text

__all__ = ["live_rocksdb", "memory_agent"]

_KEYS, _THREADS = 20_000, 16
# More RANGEs than in the paper, so that a short run has some; and half of the CPU's time in use.
_RANGE_SHARE, _LOAD, _TRAINING = 0.05, 0.5, 60


@contextmanager
def enclave(kernel: lab.Kernel, subsystem: str, **keywords: Any) -> Iterator[str]:
    """Create an enclave for a `with` block, and yield its name."""
    name = f"run-{uuid.uuid4().hex[:8]}"
    control.create(kernel, name, subsystem, **keywords)
    destroy = control.command("destroy", name=name)
    with kernel.programs.finally_running("sh", "-c", '"$@" || true', "-", *destroy):
        yield name


@contextmanager
def agent(kernel: lab.Kernel, options: AgentOptions) -> Iterator[None]:
    """Run an agent in the background. The `with` block starts once the agent is attached."""
    command = control.command("agent", **asdict(options))
    with kernel.programs.in_background(WorkloadConfig.running("agent", command)) as has_ended:
        while not has_ended() and not control.listed(kernel)[options.enclave]["agent"]:
            time.sleep(0.5)
        yield


@contextmanager
def memory_agent(kernel: lab.Kernel, policy: str, model: Path | None = None) -> Iterator[None]:
    """Run a memory agent with the policy "sol" or "lakeml" during a `with` block."""
    with (
        enclave(kernel, "memory") as name,
        agent(kernel, AgentOptions(name, policy, str(model.absolute()) if model else None)),
    ):
        yield


@dataclass
class LiveRocksDb:
    """Sends requests to RocksDB through the RPC agent. It has one CPU, so that requests queue."""

    kernel: lab.Kernel
    options: WaveConfig
    folder: Path
    name: str
    store: str
    # The median latency of a GET and of a RANGE, and the mean time between requests.
    usual_ns: tuple[float, float] = (1e6, 1e8)
    gap_ns: float = 0

    @property
    def source(self) -> str:
        return lab.source_of(self.kernel)

    def _tags(self, count: int, share: float, rng: np.random.Generator) -> np.ndarray:
        is_range = rng.permutation(count) < round(count * share)
        slo_us = np.ceil(workloads.SLO_FACTOR * np.take(self.usual_ns, is_range) / 1000)
        keys = np.where(is_range, rng.integers(_KEYS // 4, _KEYS, count), 1)
        sizes = 10 + np.where(is_range, np.char.str_len(keys.astype(str)), 0)
        columns = 1000 * slo_us, np.where(is_range, RANGE, GET), sizes, keys
        return np.column_stack(columns).astype(np.int64)

    def _send(
        self, policy: str, tags: np.ndarray, times: list[Any], model: Path | None = None
    ) -> np.ndarray:
        """Send requests at these times in ns, and return each one's latency and CPU time."""
        lines = [
            f"{slo_ns // 1000} " + (f"RANGE {0:08} {keys}" if op else f"GET {7 * at % _KEYS:08}")
            for at, (slo_ns, op, _, keys) in enumerate(tags.tolist())
        ]
        write_text(plan := self.folder / "plan.json", json.dumps([*zip(times, lines, strict=True)]))
        spec, port = self.options.custom.get(policy, policy), self.options.port
        chosen = AgentOptions(self.name, "fifo" if policy == "kernel" else spec, port=port)
        chosen.model = str(model.absolute()) if model and policy == "lakeml" else None
        mode = "off" if policy == "kernel" else "enforce"
        with (
            # No guard: the enclave has only the store's threads, and overload is a result too.
            lab.hook_session(self.kernel, control.SLOT, mode=mode, guard=False),
            agent(self.kernel, replace(chosen, store=self.store)),
        ):
            answers = control.ask(self.kernel, "load", port=port, plan=str(plan.absolute()))
        plan.unlink()
        return np.array(json.loads(answers))

    def calibrate(self, seed: int) -> Dataset:
        """Time serial requests to set the SLOs and the load. Return a dataset of CPU times."""
        tags = self._tags(_TRAINING, 0.3, np.random.default_rng([seed, 0]))
        latency_ns, cpu_ns = self._send("fifo", tags, [None] * len(tags)).T
        get, scan = (float(np.median(latency_ns[tags[:, 1] == op])) for op in (GET, RANGE))
        self.usual_ns, self.gap_ns = (get, scan), (get + _RANGE_SHARE * (scan - get)) / _LOAD
        # The SLOs have only now been set, so the model must not learn from the old ones.
        rows = workloads.as_split(tags * [0, 1, 1, 1], cpu_ns.astype(float))
        return Dataset.from_splits("rocksdb", rows, classes=0)

    def run(self, model: Path, policy: str, seed: int) -> Outcome:
        """Send requests at random times. Only the policy lakeml reads the file ``model``."""
        rng = np.random.default_rng([seed, 1])
        tags = self._tags(self.options.live_requests, _RANGE_SHARE, rng)
        times = np.cumsum(rng.exponential(self.gap_ns, len(tags))).astype(int).tolist()
        return Outcome(self._send(policy, tags, times, model)[:, 0] / 1000, tags[:, 1] == GET)


@contextmanager
def live_rocksdb(kernel: lab.Kernel, options: WaveConfig, folder: Path) -> Iterator[LiveRocksDb]:
    """Start RocksDB and an enclave for its threads, and yield a backend for ``lab.compare``."""
    kernel.programs.check_has_lakeml("an agent")
    kernel.modules.load()
    if kernel.machine.cpus < 2:
        raise LakemlError("an agent needs a CPU of its own: give the target at least 2")
    toolsets.rocksdb_library()  # A guest cannot fetch it.
    command = partial(control.command, "store", threads=_THREADS, keys=_KEYS)
    keywords = {"cpus": [kernel.machine.cpus - 1], "link": options.link.live()}
    with (
        kernel.files.scratch() as store,
        enclave(kernel, "threads", **keywords) as name,
        kernel.programs.in_background(
            WorkloadConfig.running("store", command(folder=store))
        ) as has_ended,
    ):
        while not has_ended() and not kernel.files.exists(f"{store}/wave.sock"):
            time.sleep(0.5)
        yield LiveRocksDb(kernel, options, folder, name, store)
