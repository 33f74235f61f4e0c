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
from lakeml.models.rules import Rule
from lakeml.models.training import train
from lakeml.subsystems.sched import forced, rules
from lakeml.subsystems.sched.recordings import (
    ALL,
    MIN_CLASS,
    Pair,
    pooled_dataset,
    pooled_test_calls,
)

__all__ = ["Comparison", "compare_policies", "score_shuffled"]

NO_HISTORY = "no-history"
RULE_NO_HISTORY = f"{lab.BEST_RULE}-{NO_HISTORY}"
TRIVIAL = "is-forced"
# The trivial answer to "will this move be forced?". The hook knows it when the call returns.
_IS_FORCED = Rule("is this call itself forced?", lambda calls: calls.forced_now.to_numpy())
# Neighbouring calls are alike, so the bootstrap draws this many blocks of consecutive calls.
_BLOCKS = 20
_RESAMPLES = 2000


@dataclass(frozen=True)
class Comparison:
    """What ``compare_policies`` has found on one set of calls.

    Attributes:
        workload: The name of the results that cover all of these calls.
        calls: The number of test calls.
        positives: The number of test calls of the positive class.
        interval: The 95% confidence interval of the balanced accuracy of ``lakeml`` minus that of
            ``best-rule``, over resamples of the test calls. It is NaN if a class is too rare.
    """

    workload: str
    calls: int
    positives: int
    interval: tuple[float, float]


class _Scores(dict[str, float]):
    def metrics(self) -> list[lab.Metric]:
        return lab.metrics("fraction", **self)


def _is_scorable(labels: np.ndarray) -> bool:
    return bool(np.bincount(labels.astype(np.int64), minlength=2).min() >= MIN_CLASS)


def _score(policy: Any, rows: pd.DataFrame, labels: np.ndarray) -> _Scores:
    """Score a lakeml model, a scikit-learn tree or a rule, unless a class is too rare."""
    if not _is_scorable(labels):
        return _Scores()
    rows = rows[list(getattr(policy, "feature_names_in_", rows.columns))]
    decisions = policy.predict(rows)
    scores = _Scores(
        balanced_accuracy=metrics.balanced_accuracy_score(labels, decisions),
        precision=metrics.precision_score(labels, decisions, zero_division=0),
        positive_share=float(np.mean(labels)),
    )
    # A rule only decides, and so has no precision-recall curve.
    if not isinstance(policy, Rule):
        confidence = (
            policy.scores(rows) if isinstance(policy, Model) else policy.predict_proba(rows)
        )
        scores["pr_auc"] = metrics.average_precision_score(labels, confidence[:, -1])
    return scores


@dataclass(frozen=True)
class _RecordedCalls:
    """The backend that scores a policy on the calls of a recording."""

    label: str
    source: str

    def run(self, calls: pd.DataFrame, policy: Any, seed: int) -> _Scores:
        return _score(policy, calls, calls[self.label].to_numpy())


def resampled_lead(gains: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """Return the 95% confidence interval of a lead in balanced accuracy, by a block bootstrap.

    ``gains`` has, for each call in order of time, how much more often one policy is right about it.
    """
    if not _is_scorable(labels):
        return np.nan, np.nan
    cells = 2 * (np.arange(len(labels)) * _BLOCKS // len(labels)) + labels
    drawn = np.random.default_rng(0).integers(_BLOCKS, size=(_RESAMPLES, _BLOCKS))
    sums, counts = (
        np.bincount(cells, weights, 2 * _BLOCKS).reshape(_BLOCKS, 2)[drawn].sum(axis=1)
        for weights in (gains, None)
    )
    has_both = counts.all(axis=1)
    low, high = np.percentile((sums[has_both] / counts[has_both]).mean(axis=1), [2.5, 97.5])
    return float(low), float(high)


def _best_rule(run: lab.Run, data: Dataset, pairs: list[Pair]) -> Rule:
    """Return the rule with the best balanced accuracy on the validation rows."""
    candidates = rules.forced_rules(data, run.task.label, pairs[0].training)
    best: Rule = lab.baselines(data, run.config.seed, True, candidates)[lab.BEST_RULE]
    return Rule(best.name, lambda rows: best.predict(rows[data.features]))


def compare_policies(run: lab.Run, pairs: list[Pair], is_main: bool) -> Comparison:
    """Fit every policy to the training runs, score it on the test runs, and save the models.

    If the calls have history features, the network and the rules are also fitted without those.
    With ``is_main``, the network is the run's main model, and the best rule is saved as a tree.
    """
    task, calls = run.task, pooled_test_calls(pairs)
    data, plain = pooled_dataset(pairs, task), pooled_dataset(pairs, task, with_history=False)
    history, workload = data.history_features, list(calls)[-1]
    rule = _best_rule(run, data, pairs)
    fixed = {lab.BEST_RULE: rule} | ({TRIVIAL: _IS_FORCED} if task.foresees else {})
    fixed |= {RULE_NO_HISTORY: _best_rule(run, plain, pairs)} if history else {}

    policies: dict[int, dict[str, Any]] = {}
    for seed in run.seeds:
        # Times and rates span many orders of magnitude.
        model = lab.fit(run, data, seed, log_features=[*run.config.model.log_features, *history])
        run.save_model(model, seed, "" if is_main else workload)
        policies[seed] = {"lakeml": model, **fixed}
        if history:
            # Not lab.fit, which would start from init=, whose features include the history.
            policies[seed][NO_HISTORY] = train(plain, run.config.model, run.config.quantize, seed)
            run.save_model(policies[seed][NO_HISTORY], seed, f"{workload}-{NO_HISTORY}")
        policies[seed]["tree"] = fit_tree(data, seed, balanced=True)
    if is_main and task.foresees:
        run.save_model(rules.as_model(rule.predict, data, plain), run.config.seed, lab.BEST_RULE)

    backend = _RecordedCalls(task.label, lab.source_of(pairs[0].test))
    lab.compare(run, backend, calls, lambda _, seed: policies[seed])
    for name in calls:
        run.results.name_best_rule(name, rule.name)
    x, y = data.test.x, data.test.y
    hits = np.mean([named["lakeml"].predict(x) == y for named in policies.values()], axis=0)
    interval = resampled_lead(hits - (rule.predict(x) == y), y)
    return Comparison(workload, len(y), int(y.sum()), interval)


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
