"""Interleaved, repeated runs of one job with hooks off, in shadow and enforcing."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from lakeml.config.schema import WorkloadConfig
from lakeml.errors import LakemlError
from lakeml.kernel.status import Counters, SlotStatus
from lakeml.live.session import MODES, HookSession
from lakeml.live.stopwatch import Durations, Stopwatch, probe_cost_ns
from lakeml.report.results import Results
from lakeml.ui.progress import step

LATENCIES = ("latency_mean", "latency_p50", "latency_p99")
COSTS = ("cost_probe", "cost_features", "cost_inference", "cost_total")
_MAX_REPEATS = 10_000


@dataclass
class AbConfig:
    model: str | None = None
    slots: list[str] = field(default_factory=list)
    rounds: int = 6
    seconds: float = 2.0
    guard: bool = True
    # By hooked function: metrics, each of which counts the calls of another function.
    counts: dict[str, dict[str, str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not 2 <= self.rounds <= 1000:
            raise LakemlError("ab.rounds must be from 2 to 1000: an interval needs two")
        if not 0 <= self.seconds <= 3600:
            raise LakemlError("ab.seconds must be from 0 to 3600")


@dataclass
class Comparison:
    workload: str
    function: str
    source: str
    modes: Sequence[str]
    # Those that every mode has, and that are compared with off's.
    metrics: list[str]
    repeats: int = 1
    decisions: int = 0
    durations: defaultdict[str, Durations] = field(default_factory=lambda: defaultdict(Durations))
    trips: list[str] = field(default_factory=list)
    # The id of the model in each slot.
    models: dict[str, str] = field(default_factory=dict)
    # How often the default guard let the heuristic decide during enforce.
    checks: int = 0


def timed_job(workload: WorkloadConfig) -> WorkloadConfig:
    """A fixed amount of work, whose run time means something."""
    if workload.job:
        return replace(workload, command=workload.job, loops=[], seconds=None)
    if not workload.command:
        raise LakemlError(
            f"workload {workload.name} runs for a fixed time: to compare run times, "
            "set workload.job to a command that ends"
        )
    return replace(workload, seconds=None)


def _repeated(job: WorkloadConfig, times: int) -> WorkloadConfig:
    return replace(job, command=f"for _ in $(seq {times}); do (\n{job.command}\n) || exit; done")


def _checks(statuses: Sequence[SlotStatus]) -> int:
    return sum(status.default_guard.checks for status in statuses if status.default_guard)


class _Runs:
    def __init__(self, sessions: Sequence[HookSession], counts: dict[str, str]) -> None:
        self._sessions, self._kernel, self._counts = sessions, sessions[0].kernel, counts
        self._generations = {session.slot: session.status().generation for session in sessions}

    def _statuses(self) -> list[SlotStatus]:
        """Return the slots' statuses. Raise if a program has replaced a model despite the claim."""
        statuses = [session.status() for session in self._sessions]
        for status in statuses:
            if status.generation != self._generations[status.slot]:
                raise LakemlError(f"the model in slot {status.slot} was replaced during the run")
        return statuses

    def _counters(self) -> list[Counters]:
        return [session.counters() for session in self._sessions]

    def _set_mode(self, mode: str) -> None:
        for session in self._sessions:
            session.set_mode(mode)

    def once(
        self, found: Comparison, job: WorkloadConfig, mode: str
    ) -> dict[str, dict[str, float]]:
        """The run's figures, by unit."""
        kernel, before = self._kernel, self._counters()
        self._set_mode(mode)
        checks_before = _checks(self._statuses())
        watch = Stopwatch(kernel, "ab", found.function)
        others = {name: Stopwatch(kernel, f"ab.{name}", f) for name, f in self._counts.items()}
        seconds = kernel.programs.run_workload(job) or math.nan
        counted = {name: each.stop() for name, each in others.items()}
        took = watch.stop()
        statuses = self._statuses()
        found.trips += [status.reason for status in statuses if status.reason]
        found.checks += _checks(statuses) - checks_before
        self._set_mode("off")
        if not took.timed:
            raise LakemlError(f"{found.workload} never called {found.function}: use a busier one")
        found.durations[mode] += took

        deltas = [now - then for now, then in zip(self._counters(), before, strict=True)]
        found.decisions += sum(each.decisions for each in deltas)
        counts = {name: float(each.timed + each.skipped) for name, each in counted.items()}
        counts["overridden"] = sum(each.overridden for each in deltas)
        times = (took.mean_ns, took.quantile_ns(0.5), took.quantile_ns(0.99))
        figures = {"s": {"run_time": seconds}, "count": counts}
        figures["ns"] = dict(zip(LATENCIES, times, strict=True))
        if mode == "shadow":
            figures["ns"] |= _costs(deltas, probe_cost_ns(kernel))
        return figures


