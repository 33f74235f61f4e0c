"""The simple models that a network has to beat."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils.class_weight import compute_sample_weight

from lakeml.data.datasets import Dataset, Split
from lakeml.errors import LakemlError
from lakeml.history.points import PREVIOUS_LABEL
from lakeml.models.floating import signed_log
from lakeml.models.imputation import Imputing, imputed, medians
from lakeml.models.rules import best_on_validation, threshold_rule


def best_constant(data: Dataset) -> tuple[str, float]:
    """Return the name and the value of the best constant prediction for the training rows."""
    train = data.train
    if data.is_regression:
        return "mean", float(np.average(train.y, weights=train.weights))
    return "majority", int(np.bincount(train.y, train.weights).argmax())


class LastLabel:
    """The baseline "same as last time": the key's last known label, or else the best constant."""

    def __init__(self, data: Dataset) -> None:
        self._classes, self._constant = data.classes, best_constant(data)[1]
        splits = data.train, data.validation, data.test
        previous = pd.concat([pd.Series(split.previous, split.x.index) for split in splits])
        self._previous = previous[~previous.index.duplicated()]

    @staticmethod
    def applies_to(data: Dataset) -> bool:
        """Return whether the rows know their key's last label."""
        return data.train.previous is not None and data.test.previous is not None

    def _filled(self, previous: np.ndarray) -> np.ndarray:
        if not self._classes:
            return np.where(np.isnan(previous), self._constant, previous)
        is_class = np.isin(previous, np.arange(self._classes))
        return np.where(is_class, previous, self._constant).astype(np.int64)

    def predict_split(self, split: Split) -> np.ndarray:
        """Return the prediction for each row of a split."""
        assert split.previous is not None
        return self._filled(split.previous)

    def predict(self, rows: pd.DataFrame) -> np.ndarray:
        """Return the prediction for rows of the dataset, or for rows with ``previous_label``."""
        if PREVIOUS_LABEL in rows:
            return self._filled(rows[PREVIOUS_LABEL].to_numpy(np.float64, na_value=np.nan))
        if (self._previous.index.get_indexer(rows.index) < 0).any():
            raise LakemlError(f"these rows are not the dataset's, so they need {PREVIOUS_LABEL}")
        return self._filled(self._previous.loc[rows.index].to_numpy(np.float64))


def _fit_best(candidates: Iterable[Any], data: Dataset, balanced: bool = False) -> Any:
    """Fit the candidates, and return the one with the best validation accuracy or R squared."""
    train, validation = data.train, data.validation
    # With a mean of 1, the weights leave the strength of regularization as it is.
    fit_weights = None if train.weights is None else train.weights / train.weights.mean()
    fitted = []
    for model in candidates:
        step = f"{model.steps[-1][0]}__" if isinstance(model, Pipeline) else ""
        fitted.append(model.fit(train.x, train.y, **{f"{step}sample_weight": fit_weights}))
    x, y, weights = validation.x, validation.y, validation.weights
    if balanced:
        weights = compute_sample_weight("balanced", y)
        weights *= 1 if validation.weights is None else validation.weights
    return max(fitted, key=lambda model: model.score(x, y, sample_weight=weights))


def fit_tree(data: Dataset, seed: int, balanced: bool = False) -> Any:
    """Fit a decision tree of depth 3. ``balanced`` gives every class the same total weight."""
    options: dict[str, Any] = {"max_depth": 3, "random_state": seed}
    kind, criteria = DecisionTreeRegressor, ["squared_error"]
    if not data.is_regression:
        kind, criteria = DecisionTreeClassifier, ["gini", "entropy"]
        options["class_weight"] = "balanced" if balanced else None
    trees = (
        kind(criterion=criterion, min_samples_leaf=leaf, **options)
        for criterion in criteria
        for leaf in (1, 20)
    )
    return _fit_best(trees, data, balanced)


def fit_baselines(
    data: Dataset, seed: int, balanced: bool | None = None, rules: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Fit a linear model, a tree, a constant, ``last`` and ``best-rule``, tuned on validation rows.

    On a probe of events they get what the general network gets: logarithms if those help, and
    class weights. ``balanced`` turns the class weights on or off for any dataset.
    """
    if data.is_bandit:
        raise LakemlError(f"task {data.task} has no labels: lab.off_policy gives its baselines")
    strengths = 1, 0.01, 100
    is_of_events = bool(data.history_features or (data.hook.probe and data.hook.probe.has_events))
    balanced = not data.is_regression and (is_of_events if balanced is None else balanced)
    if fills := medians(data):
        on_imputed = fit_baselines(imputed(data, fills), seed, balanced, rules)
        wrapped = {name: Imputing(baseline, fills) for name, baseline in on_imputed.items()}
        return wrapped | {"tree": fit_tree(data, seed, balanced)}
    if data.is_regression:
        names, constant = ("linear", "mean"), DummyRegressor()
        linear = [Ridge(alpha) for alpha in strengths]
    else:
        names, constant = ("logistic", "majority"), DummyClassifier(strategy="most_frequent")
        options = {"max_iter": 1000, "class_weight": "balanced" if balanced else None}
        linear = [LogisticRegression(C=strength, **options) for strength in strengths]
    pipelines = [make_pipeline(StandardScaler(), model) for model in linear]
    if is_of_events:
        logs = FunctionTransformer(_logarithms)
        pipelines += [make_pipeline(logs, StandardScaler(), clone(model)) for model in linear]
    fitted = {
        names[0]: _fit_best(pipelines, data, balanced),
        "tree": fit_tree(data, seed, balanced),
        names[1]: _fit_best([constant], data),
    }
    fitted |= {"last": LastLabel(data)} if LastLabel.applies_to(data) else {}
    threshold = threshold_rule(data, balanced)
    candidates = {name: fitted[name] for name in (names[1], "last") if name in fitted}
    candidates |= {**(rules or {}), threshold.name: threshold}
    metric = "mae" if data.is_regression else "balanced_accuracy" if balanced else "accuracy"
    return fitted | {"best-rule": best_on_validation(data, candidates, metric)}


def _logarithms(rows: pd.DataFrame) -> np.ndarray:
    return signed_log(np.asarray(rows, np.float64))
