"""Scores predictions against labels, for a classification or a regression."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn import metrics

from lakeml.data.datasets import Dataset, Split
from lakeml.errors import LakemlError
from lakeml.models.model import Model

_UNITS = {"rmse": "label units", "mae": "label units", "r2": "ratio"}
# Permutation importance uses at most this many test rows, and shuffles each feature this often.
_SHUFFLED_ROWS, _SHUFFLES = 20_000, 3


def metric_unit(metric: str) -> str:
    """Return the unit of a metric that ``score_split`` computes."""
    return _UNITS.get(metric, "fraction")


def balanced_accuracy(
    labels: np.ndarray, decisions: np.ndarray, weights: np.ndarray | None = None
) -> float:
    """Return the mean recall of the classes that are among the labels."""
    totals = np.bincount(labels, weights)
    hits = np.bincount(labels, (decisions == labels) * (1 if weights is None else weights))
    return float(np.mean(hits[totals > 0] / totals[totals > 0]))


def classification_metrics(
    labels: np.ndarray, decisions: np.ndarray, weights: np.ndarray | None = None
) -> dict[str, float]:
    """Return accuracy, and the precision and recall of class 1, or their mean over 3+ classes."""
    average = "binary" if max(labels.max(), decisions.max()) < 2 else "macro"
    precision, recall, _, _ = metrics.precision_recall_fscore_support(
        labels, decisions, average=average, sample_weight=weights, zero_division=0
    )
    accuracy = np.average(labels == decisions, weights=weights)
    return {"accuracy": float(accuracy), "precision": float(precision), "recall": float(recall)}


def score_split(data: Dataset, predictor: Any, split: Split | None = None) -> dict[str, float]:
    """Score a predictor on the test rows, or on another split, with the rows' sample weights.

    ``predictor`` is a Model, any object with a method ``predict``, a function of the rows, or an
    array of predictions. Only a Model and its own methods have logarithms turned into label units.
    A regression gets ``rmse``, ``mae`` and ``r2``. A classification gets ``accuracy``,
    ``precision``, ``recall`` and ``balanced_accuracy``.
    """
    if data.is_bandit:
        raise LakemlError(f"task {data.task} has rewards, and no labels: use lab.off_policy")
    split = data.test if split is None else split
    labels, weights = split.y, split.weights
    if not len(split) or (weights is not None and not weights.any()):
        raise LakemlError(f"task {data.task} has no rows to score, or they all have the weight 0")
    predict = getattr(predictor, "predict", predictor)
    predictions = np.ravel(split.predict_in_chunks(predict) if callable(predict) else predict)
    if len(predictions) != len(split):
        raise LakemlError(f"there are {len(split):,} rows, and {len(predictions):,} predictions")
    if not data.is_regression:
        scores = classification_metrics(labels, predictions, weights)
        return scores | {"balanced_accuracy": balanced_accuracy(labels, predictions, weights)}
    if isinstance(model := getattr(predict, "__self__", None), Model):
        predictions = model.to_label_units(predictions)
    errors = predictions.astype(np.float64) - labels
    return {
        "rmse": float(np.sqrt(np.average(errors**2, weights=weights))),
        "mae": float(np.average(np.abs(errors), weights=weights)),
        "r2": float(metrics.r2_score(labels, predictions, sample_weight=weights)),
    }


def permutation_importance(model: Any, data: Dataset, seed: int) -> "pd.Series[float]":
    """Return how far shuffling each feature lowers the test rows' balanced accuracy or R²."""
    rng, rows = np.random.default_rng(seed), data.test
    if len(rows) > _SHUFFLED_ROWS:
        rows = rows[np.sort(rng.choice(len(rows), _SHUFFLED_ROWS, replace=False))]
    metric = "r2" if data.is_regression else "balanced_accuracy"

    def shuffled_score(name: str) -> float:
        x = rows.x.assign(**{name: rows.x[name].array[rng.permutation(len(rows))]})
        return score_split(data, model, replace(rows, x=x))[metric]

    intact = score_split(data, model, rows)[metric]
    drops = {
        name: intact - np.mean([shuffled_score(name) for _ in range(_SHUFFLES)])
        for name in (model.features if isinstance(model, Model) else data.features)
    }
    return pd.Series(drops, name=metric).sort_values(ascending=False, kind="stable")
