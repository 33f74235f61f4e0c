"""The figures of the forced-migration experiment."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn import metrics

from lakeml.collect.capture import Capture
from lakeml.config.schema import ProbeConfig, TaskConfig, TuningConfig, WorkloadConfig
from lakeml.kernel.status import Counters
from lakeml.live.session import hook_session
from lakeml.models.model import Model
from lakeml.report.results import Results
from lakeml.subsystems.sched import forced
from lakeml.target.kernel import Kernel
from lakeml.ui.progress import note

ALL = "all"
# The means over its five workloads, of the network that it put in the kernel.
PUBLISHED = {
    "forced_now": {"balanced_accuracy": 0.974, "live_balanced_accuracy": 0.961},
    "forced_later": {"balanced_accuracy": 0.924},
}
# With fewer rows of a class than this, a figure would be noise.
MIN_CLASS = 10


@dataclass(frozen=True)
class Policy:
    decide: Callable[[pd.DataFrame], np.ndarray]
    rank: Callable[[pd.DataFrame], np.ndarray]

    @classmethod
    def of(cls, model: Any) -> "Policy":
        if isinstance(model, Model):
            return cls(model.predict, lambda x: model.scores(x)[:, -1])
        names = list(model.feature_names_in_)
        return cls(lambda x: model.predict(x[names]), lambda x: model.predict_proba(x[names])[:, 1])

    def scores(self, x: pd.DataFrame, y: np.ndarray) -> dict[str, float]:
        if not _has_both(y):
            return {}
        decisions = self.decide(x)
        return {
            "balanced_accuracy": metrics.balanced_accuracy_score(y, decisions),
            "pr_auc": metrics.average_precision_score(y, self.rank(x)),
            "precision": metrics.precision_score(y, decisions, zero_division=0),
            "positive_share": float(np.mean(y)),
        }

    def on_calls(self, calls: pd.DataFrame, task: TaskConfig) -> dict[str, float]:
        found = self.scores(calls, calls[task.label].to_numpy())
        if task.foresees:
            # Only where the kernel refused a hot task can a model move it early.
            early = calls[calls.outcome == "refused_hot"]
            early_scores = self.scores(early, early[task.label].to_numpy())
            found |= {f"early_{name}": value for name, value in early_scores.items()}
        return found


def _has_both(labels: np.ndarray) -> bool:
    return bool(np.bincount(labels.astype(np.int64), minlength=2).min() >= MIN_CLASS)


def with_all(runs: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    return runs | ({ALL: pd.concat(runs.values(), ignore_index=True)} if len(runs) > 1 else {})


def add_rates(results: Results, runs: dict[str, pd.DataFrame], source: str) -> None:
    """The thesis's table 5.5."""
    for name, calls in with_all(runs).items():
        counts = {"calls": len(calls), "forced": calls.forced_now.sum()}
        counts["leading_to_forced"] = calls.forced_later.sum()
        results.add(name, "kernel", counts, "count", source)
        shares = {"forced_rate": calls.forced_now.mean(), "leading_rate": calls.forced_later.mean()}
        results.add(name, "kernel", shares, "fraction", source)


def _confusion(counters: Counters) -> np.ndarray:
    return np.array([counters.matched[:2], counters.labelled[:2]])


def run_live(
    kernel: Kernel,
    model: Model,
    task: TaskConfig,
    probe: ProbeConfig,
    tuning: TuningConfig | None,
    workloads: list[WorkloadConfig],
    results: Results,
) -> None:
    """Run each workload a third time, while the model decides in the kernel's shadow."""
    found = {}
    with hook_session(kernel, probe, model, tuning=tuning, scored="1") as session:
        assert session.table
        for workload in workloads:
            if not task.foresees:
                found[workload.name] = _confusion(session.measure(workload))
                continue
            # The module cannot know this label yet, so its decisions are kept and judged after.
            capture = Capture(kernel, probe.name, session.table)
            capture.start()
            seen, kept = session.measure(workload).calls, capture.drain()
            if len(kept) < 0.99 * seen:
                note(f"The live figure is of the first {len(kept):,} of {seen:,} calls")
            calls = forced.labelled(kept).dropna(subset="decision")
            hits = (calls.decision == calls[task.label]).groupby(calls[task.label])
            found[workload.name] = (
                hits.agg(["sum", "size"]).reindex([0, 1], fill_value=0).to_numpy().T
            )
    if len(found) > 1:
        found[ALL] = np.sum(list(found.values()), axis=0)
    for name, (matched, labelled) in found.items():
        source = kernel.machine.source
        results.add(name, "lakeml", {"live_positives": labelled[1]}, "count", source)
        if labelled.min() >= MIN_CLASS:
            accuracy = {"live_balanced_accuracy": float(np.mean(matched / labelled))}
            results.add(name, "lakeml", accuracy, "fraction", source)
