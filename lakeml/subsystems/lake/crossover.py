"""Times one application on each side at each batch size, and reports where the worker pays."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lakeml.errors import LakemlError
from lakeml.offload import abi
from lakeml.offload.caller import Caller
from lakeml.offload.contest import Contest, Round
from lakeml.offload.options import Settings
from lakeml.report.page import Page, Section
from lakeml.report.plots import OTHERS, OURS, figure
from lakeml.report.results import Results

POLICIES = ("engine", "worker", "worker-nocopy", "auto", "auto-nocopy")
HEADLINE = ["ns_batch1", "ns_batch32", "ns_batch1024", "crossover", "worst_overhead"]
# LAKE's table 3 and §7.1: the batch from which its GPU beat its own CPU code.
PUBLISHED = {"linnos": 8, "linnos+1": 3, "linnos+2": 2, "mllb": 256, "kml": 64}
PUBLISHED |= {"kleio": 1, "knn": 128}
_PATIENT = Settings(deadline_us=600 * 10**6)
_LAP_NS = 2e6
_LONG_NS = 2e7
_FEW = 3
# The policy's own trials: this many calls on each side.
_TRIALS = 7
_STYLES = [(OTHERS, "-"), ("#b0503c", "-"), ("#b0503c", "--"), (OURS, ":"), (OURS, "-.")]


def _round(policy: str, batch: int, calls: int = 1) -> Round:
    return Round(policy.removesuffix("-nocopy"), batch, calls, policy.endswith("-nocopy"))


def _per_call(laps: pd.DataFrame) -> pd.DataFrame:
    """A row for each batch size and sample, and a column for each policy."""
    named = laps.assign(policy=laps.policy + np.where(laps.staged, "-nocopy", ""))
    named["sample"] = named.groupby(["batch", "policy"]).cumcount()
    return named.assign(ns=laps.ns / laps.calls).pivot_table("ns", ["batch", "sample"], "policy")


def _typical(samples: pd.DataFrame) -> pd.DataFrame:
    """Medians. A machine's speed drifts, so a policy's is of its ratio to the better side's lap."""
    ns = samples.groupby("batch").median()
    for policy in POLICIES[3:]:
        sides = ["engine", policy.replace("auto", "worker")]
        for batch, side in ns[sides].idxmin(axis=1).items():
            laps = samples.loc[[batch]]
            ns.at[batch, policy] = (laps[policy] / laps[side]).median() * laps[side].median()
    return ns


def agreement(contest: Contest, caller: Caller, batch: int) -> float:
    """The share of items on which the two sides' outputs are the same."""
    outputs = [contest.run(caller, [Round(side, batch)], _PATIENT)[1] for side in POLICIES[:2]]
    here, there = (np.frombuffer(each, np.uint8).reshape(batch, -1) for each in outputs)
    share = float((here == there).all(1).mean())
    if share < 1 and contest.job != abi.Job.MODEL:
        raise LakemlError("the engine and the worker gave different answers: this is a bug")
    return share


def times(
    contest: Contest, caller: Caller, batches: Sequence[int], samples: int, seed: int
) -> pd.DataFrame:
    """The median ns of a call. Laps take turns in a random order, after the policy's own trials."""
    first = [_round(policy, batch) for batch in batches for policy in POLICIES[:3]]
    rough = _per_call(contest.run(caller, first, _PATIENT)[0]).droplevel("sample")
    if quick := [it for it in first if rough.engine[it.batch] < _LONG_NS]:
        again = _per_call(contest.run(caller, quick, _PATIENT)[0]).droplevel("sample")
        rough = pd.concat([rough, again]).groupby("batch").min()
    rough["auto"] = rough[["engine", "worker"]].min(axis=1)
    rough["auto-nocopy"] = rough[["engine", "worker-nocopy"]].min(axis=1)

    trials = [_round(policy, batch, 2 * _TRIALS) for batch in batches for policy in POLICIES[3:]]
    laps, rng = [], np.random.default_rng(seed)
    for batch in batches:
        for sample in range(samples):
            for policy in rng.permutation(POLICIES).tolist():
                ns = rough[policy][batch]
                # A side that loses by far needs few samples, if they are long.
                if sample < _FEW or ns < max(_LONG_NS, 2 * rough.auto[batch]):
                    laps.append(_round(policy, batch, int(np.ceil(_LAP_NS / ns))))
    return _typical(_per_call(contest.run(caller, trials + laps, _PATIENT)[0][len(trials) :]))


def crossover(ns: pd.DataFrame, policy: str) -> int | None:
    """The batch size from which that policy is always faster than the engine."""
    wins = (ns[policy] < ns.engine)[::-1].cummin()
    return int(wins.index[wins].min()) if wins.any() else None


def _excess(ns: pd.DataFrame, policy: str) -> "pd.Series[float]":
    """Over the better fixed side, as a share of that; 0 within 50 ns."""
    better = ns[["engine", policy.replace("auto", "worker")]].min(axis=1)
    return (ns[policy] / better - 1).where(ns[policy] > better + 50, 0)


