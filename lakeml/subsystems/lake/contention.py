"""Runs a stream of calls beside a competitor for the worker's device: LAKE's figures 1 and 13."""

import io
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from lakeml import LakemlError, lab
from lakeml.config.schema import WorkloadConfig
from lakeml.offload.caller import Caller
from lakeml.offload.options import ServiceSettings, WorkerConfig
from lakeml.offload.timing import Round, TimingJob
from lakeml.runner import process
from lakeml.subsystems.lake import competitor
from lakeml.subsystems.lake.params import ContentionConfig
from lakeml.system.files import temporary_folder

__all__ = ["start_competitor"]

_LAP_NS = 1e6
_START_TIMEOUT_S = 300


def _tasks_per_second(tasks: pd.DataFrame) -> float:
    return len(tasks) / float((tasks.ended - tasks.began).sum()) * 1e9


@dataclass(frozen=True)
class Stream:
    """One policy's call timings (``laps``), and the competitor's ``tasks`` during those calls."""

    laps: pd.DataFrame
    tasks: pd.DataFrame
    phase_ns: int
    solo_rate: float  # The competitor's tasks per second when it runs alone.

    def metrics(self) -> Iterator[lab.Metric]:
        """Yield the competitor's share of its solo throughput, and each cycle's metrics."""
        laps, spans = self.laps, self.tasks.groupby("phase").agg({"began": "min", "ended": "max"})
        yield lab.Metric(
            "competitor_share", _tasks_per_second(self.tasks) / self.solo_rate, "ratio"
        )
        for phase, began, ended in spans.reset_index().to_numpy():
            # On a GPU the policy sees the competitor's context before its first task begins.
            before = laps[laps.start_ns < phase * self.phase_ns]
            busy = laps[laps.start_ns.between(began, ended)]
            free = laps[laps.start_ns.between(ended, ended + self.phase_ns)]
            for name, part in {"busy": busy, "free": free}.items():
                if len(part):
                    share = np.average(part.on_worker / part.calls, weights=part.ns)
                    yield lab.Metric(f"worker_share_{name}", share, "fraction")
                    rate = part.calls.sum() / part.ns.sum() * 1e9
                    yield lab.Metric(f"calls_per_s_{name}", rate, "1/s")
            left, back = busy.start_ns[busy.on_worker == 0], free.start_ns[free.on_worker > 0]
            if before.on_worker.iloc[-1] and len(left):
                yield lab.Metric("leave_ms", max(left.min() - began, 0) / 1e6, "ms")
                if len(back):
                    yield lab.Metric("return_ms", (back.min() - ended) / 1e6, "ms")


class SharedDevice:
    """The backend: a worker whose device a competitor uses in every other phase."""

    def __init__(
        self, caller: Caller, options: ContentionConfig, read_log: Callable[[], bytes]
    ) -> None:
        self.source = caller.source
        self._caller, self._options, self._read_log = caller, options, read_log
        self._solo_rates: dict[int, float] = {}

    def _tasks(self) -> pd.DataFrame:
        text = self._read_log()
        whole_lines = io.BytesIO(text[: text.rfind(b"\n") + 1])
        tasks = pd.read_csv(whole_lines, sep=" ", names=["began", "ended"], dtype=np.int64)
        return tasks.assign(phase=tasks.began // self._options.phase_ns)

    def _solo_rate(self) -> float:
        """Measure the competitor's throughput in its next phases, while nothing else runs."""
        past, deadline = self._tasks().phase.nunique(), time.monotonic() + _START_TIMEOUT_S
        while (tasks := self._tasks()).phase.nunique() <= past + self._options.cycles:
            if time.monotonic() > deadline:
                raise LakemlError("the competitor did no work: raise contention.phase_seconds")
            time.sleep(self._options.phase_seconds)
        return _tasks_per_second(tasks[tasks.phase.isin(tasks.phase.unique()[past + 1 :])])

    def run(self, job: TimingJob, policy: str, seed: int) -> Stream:
        """Call the job without a pause under one policy, for ``contention.cycles`` cycles."""
        if seed not in self._solo_rates:
            self._solo_rates[seed] = self._solo_rate()
        options, phase_ns = self._options, self._options.phase_ns
        settings = ServiceSettings(
            "auto", options.threshold, options.busy_percent, deadline_us=10**7
        )
        # The ends take 2.5 phases. The rest must hold whole cycles even if the last lap is slow.
        seconds = options.phase_seconds * (2 * options.cycles + 2.9)
        trials = [Round(side, options.batch) for side in ("engine", "worker")] * 5
        fastest_ns = job.run(self._caller, trials, settings)[0].ns.min()
        calls = int(np.ceil(_LAP_NS / fastest_ns))
        # Ask for four times as many laps as should fit. The time limit ends the job.
        rounds = [Round(policy, options.batch, calls)] * int(4e9 * seconds / calls / fastest_ns + 1)
        laps, tasks = job.run(self._caller, rounds, settings, seconds)[0], self._tasks()
        first, last = laps.start_ns.min() + phase_ns // 2, laps.start_ns.max() - 2 * phase_ns
        tasks = tasks[(tasks.phase * phase_ns).between(first, last)]
        if tasks.empty:
            raise LakemlError("the calls outlast the phases: raise contention.phase_seconds")
        return Stream(laps, tasks, phase_ns, self._solo_rates[seed])


@contextmanager
def start_competitor(
    kernel: lab.Kernel | None, caller: Caller, worker: WorkerConfig, options: ContentionConfig
) -> Iterator[SharedDevice]:
    """Start a competing program on the worker's device, and yield a backend for ``compare``.

    The backend's workloads are applications' jobs. Its policies are engine, worker and auto.
    """
    if caller.cpu is None and not caller.has_gpu:
        lab.note("The caller has no CPU of its own, so the competitor loses under every policy")
    devices = caller.device.removeprefix("CPU ").split(",")
    devices = [worker.device.replace("auto", "cuda")] if caller.has_gpu else devices
    with ExitStack() as stack:
        log = str(stack.enter_context(temporary_folder()) / "log")
        argv = [sys.executable, "-P", competitor.__file__, log, str(options.phase_ns), *devices]
        if kernel:
            programs = kernel.programs
            argv[3] = log = stack.enter_context(kernel.files.scratch())
            programs.run("touch", log)
            stack.enter_context(programs.in_background(WorkloadConfig.running("competitor", argv)))
            yield SharedDevice(caller, options, lambda: programs.run("cat", log))
        else:
            Path(log).touch()
            stack.callback(process.stop, subprocess.Popen(argv, start_new_session=True))
            yield SharedDevice(caller, options, Path(log).read_bytes)
