"""The live runs: RocksDB behind the RPC agent, and the hotset workload under the memory agents."""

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

from lakeml.config.schema import WorkloadConfig
from lakeml.debian import toolsets
from lakeml.errors import LakemlError
from lakeml.kernel.abi import Mode
from lakeml.subsystems.tiering import live as tiering
from lakeml.subsystems.wave import control, workloads
from lakeml.subsystems.wave.memory import SOL_SCANS
from lakeml.subsystems.wave.params import AgentOptions, WaveConfig
from lakeml.subsystems.wave.simulator import GET, RANGE, Outcome
from lakeml.system.files import write_text
from lakeml.target.kernel import Kernel

_KEYS, _THREADS = 20_000, 16
# More RANGEs than in the paper, so that a short run has some; and half of the CPU's time in use.
_RANGE_SHARE, _LOAD, _TRAINING = 0.05, 0.5, 60


@contextmanager
def enclave(kernel: Kernel, subsystem: str, **given: Any) -> Iterator[str]:
    name = f"run-{uuid.uuid4().hex[:8]}"
    control.create(kernel, name, subsystem, **given)
    destroy = control.command("destroy", name=name)
    with kernel.programs.finally_running("sh", "-c", '"$@" || true', "-", *destroy):
        yield name


@contextmanager
def agent(kernel: Kernel, options: AgentOptions) -> Iterator[None]:
    command = control.command("agent", **asdict(options))
    with kernel.programs.in_background(WorkloadConfig.running("agent", command)) as has_ended:
        while not has_ended() and not control.listed(kernel)[options.enclave]["agent"]:
            time.sleep(0.5)
        yield


@dataclass
class RpcRig:
    """The enclave has the last CPU alone, so that requests have to queue."""

    kernel: Kernel
    options: WaveConfig
    folder: Path
    name: str
    store: str
    model: Path | None = None
    usual_ns: tuple[float, float] = (1e6, 1e8)
    gap_ns: float = 0

    def _tags(self, count: int, share: float, rng: np.random.Generator) -> np.ndarray:
        is_range = rng.permutation(count) < round(count * share)
        slo_us = np.ceil(workloads.SLO_FACTOR * np.take(self.usual_ns, is_range) / 1000)
        keys = np.where(is_range, rng.integers(_KEYS // 4, _KEYS, count), 1)
        sizes = 10 + np.where(is_range, np.char.str_len(keys.astype(str)), 0)
        columns = 1000 * slo_us, np.where(is_range, RANGE, GET), sizes, keys
        return np.column_stack(columns).astype(np.int64)

    def _send(self, policy: str, tags: np.ndarray, times: list[Any]) -> np.ndarray:
        lines = [
            f"{slo_ns // 1000} " + (f"RANGE {0:08} {keys}" if op else f"GET {7 * at % _KEYS:08}")
            for at, (slo_ns, op, _, keys) in enumerate(tags.tolist())
        ]
        write_text(plan := self.folder / "plan.json", json.dumps([*zip(times, lines, strict=True)]))
        spec, port = self.options.custom.get(policy, policy), self.options.port
        chosen = AgentOptions(self.name, "fifo" if policy == "kernel" else spec, port=port)
        chosen.model = str(self.model) if policy == "lakeml" else None
        # The enclave holds only the experiment's own threads, and overload is to be measured too.
        mode = Mode.OFF if policy == "kernel" else Mode.ENFORCE
        self.kernel.slots.set_mode(control.SLOT, mode, guard=False)
        with agent(self.kernel, replace(chosen, store=self.store)):
            answers = control.ask(self.kernel, "load", port=port, plan=str(plan.absolute()))
        plan.unlink()
        return np.array(json.loads(answers))

    def learn(self, seed: int) -> None:
        """From requests sent one at a time, which also set the SLOs and the load."""
        tags = self._tags(_TRAINING, 0.3, np.random.default_rng([seed, 0]))
        latency_ns, cpu_ns = self._send("fifo", tags, [None] * len(tags)).T
        get, scan = (float(np.median(latency_ns[tags[:, 1] == op])) for op in (GET, RANGE))
        self.usual_ns, self.gap_ns = (get, scan), (get + _RANGE_SHARE * (scan - get)) / _LOAD
        self.model = (self.folder / "models/live.safetensors").absolute()
        workloads.train(tags * [0, 1, 1, 1], cpu_ns).save(self.model)

    def run(self, policy: str, seed: int) -> Outcome:
        rng = np.random.default_rng([seed, 1])
        tags = self._tags(self.options.live_requests, _RANGE_SHARE, rng)
        times = np.cumsum(rng.exponential(self.gap_ns, len(tags))).astype(int).tolist()
        return Outcome(self._send(policy, tags, times)[:, 0] / 1000, tags[:, 1] == GET, 0, 0, 0)


@contextmanager
def rpc_rig(kernel: Kernel, options: WaveConfig, folder: Path) -> Iterator[RpcRig]:
    if kernel.machine.cpus < 2:
        raise LakemlError("an agent needs a CPU of its own: give the target at least 2")
    toolsets.rocksdb_library()  # A guest cannot fetch it.
    command = partial(control.command, "store", threads=_THREADS, keys=_KEYS)
    given = {"cpus": [kernel.machine.cpus - 1], "link": options.link.live()}
    with (
        kernel.files.scratch() as store,
        enclave(kernel, "threads", **given) as name,
        kernel.programs.in_background(
            WorkloadConfig.running("store", command(folder=store))
        ) as has_ended,
    ):
        while not has_ended() and not kernel.files.exists(f"{store}/wave.sock"):
            time.sleep(0.5)
        yield RpcRig(kernel, options, folder, name, store)


def tier(
    rig: tiering.LiveRig, policy: str, model: Path | None, seconds: float, seed: int
) -> tiering.Outcome:
    if policy == "sol":
        rig = replace(rig, scan_ms=10, scans=SOL_SCANS)
    with enclave(rig.kernel, "memory") as name:
        chosen = AgentOptions(name, policy, str(model.absolute()) if model else None)
        with agent(rig.kernel, chosen):
            return rig.run(None, seconds, seed, enforce=True)
