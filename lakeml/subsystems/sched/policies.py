"""Trains and scores the forced-migration predictors, by our protocol and by the thesis's."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn import metrics

from lakeml import lab
from lakeml.data.datasets import Dataset
from lakeml.models.baselines import fit_tree
from lakeml.models.model import Model
from lakeml.models.training import train
from lakeml.subsystems.sched import forced
from lakeml.subsystems.sched.recordings import Pair

__all__ = ["score_on_test_runs", "score_shuffled"]

# The workload name of the rows that cover all workloads.
ALL = "all"
# With fewer rows of a class than this, a score would be noise.
MIN_CLASS = 10


def pooled_test_calls(pairs: list[Pair]) -> dict[str, pd.DataFrame]:
    """Return each workload's test calls, and if there are several, all of them as ``ALL``."""
    calls = {pair.name: pair.test for pair in pairs}
    return calls | ({ALL: pd.concat(calls.values(), ignore_index=True)} if len(calls) > 1 else {})


class _Scores(dict[str, float]):
    def metrics(self) -> list[lab.Metric]:
        return lab.metrics("fraction", **self)


def _score(model: Any, rows: pd.DataFrame, labels: np.ndarray, prefix: str = "") -> _Scores:
    """Score a lakeml model or a scikit-learn tree, unless a class is too rare."""
    if np.bincount(labels.astype(np.int64), minlength=2).min() < MIN_CLASS:
        return _Scores()
    is_ours = isinstance(model, Model)
    rows = rows if is_ours else rows[list(model.feature_names_in_)]
    decisions = model.predict(rows)
    confidence = (model.scores(rows) if is_ours else model.predict_proba(rows))[:, -1]
    scores = {
        "balanced_accuracy": metrics.balanced_accuracy_score(labels, decisions),
        "pr_auc": metrics.average_precision_score(labels, confidence),
        "precision": metrics.precision_score(labels, decisions, zero_division=0),
        "positive_share": float(np.mean(labels)),
    }
    return _Scores({prefix + name: value for name, value in scores.items()})


@dataclass(frozen=True)
class _RecordedCalls:
    """The backend that scores a model on the calls of a recording."""

    task: lab.TaskConfig
    source: str

    def run(self, calls: pd.DataFrame, model: Any, seed: int) -> _Scores:
        scores = _score(model, calls, calls[self.task.label].to_numpy())
        if self.task.foresees:
            # Only where the kernel refused a cache-hot task can a model move it early.
            hot = calls[calls.outcome == "refused_hot"]
            scores.update(_score(model, hot, hot[self.task.label].to_numpy(), "early_"))
        return scores


def score_on_test_runs(
    run: lab.Run, pairs: list[Pair], data: Dataset, models: dict[int, Model]
) -> None:
    """Score each seed's model on every test run, beside a decision tree fitted to ``data``."""
    policies = {
        seed: {"lakeml": model, "tree": fit_tree(data, seed, balanced=True)}
        for seed, model in models.items()
    }
    backend = _RecordedCalls(run.task, lab.source_of(pairs[0].test))
    lab.compare(run, backend, pooled_test_calls(pairs), lambda _, seed: policies[seed])


def score_shuffled(run: lab.Run, pairs: list[Pair], batch_size: int) -> None:
    """Train and score a model and a tree for each workload, on a balanced, shuffled single run."""
    config, source = replace(run.config.model, batch_size=batch_size), lab.source_of(pairs[0].test)
    for seed in run.seeds:
        scores: dict[str, list[_Scores]] = {"lakeml-shuffled": [], "tree-shuffled": []}
        for pair in pairs:
            if data := forced.shuffled(pair.training, run.task, seed):
                # Not lab.fit, which would start from init=, whose features are not the thesis's.
                models = train(data, config, run.config.quantize, seed), fit_tree(data, seed)
                for policy, model in zip(scores, models, strict=True):
                    scores[policy].append(_score(model, data.test.x, data.test.y))
                    run.results.add(pair.name, policy, scores[policy][-1], "fraction", source)
        for policy, rows in scores.items() if len(pairs) > 1 else ():
            means = {str(name): mean for name, mean in pd.DataFrame(rows).mean().items()}
            run.results.add(ALL, policy, means, "fraction", source)
