"""The simple rules that a network has to beat, and the metrics that compare them."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn import metrics
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.class_weight import compute_sample_weight

from lakeml.data.datasets import Dataset


def _best(candidates: Iterable[Any], data: Dataset, balanced: bool = False) -> Any:
    fitted = [candidate.fit(data.train.x, data.train.y) for candidate in candidates]
    x, y = data.validation.x, data.validation.y
    weights = compute_sample_weight("balanced", y) if balanced else None
    return max(
        fitted, key=lambda each: metrics.accuracy_score(y, each.predict(x), sample_weight=weights)
    )


def fit_tree(data: Dataset, seed: int, balanced: bool = False) -> Any:
    """Of depth 3. ``balanced`` weighs the classes alike, in the fit and in the tuning."""
    trees = (
        DecisionTreeClassifier(
            criterion=rule,
            max_depth=3,
            min_samples_leaf=leaf,
            class_weight="balanced" if balanced else None,
            random_state=seed,
        )
        for rule in ("gini", "entropy")
        for leaf in (1, 20)
    )
    return _best(trees, data, balanced)


def fit_baselines(data: Dataset, seed: int) -> dict[str, Any]:
    """Each is fitted on the training rows, and tuned on the validation rows."""
    logistic = (
        make_pipeline(StandardScaler(), LogisticRegression(C=strength, max_iter=1000))
        for strength in (1, 0.01, 100)
    )
    return {
        "logistic": _best(logistic, data),
        "tree": fit_tree(data, seed),
        "majority": _best([DummyClassifier(strategy="most_frequent")], data),
    }


def balanced_accuracy(
    labels: np.ndarray, decisions: np.ndarray, weights: np.ndarray | None = None
) -> float:
    """Return the mean recall of the classes that are among the labels."""
    totals = np.bincount(labels, weights)
    hits = np.bincount(labels, (decisions == labels) * (1 if weights is None else weights))
    return float(np.mean(hits[totals > 0] / totals[totals > 0]))


def classification_metrics(labels: np.ndarray, decisions: np.ndarray) -> dict[str, float]:
    """Precision and recall are of class 1, or the mean over classes if there are more than two."""
    average = "binary" if max(labels.max(), decisions.max()) < 2 else "macro"
    precision, recall, _, _ = metrics.precision_recall_fscore_support(
        labels, decisions, average=average, zero_division=0
    )
    accuracy = np.mean(labels == decisions)
    return {"accuracy": float(accuracy), "precision": float(precision), "recall": float(recall)}
