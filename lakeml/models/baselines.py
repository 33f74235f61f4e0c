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

from lakeml.data.datasets import Dataset


def _best(candidates: Iterable[Any], data: Dataset) -> Any:
    fitted = [candidate.fit(data.train.x, data.train.y) for candidate in candidates]
    return max(fitted, key=lambda each: each.score(data.validation.x, data.validation.y))


def fit_baselines(data: Dataset, seed: int) -> dict[str, Any]:
    """Each is fitted on the training rows, and tuned on the validation rows."""
    logistic = (
        make_pipeline(StandardScaler(), LogisticRegression(C=strength, max_iter=1000))
        for strength in (1, 0.01, 100)
    )
    trees = (
        DecisionTreeClassifier(
            criterion=rule, max_depth=3, min_samples_leaf=leaf, random_state=seed
        )
        for rule in ("gini", "entropy")
        for leaf in (1, 20)
    )
    return {
        "logistic": _best(logistic, data),
        "tree": _best(trees, data),
        "majority": _best([DummyClassifier(strategy="most_frequent")], data),
    }


def classification_metrics(labels: np.ndarray, decisions: np.ndarray) -> dict[str, float]:
    """Precision and recall are of class 1, or the mean over classes if there are more than two."""
    average = "binary" if max(labels.max(), decisions.max()) < 2 else "macro"
    precision, recall, _, _ = metrics.precision_recall_fscore_support(
        labels, decisions, average=average, zero_division=0
    )
    accuracy = np.mean(labels == decisions)
    return {"accuracy": float(accuracy), "precision": float(precision), "recall": float(recall)}
