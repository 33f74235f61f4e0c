"""Measures an A/B test: interleaved runs of one job with a hook off, in shadow and enforcing."""

import math
import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from lakeml.config import loading
from lakeml.config.schema import WorkloadConfig
from lakeml.errors import LakemlError
from lakeml.kernel.status import Counters, SlotStatus
from lakeml.live.output_metrics import MetricConfig, OutputMetric
from lakeml.live.session import MODES, HookSession
from lakeml.live.stopwatch import Durations, Stopwatch, probe_cost_ns
from lakeml.report.results import Metric, Results, metrics
from lakeml.ui.progress import note, step

LATENCIES = ("latency_mean", "latency_p50", "latency_p99")
COSTS = ("cost_probe", "cost_features", "cost_inference", "cost_total")
HOOK_COUNTS = ("overridden", "guard_trips")
# The runs in which a BPF policy is not attached at all, so that the kernel's own policy decides.
DEFAULT = "default"
# What a BPF program's slot has in the place of a hooked function's name.
BPF = "BPF"
_SCHEDULER_STATE = ["/sys/kernel/sched_ext/state", "/sys/kernel/sched_ext/enable_seq"]
_MAX_REPEATS = 10_000
# The line that separates the outputs of a job's repeats.
_SEPARATOR = f"lakeml-{uuid.uuid4().hex[:8]}"

# Attaches a BPF policy for a `with` block.
Attach = Callable[[], AbstractContextManager[object]]


