"""Times every runtime on one workload, in interleaved rounds, and takes medians."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path as FilePath

import numpy as np

from lakeml.bench import peers
from lakeml.bench.forest_peers import forest_peers
from lakeml.bench.int64 import int64_model
from lakeml.bench.stopwatch import PortableRuntime, Runtime, TimingPlan, without_model
from lakeml.bench.workloads import Workload
from lakeml.kernel import abi
from lakeml.kernel.abi import Head, Path, Subject
from lakeml.models import reference
from lakeml.models.agreement import matches
from lakeml.models.arrays import Floats, as_fixed
from lakeml.models.floating import FloatForest, FloatNet
from lakeml.models.model import Model
from lakeml.target.slots import Slots
from lakeml.ui.progress import note

BATCH = 1024
# Multiply-adds in one sample: a fraction of a second for the slowest runtime.
_SAMPLE_COST = 1 << 28
_SINGLE_CALLS = 1024
_COLD_SAMPLES = 4
_FALLBACK_ROWS = 64
# The metrics of a whole decision, and those whose timing plans they follow.
_DECISION_METRICS = {"ns_decision": "ns_batch1", "ns_decision_cold": "ns_cold"}

# A policy, and which of its variants; a policy's figure is that of its fastest variant.
Entry = tuple[str, str]


@dataclass
class Outcome:
    """The times and the agreement with the float model, by policy, on one workload."""

    nanoseconds: dict[str, dict[str, float]] = field(default_factory=dict)
    agreement: dict[str, float] = field(default_factory=dict)
    # Each policy's instruction set or variant, at batch 1 and at batch 1024.
    ran_as: dict[str, str] = field(default_factory=dict)
    peak: float | None = None
    # The multiply-adds that lakeml carries out for a row of a batch.
    executed: float = 0
    # The time of one row that takes the fallback.
    fallback_ns: float | None = None
    # By metric, the time that lakeml takes to read one row's fields and infer from them.
    decision_ns: dict[str, float] = field(default_factory=dict)


def _engine(slots: Slots, workload: Workload, model: Model, path: Path) -> PortableRuntime:
    rows = as_fixed(workload.columns, model.parts.integer.inputs.decimals)
    unit = model.parts.score_unit if model.head == "regression" else 1
    return PortableRuntime(slots, Subject.ENGINE, rows, model.image, path, unit)


def _fallback(slots: Slots, workload: Workload) -> PortableRuntime | None:
    """Return the engine with every row sent to the fallback, if the model has one."""
    net = workload.model.parts.integer
    if not net.fallback or not workload.model.engine.has_fallback:
        return None
    image = replace(net, fallback=replace(net.fallback, margin=abi.EVERY_ROW)).image()
    return replace(_engine(slots, workload, workload.model, Path.BEST), model=image)


def _runtimes(
    slots: Slots, workload: Workload, with_peers: bool, show: Callable[[str], None]
) -> dict[Entry, Runtime]:
    """Return every runtime that can run the workload's model."""
    runtimes: dict[Entry, Runtime] = {
        ("lakeml", ""): _engine(slots, workload, workload.model, Path.BEST)
    }
    net, head = workload.model.parts.floating, workload.model.parts.integer.head
    scalar = _engine(slots, workload, workload.model, Path.SCALAR)
    if isinstance(net, FloatForest):
        runtimes["lakeml-scalar", ""] = scalar
        runtimes |= forest_peers(workload, net, show) if with_peers else {}
        return runtimes
    runtimes["lakeml-int16", ""] = _engine(slots, workload, workload.models["int16"], Path.BEST)
    runtimes["lakeml-scalar", ""] = scalar
    if isinstance(net, FloatNet) and workload.is_dense and head != Head.REGRESSION:
        model, rows = int64_model(net, workload.calibration, workload.rows)
        runtimes["dense-int64", ""] = PortableRuntime(slots, Subject.INT64, rows, model)
    if with_peers and isinstance(net, FloatNet) and workload.is_dense:
        try:
            variants = peers.onnx_peers(net, workload.calibration, workload.rows, head)
            runtimes |= {("onnxruntime", name): peer for name, peer in variants.items()}
        except ImportError:
            note("Leaving out onnxruntime: install lakeml with its `bench` extra")
    if with_peers:
        runtimes["torch", "float"] = peers.torch_peer(net, workload.rows, head)
    return runtimes


