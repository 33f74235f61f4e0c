"""The rules without a model that the load balancer's predictors have to beat."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from sklearn.metrics import roc_curve

from lakeml.config.schema import ModelConfig, QuantizeConfig
from lakeml.data.datasets import Dataset
from lakeml.models.model import Model
from lakeml.models.training import train

__all__ = ["mllb_rules"]

# A function of the feature vectors, which says for each whether it is of the positive class.
Test = Callable[[pd.DataFrame], "pd.Series[bool]"]
Rules = dict[str, Callable[[pd.DataFrame], np.ndarray]]

KERNELS_TEST = "the kernel's test"


def _classes(test: Test, rows: pd.DataFrame) -> np.ndarray:
    return test(rows).to_numpy(np.int64)


def _as_rules(tests: dict[str, Test]) -> Rules:
    return {name: partial(_classes, test) for name, test in tests.items()}


def _may_move(rows: pd.DataFrame) -> "pd.Series[bool]":
    return (rows.extra_fails != 0) | ((rows.delta_hot == 0) & (rows.buddy_hot == 0))


def mllb_rules(data: Dataset) -> Rules:
    """Return the kernel's own test on MLLB's inputs, if the dataset has them, for ``baselines``.

    A task may move if balancing has failed too often, or if its cache is cold.
    """
    has_inputs = {"extra_fails", "delta_hot", "buddy_hot"} <= set(data.features)
    return _as_rules({KERNELS_TEST: _may_move} if has_inputs else {})


def _kernels_test(label: str, calls: pd.DataFrame) -> Test:
    """Return the kernel's test for a move or for a forced one, under a recording's settings."""
    cost_ns, tries = calls.migration_cost_ns.median(), calls.sd_cache_nice_tries.median()

    def test(rows: pd.DataFrame) -> "pd.Series[bool]":
        is_hot = rows.delta_ns < cost_ns
        has_failed = rows.sd_nr_balance_failed > rows.get("sd_cache_nice_tries", tries)
        holds: pd.Series[bool] = (
            has_failed | ~is_hot if label == "migration" else has_failed & is_hot
        )
        return holds

    return test


def _best_threshold(values: "pd.Series[float]", labels: np.ndarray) -> tuple[str, Test] | None:
    """Return the comparison of a feature with a limit that has the best balanced accuracy."""
    if values.nunique() < 2 or len(np.unique(labels)) < 2:
        return None
    false_positives, true_positives, limits = roc_curve(labels, values.to_numpy(np.float64))
    gains = (true_positives - false_positives)[1:]
    name, best = str(values.name), np.abs(gains).argmax()
    limit = limits[1 + best]
    if gains[best] >= 0:
        return f"{name} >= {limit:,.10g}", lambda rows: rows[name] >= limit
    return f"{name} < {limit:,.10g}", lambda rows: rows[name] < limit


def _joined(first: Test, second: Test, word: str) -> Test:
    return lambda rows: first(rows) & second(rows) if word == "and" else first(rows) | second(rows)


def forced_rules(data: Dataset, label: str, calls: pd.DataFrame) -> Rules:
    """Return the rules for a task of the thesis, with their limits tuned on the training rows.

    They are a threshold on each feature, the kernel's test, and that test joined with a threshold
    on each feature by `and` or by `or`. ``calls`` is a recording, for the scheduler's settings.
    """
    x, y, tests = data.train.x, data.train.y, dict[str, Test]()
    if {"delta_ns", "sd_nr_balance_failed"} <= set(data.features):
        tests[KERNELS_TEST] = _kernels_test(label, calls)
    tests |= filter(None, (_best_threshold(x[name], y) for name in x))
    if kernels := tests.get(KERNELS_TEST):
        holds = kernels(x).to_numpy(bool)
        # Each threshold is tuned on the rows that it decides.
        for word, rows in (("and", holds), ("or", ~holds)):
            for text, test in filter(None, (_best_threshold(x[name][rows], y[rows]) for name in x)):
                tests[f"{KERNELS_TEST} {word} {text}"] = _joined(kernels, test, word)
    return _as_rules(tests)


def as_model(rule: Callable[[pd.DataFrame], np.ndarray], data: Dataset, plain: Dataset) -> Model:
    """Return a rule on ``data`` as a tree that can be pushed to the hook.

    The tree is fitted to the rule's decisions. If it can repeat them from the features of
    ``plain``, which has no history, the hook need not keep any.
    """
    decisions = np.asarray(rule(data.train.x), np.int64)
    # A rule compares at most four features with limits.
    shape = ModelConfig(kind="tree", max_depth=4, min_samples_leaf=1, balanced=False)
    for rows in (plain, data):
        imitation = replace(rows, train=replace(rows.train, y=decisions))
        model = train(imitation, shape, QuantizeConfig(), seed=0)
        if np.array_equal(model.predict(rows.train.x), decisions):
            break
    return model