@dataclass
class Timed:
    name: str
    multiply_adds: int | None
    agreement: float
    # For each seed.
    runs: list[pd.DataFrame]

    @property
    def ns(self) -> pd.DataFrame:
        return pd.concat(self.runs).groupby(level=0).mean()

    def record(self, results: Results, source: str) -> None:
        for policy in POLICIES:
            for run in self.runs:
                figures = {f"ns_batch{batch}": ns for batch, ns in run[policy].items()}
                results.add(self.name, policy, figures, "ns", source)
            if policy.startswith("auto"):
                worst = {"worst_overhead": _excess(self.ns, policy).max()}
                results.add(self.name, policy, worst, "ratio", source)
            elif len(self.ns) > 1 and (batch := crossover(self.ns, policy)):
                results.add(self.name, policy, {"crossover": batch}, "items", source)
        results.add(self.name, "worker", {"agreement": self.agreement}, "fraction", source)
        if self.name in PUBLISHED:
            published = {"crossover": float(PUBLISHED[self.name])}
            results.add(self.name, "paper", published, "items", "published")


def _curves(frames: dict[str, pd.DataFrame], label: str, source: str) -> Section:
    columns = min(len(frames), 4)
    rows = -(-len(frames) // columns)
    drawing = figure(3 * columns + 1.6, 2.6 * rows + 0.3, source)
    for index, (name, ns) in enumerate(frames.items()):
        panel = drawing.add_subplot(rows, columns, index + 1)
        for policy, (color, style) in zip(POLICIES, _STYLES, strict=True):
            legend = None if index else policy
            panel.loglog(ns.index, ns[policy] / 1000, style, color=color, marker=".", label=legend)
        panel.set(title=name, xlabel=label, ylabel="µs a call")
    drawing.legend(loc="outside right upper", frameon=False)
    return Section(f"Time by {label}", figures={label.replace(" ", "-"): drawing})


def _verdict(timed: Sequence[Timed], caller: Caller, worst: float) -> Iterator[str]:
    largest = timed[0].ns.index.max()
    paying = {it: n for it in range(len(timed)) if (n := crossover(timed[it].ns, "worker"))}
    models = [it for it in paying if timed[it].multiply_adds and timed[it].name != "knn"]
    where = ", ".join(f"{timed[it].name} from a batch of {n}" for it, n in paying.items())
    if caller.has_gpu:
        least = min((timed[it].multiply_adds or 0 for it in models), default=None)
        size = f"from {least:,} multiply-adds a row" if least else "at none of these sizes"
        yield f"Beside our engine, the {caller.device} pays for a model {size}."
    else:
        yield (
            "No GPU was measured, so this run cannot say from which model size and batch an "
            f"accelerator pays. Its worker ran PyTorch on {caller.device}."
        )
    yield (
        f"With the copy, and in batches of up to {largest:,}, the worker is faster than the engine "
        f"for {where or 'no application'}."
    )
    yield f"The policy, timed in its own runs, is at worst {worst:.1%} behind the better side."
    if caller.source == "emulated":
        yield "The processor is emulated, so these times show behaviour and not speed."


def page(timed: Sequence[Timed], by_features: dict[int, Timed], caller: Caller) -> Page:
    def shown(batch: int | None) -> str:
        return f"{batch:,}" if batch else "never"

    table = pd.DataFrame(
        {
            "application": it.name,
            "multiply-adds": f"{it.multiply_adds:,}" if it.multiply_adds else "",
            "engine, µs for one": f"{it.ns.engine.iloc[0] / 1000:,.2f}",
            "worker, µs for one": f"{it.ns.worker.iloc[0] / 1000:,.1f}",
            "crossover": shown(crossover(it.ns, "worker")),
            "without the copy": shown(crossover(it.ns, "worker-nocopy")),
            "published, against LAKE's CPU code": PUBLISHED.get(it.name, ""),
            "same answers": f"{it.agreement:.1%}",
        }
        for it in timed
    )
    text = [
        "The engine runs a model quantized to 8 bits, and the worker its floats, so a few answers "
        "differ. `kleio` and the `wide` networks have random weights. Without the copy, the rows "
        "or the references are on the worker's device beforehand. Without a kernel, OpenSSL called "
        "from Python stands in for the kernel's cipher."
    ]
    sections = [Section(f"From which batch the worker on {caller.device} pays", text, table)]
    sections.append(_curves({it.name: it.ns for it in timed}, "batch size", caller.source))
    if by_features:
        sweep = pd.DataFrame({count: it.ns.iloc[0] for count, it in by_features.items()}).T
        title = f"knn, {next(iter(by_features.values())).ns.index[0]:,} queries"
        sections.append(_curves({title: sweep.sort_index()}, "features", caller.source))
    every = [*timed, *by_features.values()]
    worst = max(_excess(it.ns, policy).max() for it in every for policy in POLICIES[3:])
    return Page("LAKE: when does the worker pay?", list(_verdict(timed, caller, worst)), sections)