def _evict_kib() -> int:
    """Return how much memory to touch to flush the caches: twice the largest one."""
    sizes = FilePath("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    largest = max((int(size.read_text().strip("K\n")) for size in sizes), default=32 << 10)
    return min(2 * largest, 256 << 10)


def _plans(workload: Workload, turn: int) -> dict[str, TimingPlan]:
    """Return each metric's timing plan. Rounds use different rows, to defeat branch prediction."""
    most = max(1, _SAMPLE_COST // (workload.model.engine.cost + 1))
    batch, calls = min(BATCH, most), min(_SINGLE_CALLS, most)
    timed = workload.in_range if len(workload.in_range) else np.arange(len(workload.columns[0]))
    rows = timed[(turn * BATCH + np.arange(batch)) % len(timed)]
    return {
        "ns_batch1": TimingPlan(rows, calls=max(1, calls // 4), samples=4),
        "ns_batch1024": TimingPlan(rows, batch, calls=min(4, most // batch)),
        "ns_p99": TimingPlan(rows, samples=calls),
        "ns_cold": TimingPlan(rows[:16], samples=_COLD_SAMPLES, evict_kib=_evict_kib()),
    }


def _summarize(metric: str, samples: list[Floats]) -> float:
    return float(np.percentile(np.concatenate(samples), 99 if metric == "ns_p99" else 50))


def measure(
    slots: Slots, workload: Workload, rounds: int, with_peers: bool, show: Callable[[str], None]
) -> Outcome:
    """Time a workload. ``with_peers`` adds third-party runtimes; ``show`` reports progress."""
    entries = _runtimes(slots, workload, with_peers, show)
    one = np.zeros(1, np.int64)
    clock = float(
        np.median(without_model(slots, Subject.CLOCK).time(TimingPlan(one, samples=1001)))
    )
    samples: defaultdict[tuple[Entry, str], list[Floats]] = defaultdict(list)
    ran_on: dict[tuple[Entry, str], Path] = {}
    peaks = []
    whole = replace(_engine(slots, workload, workload.model, Path.BEST), subject=Subject.DECISION)

    def per_row(runtime: Runtime, plan: TimingPlan) -> Floats:
        return np.maximum(runtime.time(plan) - clock, 1) / (plan.calls * plan.batch)

    for turn in range(rounds):
        show(f"round {turn + 1} of {rounds}")
        plans = _plans(workload, turn)
        for metric, like in _DECISION_METRICS.items():
            samples[("lakeml", ""), metric].append(per_row(whole, plans[like]))
        for metric, plan in plans.items():
            # Rotate the order, because the first runtime inherits the previous metric's caches.
            first = turn % len(entries)
            for entry in [*entries][first:] + [*entries][:first]:
                runtime = entries[entry]
                samples[entry, metric].append(per_row(runtime, plan))
                if isinstance(runtime, PortableRuntime):
                    ran_on[entry, metric] = runtime.ran_on
        if (path := ran_on[("lakeml", ""), "ns_batch1024"]) != Path.SCALAR and workload.net:
            peaks.append(
                without_model(slots, Subject.PEAK, path).time(TimingPlan(one, calls=32, samples=3))
                / 32
            )

    outcome = Outcome()
    for metric in _DECISION_METRICS:
        outcome.decision_ns[metric] = _summarize(metric, samples[("lakeml", ""), metric])
    if fallback := _fallback(slots, workload):
        rows = _plans(workload, 0)["ns_p99"].rows[:_FALLBACK_ROWS]
        outcome.fallback_ns = (
            _summarize("ns_fallback", [fallback.time(TimingPlan(rows, samples=len(rows)))]) - clock
        )
    if peaks:
        outcome.peak = abi.PEAK_COST / _summarize("peak", peaks)
        outcome.executed = workload.model.engine.cost * workload.executed_share(path)
    head = workload.model.parts.integer.head
    expected = reference.decide(head, workload.model.parts.floating.scores(workload.rows))
    for policy in dict.fromkeys(policy for policy, _ in entries):
        variants = [entry for entry in entries if entry[0] == policy]
        best = {
            metric: min((_summarize(metric, samples[entry, metric]), entry) for entry in variants)
            for metric in _plans(workload, 0)
        }
        outcome.nanoseconds[policy] = {metric: figure for metric, (figure, _) in best.items()}
        fastest = [(best[metric][1], metric) for metric in ("ns_batch1", "ns_batch1024")]
        names = [ran_on[key].name.lower() if key in ran_on else key[0][1] for key in fastest]
        outcome.ran_as[policy] = " / ".join(dict.fromkeys(names))
        decisions = entries[best["ns_batch1024"][1]].decide(np.arange(len(expected)))
        outcome.agreement[policy] = float(np.mean(matches(head, decisions, expected)))
    return outcome