def _costs(deltas: Sequence[Counters], probe_ns: int) -> dict[str, float]:
    """For each call, whether or not the model was asked about it. A tracker's hook has no probe."""

    def total(name: str) -> int:
        return sum(getattr(each, name) for each in deltas)

    if not total("timed_decisions"):
        return {}
    each = total("inference_ns") / total("timed_decisions")
    costs = {"cost_inference": each * total("decisions") / total("calls")}
    if total("timed_calls"):
        costs["cost_probe"] = probe_ns
        costs["cost_features"] = total("feature_ns") / total("timed_calls")
        costs["cost_total"] = sum(costs.values())
    return costs


def compare(
    sessions: Sequence[HookSession],
    workload: WorkloadConfig,
    options: AbConfig,
    results: Results,
    *,
    enforce: bool = True,
    source: str | None = None,
) -> Comparison:
    """Run a workload under each mode, which becomes a policy in ``results``.

    The sessions hook the same function, hold their models, and are in mode off.
    """
    kernel, statuses = sessions[0].kernel, [session.status() for session in sessions]
    for status in statuses:
        if not status.function or not status.model:
            raise LakemlError(f"slot {status.slot} needs a hook, and a model in it: push one")
    function, *more = {str(status.function) for status in statuses}
    if more:
        raise LakemlError(f"ab.slots hook both {function} and {more[0]}: compare one at a time")
    modes = MODES if enforce and all(status.can_enforce for status in statuses) else MODES[:2]
    for session in sessions:
        session.set_guard(options.guard)
        if "enforce" in modes:
            session.check_can_enforce()
    counts = options.counts.get(function, {})
    metrics = ["run_time", *counts, *LATENCIES]
    found = Comparison(workload.name, function, source or kernel.machine.source, modes, metrics)
    found.models = {status.slot: str(status.model) for status in statuses}

    runs, job = _Runs(sessions, counts), timed_job(workload)
    with step(f"Comparing {', '.join(modes)} under {workload.name}") as show:
        # The first run warms the caches up, and shows how many make a run long enough to time.
        first = kernel.programs.run_workload(job) or math.inf
        found.repeats = int(np.clip(math.ceil(options.seconds / first), 1, _MAX_REPEATS))
        job = _repeated(job, found.repeats)
        for turn in range(options.rounds):
            show(f"round {turn + 1} of {options.rounds}")
            # Every mode has each place in turn, and then again in reverse, so drift favours none.
            order = np.roll(modes, turn)[:: -1 if turn // len(modes) % 2 else 1].tolist()
            figures = {mode: runs.once(found, job, mode) for mode in order}
            for mode in modes:
                for unit, values in figures[mode].items():
                    results.add(workload.name, mode, values, unit, found.source)
                if mode != "off":
                    on, off = (figures[each]["ns"]["latency_mean"] for each in (mode, "off"))
                    ratio = {"latency_ratio": on / off}
                    results.add(workload.name, mode, ratio, "ratio", found.source)
    return found