@dataclass
class AbConfig:
    """The config keys ``ab.*``, which docs/reference/keys.md describes."""

    model: str | None = None
    slots: list[str] = field(default_factory=list)
    module: str | None = None
    bpf: str | None = None
    rounds: int = 6
    seconds: float = 2.0
    guard: bool = True
    metrics: dict[str, MetricConfig] = field(default_factory=dict)
    workload_metrics: dict[str, dict[str, Any]] = field(default_factory=dict)
    counts: dict[str, dict[str, str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not 2 <= self.rounds <= 1000:
            raise LakemlError("ab.rounds must be from 2 to 1000: a confidence interval needs two")
        if not 0 <= self.seconds <= 3600:
            raise LakemlError("ab.seconds must be from 0 to 3600")


@dataclass
class Job:
    """A fixed amount of work, and the metrics to read from its output."""

    workload: WorkloadConfig
    # The user's metrics, which the output must have.
    metrics: list[OutputMetric]
    # Those declared for the workload's name. A job that was overridden may not print them.
    optional_metrics: list[OutputMetric]

    @classmethod
    def of(
        cls, workload: WorkloadConfig, options: AbConfig, extra: Sequence[OutputMetric] = ()
    ) -> "Job":
        """Return a workload's job. Raise if it has none, or if a metric cannot work."""
        if workload.job:
            workload = replace(workload, command=workload.job, loops=[])
        elif not workload.command and not workload.script:
            raise LakemlError(
                f"workload {workload.name} runs for a fixed time: to compare run times, "
                "set workload.job to a command that ends"
            )
        own = [*extra, *(keys.compiled(name) for name, keys in options.metrics.items())]
        names = [metric.name for metric in own]
        optional = [
            loading.typed(keys, MetricConfig, "ab.workload_metrics").compiled(name)
            for name, keys in options.workload_metrics.get(workload.name, {}).items()
            if name not in names
        ]
        names += [metric.name for metric in optional]
        taken = ["run_time", *LATENCIES, *COSTS, *HOOK_COUNTS]
        taken += [name for counts in options.counts.values() for name in counts]
        taken += [f"{name}_{kind}" for name in taken + names for kind in ("ratio", "difference")]
        for name in names:
            if name in (*taken, "latency", "latency_ratio") or names.count(name) > 1:
                raise LakemlError(f"the metric's name {name} is taken: choose another")
        return cls(replace(workload, seconds=None), own, optional)


@dataclass
class Comparison:
    """What an A/B test has measured under one workload."""

    workload: str
    function: str
    source: str
    # Why the mode enforce was left out, if it was.
    not_enforced_because: str | None = None
    # The metrics that are compared with off, the main one first. Each maps to whether a higher
    # value is better, or to None if neither is.
    compared: dict[str, bool | None] = field(default_factory=dict)
    # By mode: the metrics of each round.
    rounds: defaultdict[str, list[list[Metric]]] = field(default_factory=lambda: defaultdict(list))
    # By mode: the latencies of the hooked function in all rounds.
    durations: defaultdict[str, Durations] = field(default_factory=lambda: defaultdict(Durations))
    # The id of the model in each slot.
    models: dict[str, str] = field(default_factory=dict)
    # How often the job is repeated in one timed run.
    repeats: int = 1
    inferences: int = 0
    # The reason for each trip of a guard.
    trips: list[str] = field(default_factory=list)
    # How often the default guard let the heuristic decide during enforce.
    guard_checks: int = 0
    # Whether the job also runs without the BPF policy.
    has_default: bool = False

    @property
    def modes(self) -> Sequence[str]:
        """The modes in which the job runs, off first."""
        modes = MODES[:2] if self.not_enforced_because else MODES
        return (*modes, DEFAULT) if self.has_default else modes

    @property
    def is_timed(self) -> bool:
        """Whether the hook is on a function, whose latency is measured."""
        return self.function != BPF

    @property
    def main_metric(self) -> str:
        return next(iter(self.compared))

    def unit(self, name: str) -> str:
        return next(metric.unit for metric in self.rounds["off"][0] if metric.name == name)

    def values(self, mode: str, name: str) -> np.ndarray:
        """Return a metric's value in each round."""
        measured = (metric for run in self.rounds[mode] for metric in run)
        return np.array([metric.value for metric in measured if metric.name == name], float)

    def changes(self, mode: str, name: str, against: str = "off") -> tuple[np.ndarray, bool]:
        """Return each round's difference from a mode, and whether it is relative to its mean.

        It is in the metric's own unit if that mean is 0, or if the metric has negative values.
        """
        on, off = self.values(mode, name), self.values(against, name)
        lowest = min(self.values(other, name).min() for other in self.modes)
        return ((on - off) / off.mean(), True) if off.mean() > 0 <= lowest else (on - off, False)

    def paired_metrics(self, mode: str, name: str) -> list[Metric]:
        """Return each round's ratio to mode off, or its difference where a ratio makes no sense."""
        changes, is_relative = self.changes(mode, name)
        if is_relative:
            return [Metric(f"{name}_ratio", 1 + change, "ratio") for change in changes]
        return [Metric(f"{name}_difference", change, self.unit(name)) for change in changes]

    def add_to(self, results: Results) -> None:
        """Add each mode to the results as a policy, with its paired comparisons with off."""
        for mode in self.modes:
            rows = [metric for run in self.rounds[mode] for metric in run]
            if mode != "off":
                ratios = self.values(mode, "latency_mean") / self.values("off", "latency_mean")
                rows += [Metric("latency_ratio", ratio, "ratio") for ratio in ratios]
                rows += [row for name in self.compared for row in self.paired_metrics(mode, name)]
            results.add_metrics(self.workload, mode, rows, self.source)


def _guard_checks(statuses: Sequence[SlotStatus]) -> int:
    return sum(status.default_guard.checks for status in statuses if status.default_guard)


def _costs(counters: Sequence[Counters], probe_ns: int | None) -> dict[str, float]:
    """Return the hook's mean cost per call in ns, over calls with and without an inference."""

    def total(name: str) -> int:
        return sum(getattr(of_slot, name) for of_slot in counters)

    if not total("timed_decisions"):
        return {}
    inference_ns = total("inference_ns") / total("timed_decisions")
    costs = {"cost_inference": inference_ns * total("decisions") / total("calls")}
    # A hook whose module computes the features has no probe, and times no calls.
    if probe_ns is not None and total("timed_calls"):
        costs["cost_probe"] = probe_ns
        costs["cost_features"] = total("feature_ns") / total("timed_calls")
        costs["cost_total"] = sum(costs.values())
    return costs


class _Runner:
    """Runs a job under the modes of some sessions, and adds what it measures to a comparison."""

    def __init__(
        self,
        sessions: Sequence[HookSession],
        job: Job,
        counts: dict[str, str],
        result: Comparison,
        attach: Attach | None,
    ) -> None:
        self._sessions, self._job, self._counts, self._result = sessions, job, counts, result
        self._kernel, self._metrics = sessions[0].kernel, [*job.metrics, *job.optional_metrics]
        self._generations = {session.slot: session.status().generation for session in sessions}
        self._attach = attach or nullcontext
        self._scheduler = self._scheduler_state()

    def _scheduler_state(self) -> dict[str, str]:
        """Return sched_ext's state, if the slots' program has a loader that lakeml cannot ask."""
        if self._result.is_timed or self._result.has_default:
            return {}
        return self._kernel.settings.read(_SCHEDULER_STATE)

    def _statuses(self) -> list[SlotStatus]:
        """Return the slots' statuses. Raise if a program has replaced a model despite the claim."""
        statuses = [session.status() for session in self._sessions]
        for status in statuses:
            if status.generation != self._generations[status.slot]:
                raise LakemlError(f"the model in slot {status.slot} was replaced during the run")
        if self._scheduler_state() != self._scheduler:
            raise LakemlError(
                "a BPF scheduler was ejected or started during the run: "
                "its loader, or the kernel's log, says why"
            )
        return statuses

    def _set_mode(self, mode: str) -> None:
        for session in self._sessions:
            session.set_mode(mode)

    def _run_job(self, repeats: int) -> tuple[float, list[str]]:
        """Repeat the job. Return the seconds that this took, and each output if any is needed."""
        workload, programs = self._job.workload, self._kernel.programs
        # On the left of `||`, the shell would ignore a `set -e` in the job.
        body = f"(\n{workload.command}\n); s=$?; [ $s = 0 ] || exit $s; echo {_SEPARATOR}"
        workload = replace(workload, command=f"for _ in $(seq {repeats}); do {body}; done")
        if not self._metrics:
            return programs.run_workload(workload) or math.nan, []
        seconds, output = programs.run_for_output(workload)
        return seconds or math.nan, output.split(f"{_SEPARATOR}\n")[:repeats]

    def warm_up(self, seconds: float) -> None:
        """Run the job once, to fill the caches, try the metrics and set the number of repeats."""
        with self._attach():
            elapsed, outputs = self._run_job(1)
        self._result.repeats = int(np.clip(math.ceil(seconds / elapsed), 1, _MAX_REPEATS))
        for metric in [*self._metrics]:
            try:
                metric.mean(outputs)
            except LakemlError:
                if metric not in self._job.optional_metrics:
                    raise
                note(f"Leaving out the metric {metric.name}, which this job does not print")
                self._metrics.remove(metric)
        self._result.compared = {
            **{metric.name: metric.higher_is_better for metric in self._metrics},
            "run_time": False,
            **dict.fromkeys([*self._counts, *(LATENCIES if self._result.is_timed else ())]),
        }

    def measure(self, mode: str) -> None:
        """Make one timed run in a mode. A BPF policy is attached afresh for it."""
        with nullcontext() if mode == DEFAULT else self._attach():
            self._measure(mode)

    def _measure(self, mode: str) -> None:
        kernel, result, sessions = self._kernel, self._result, self._sessions
        before = [session.counters() for session in sessions]
        self._set_mode("off" if mode == DEFAULT else mode)
        checks_before = _guard_checks(self._statuses())
        stopwatch = Stopwatch(kernel, "ab", result.function) if result.is_timed else None
        others = {name: Stopwatch(kernel, f"ab.{name}", f) for name, f in self._counts.items()}
        seconds, outputs = self._run_job(result.repeats)
        counts = {name: other.stop().calls for name, other in others.items()}
        durations = stopwatch.stop() if stopwatch else None
        statuses = self._statuses()
        self._set_mode("off")
        if durations and not durations.timed:
            raise LakemlError(f"{result.workload} never called {result.function}: use a busier one")

        counters = [session.counters() - old for session, old in zip(sessions, before, strict=True)]
        if not durations and mode == "shadow" and not any(of_slot.calls for of_slot in counters):
            raise LakemlError(
                f"no BPF program asked slot {sessions[0].slot} under {result.workload}: start "
                "its loader, set ab.bpf=FILE.bpf.c, or use a workload that it decides for"
            )
        trips = [status.reason for status in statuses if status.reason]
        result.trips += trips
        result.guard_checks += _guard_checks(statuses) - checks_before
        result.inferences += sum(of_slot.decisions for of_slot in counters)
        overridden = sum(of_slot.overridden for of_slot in counters)
        run = [Metric(metric.name, metric.mean(outputs), metric.unit) for metric in self._metrics]
        run += metrics("s", run_time=seconds)
        run += metrics("count", **counts, overridden=overridden, guard_trips=len(trips))
        if durations:
            result.durations[mode] += durations
            latencies = durations.mean_ns, durations.quantile_ns(0.5), durations.quantile_ns(0.99)
            run += metrics("ns", **dict(zip(LATENCIES, latencies, strict=True)))
        if mode == "shadow":
            run += metrics("ns", **_costs(counters, probe_cost_ns(kernel) if durations else None))
        result.rounds[mode].append(run)


def _why_not_enforcing(session: HookSession) -> str | None:
    """Return why a session's hook cannot enforce, or None if it can."""
    status = session.status()
    if status.can_enforce:
        return None
    if status.refusal:
        return f"the hook in slot {status.slot} refuses to enforce: {status.refusal}"
    other_label = "its model predicts something other than the decision that a hook can override"
    if session.table and session.table.watch_only:
        return f"slot {status.slot} cannot enforce, because {other_label}"
    return (
        f"slot {status.slot} cannot enforce, because no loaded module overrides the result of "
        f"{status.function} for it{'' if session.table else f', or {other_label}'}. "
        "If your project has such a module, add --config-dir with its conf folder, or "
        "ab.module=FOLDER. `lakeml new NAME --module` writes one"
    )


def check_is_function(symbol: str) -> None:
    """Raise if a hook is on a tracepoint, which has no latency to time and nothing to override."""
    if ":" in symbol:
        raise LakemlError(
            f"an A/B comparison times a hooked function, and this model runs at the tracepoint "
            f"{symbol}: score it with `lakeml shadow`, or let its probe predict at a function"
        )


def compare(
    sessions: Sequence[HookSession],
    job: Job,
    options: AbConfig,
    source: str,
    enforce: bool = True,
    attach: Attach | None = None,
) -> Comparison:
    """Run a job under each mode for several rounds, and return what was measured.

    The sessions must hook the same function, hold their models, and be in mode off. With
    ``attach``, their slots are a BPF policy's, and each round also has a run without that policy.
    """
    statuses = [session.status() for session in sessions]
    for status in statuses:
        if not status.function or not status.model:
            raise LakemlError(f"slot {status.slot} needs a hook, and a model in it: push one")
    function, *more = {str(status.function) for status in statuses}
    if more:
        raise LakemlError(f"ab.slots hook both {function} and {more[0]}: compare one at a time")
    check_is_function(function)
    reason = next(filter(None, map(_why_not_enforcing, sessions)), None)
    reason = reason if enforce else "this experiment runs the model in shadow only"
    result = Comparison(job.workload.name, function, source, reason, has_default=bool(attach))
    result.models = {status.slot: str(status.model) for status in statuses}
    for session in sessions:
        session.set_guard(options.guard)
        if not reason:
            session.check_can_enforce()

    runner = _Runner(sessions, job, options.counts.get(function, {}), result, attach)
    modes = result.modes
    with step(f"Comparing {', '.join(modes)} under {result.workload}") as show:
        runner.warm_up(options.seconds)
        for index in range(options.rounds):
            show(f"round {index + 1} of {options.rounds}")
            # The order rotates, and then rotates in reverse, so that drift favours no mode.
            for mode in np.roll(modes, index)[:: -1 if index // len(modes) % 2 else 1].tolist():
                runner.measure(mode)
    return result
