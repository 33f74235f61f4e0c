"""KML's method: trains classifiers of a device's workload, and scores them on unseen runs."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import confusion_matrix
from sklearn.tree import DecisionTreeClassifier

from lakeml import lab
from lakeml.data.datasets import Dataset, Split
from lakeml.data.trace import TraceInfo
from lakeml.errors import LakemlError
from lakeml.models.model import Model
from lakeml.models.quantizer import quantize
from lakeml.subsystems.readahead import kml
from lakeml.subsystems.readahead.params import CLASSES, UNSEEN
from lakeml.subsystems.readahead.runs import Policy
from lakeml.subsystems.readahead.sweep import SizeSweep

__all__ = ["score_classifier", "train_classifier"]

_VALIDATION_SHARE = 0.2


def _dataset(rows: pd.DataFrame, features: list[str]) -> Dataset:
    """Split labelled windows, holding out the end of each run for validation."""
    left = rows.groupby("run").label.transform(lambda run: np.arange(len(run))[::-1] / len(run))
    is_held_out = (left < _VALIDATION_SHARE) & rows.duplicated("run")
    if not is_held_out.any():
        raise LakemlError("no run has two windows: keep the windows in the order of their runs")
    parts = rows[~is_held_out], rows[is_held_out]
    splits = (Split(part[features], part.label.to_numpy(np.int64)) for part in parts)
    info = TraceInfo.of(rows)
    return Dataset.from_splits(kml.NAME, *splits, classes=len(CLASSES), trace_info=info)


def _fit_best(candidates: list[Any], rows: pd.DataFrame, features: list[str], refit: bool) -> Model:
    """Choose the estimator with the best validation accuracy."""
    data = _dataset(rows, features)
    fitted = (candidate.fit(data.train.x, data.train.y) for candidate in candidates)
    scores = [estimator.score(data.validation.x, data.validation.y) for estimator in fitted]
    best = candidates[np.argmax(scores)]
    if refit:
        best.fit(rows[features], rows.label)
    model = quantize(best, rows[features], precision="int16")
    model.provenance["validation"] = {"score": float(max(scores))}
    return model


def fit_classifier(
    run: lab.Run, policy: str, rows: pd.DataFrame, seed: int, refit: bool = False
) -> Model:
    """Train a policy's model on windows that have KML's features, a ``label`` and a ``run``.

    With ``refit``, trees are fitted again on all rows once their settings have been chosen.
    """
    if policy == "kml":
        return lab.fit(run, _dataset(rows, kml.FEATURES), seed)
    # With balanced classes, the entropy criterion first separates scans from random reads.
    entropy = {"criterion": "entropy", "class_weight": "balanced", "random_state": seed}
    if policy == "threshold":
        stump = DecisionTreeClassifier(max_depth=1, **entropy)
        return _fit_best([stump], rows, ["mean_step"], refit)
    grid = [
        entropy | {"criterion": criterion, "min_samples_leaf": leaf}
        for criterion in ("entropy", "gini")
        for leaf in (1, 5)
    ]
    estimator = {
        # Three thresholds are the fewest that can tell four classes apart.
        lab.BEST_RULE: partial(DecisionTreeClassifier, max_leaf_nodes=len(CLASSES)),
        "kml-tree": partial(DecisionTreeClassifier, max_leaf_nodes=30),
        "lakeml": partial(RandomForestClassifier, 50),
    }[policy]
    return _fit_best([estimator(**point) for point in grid], rows, kml.FEATURES, refit)


def train_classifier(run: lab.Run, sweep: SizeSweep, name: str, seed: int) -> Policy:
    """Train the model of ``threshold``, ``kml`` or ``kml-tree`` on the sweep's windows."""
    model = fit_classifier(run, name, sweep.labelled_windows(training=True), seed)
    return Policy(model=model, class_kib=sweep.class_kib)


def score_classifier(run: lab.Run, sweep: SizeSweep, name: str, policy: Policy) -> pd.DataFrame:
    """Add a model's accuracy on unseen runs to the results, and return its confusion matrix."""
    assert policy.model
    rows, sizes = sweep.labelled_windows(training=False), np.array(policy.class_kib)
    predictions = policy.model.predict(rows)
    shares = {
        "accuracy": np.mean(predictions == rows.label),
        "readahead_accuracy": np.mean(sizes[predictions] == sizes[rows.label]),
    }
    run.results.add(UNSEEN, name, shares, "fraction", sweep.source)
    counts = confusion_matrix(rows.label, predictions, labels=range(len(CLASSES)))
    return pd.DataFrame(counts, list(CLASSES), list(CLASSES))
