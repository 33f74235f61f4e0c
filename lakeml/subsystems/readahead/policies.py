"""Trains the classifiers of access patterns, and scores them on unseen runs."""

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
from lakeml.subsystems.readahead.params import CLASSES, UNSEEN, ReadaheadParameters
from lakeml.subsystems.readahead.runs import Policy
from lakeml.subsystems.readahead.sweep import SizeSweep

__all__ = ["score_classifier", "train_policy"]

# The features of the policy lakeml. None of them depends on the machine's speed.
_PER_FILE_FEATURES = ["forward", "backward", "jumps", "device_writing"]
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


def _fit_best(candidates: list[Any], rows: pd.DataFrame, features: list[str]) -> Model:
    """Choose the estimator with the best validation accuracy, and refit it on all rows."""
    data = _dataset(rows, features)
    fitted = (candidate.fit(data.train.x, data.train.y) for candidate in candidates)
    scores = [estimator.score(data.validation.x, data.validation.y) for estimator in fitted]
    best = candidates[np.argmax(scores)].fit(rows[features], rows.label)
    model = quantize(best, rows[features], precision="int16")
    model.provenance["validation"] = {"score": float(max(scores))}
    return model


def fit_classifier(run: lab.Run, policy: str, rows: pd.DataFrame, seed: int) -> Model:
    """Train a policy's model on windows that have features, a ``label`` and a ``run``."""
    if policy == "kml":
        return lab.fit(run, _dataset(rows, kml.FEATURES), seed)
    # With balanced classes, the entropy criterion first separates scans from random reads.
    entropy = {"criterion": "entropy", "class_weight": "balanced", "random_state": seed}
    if policy == "threshold":
        return _fit_best([DecisionTreeClassifier(max_depth=1, **entropy)], rows, ["mean_step"])
    grid = [
        entropy | {"criterion": criterion, "min_samples_leaf": leaf}
        for criterion in ("entropy", "gini")
        for leaf in (1, 5)
    ]
    if policy == "kml-tree":
        trees = [DecisionTreeClassifier(max_leaf_nodes=30, **point) for point in grid]
        return _fit_best(trees, rows, kml.FEATURES)
    if set(_PER_FILE_FEATURES) <= set(rows.columns):
        trees = [DecisionTreeClassifier(max_leaf_nodes=n, **entropy) for n in (4, 8, 16, 30)]
        return _fit_best(trees, rows, _PER_FILE_FEATURES)
    # KML's published windows have only its own five features.
    return _fit_best([RandomForestClassifier(50, **point) for point in grid], rows, kml.FEATURES)


def train_policy(run: lab.Run, sweep: SizeSweep, name: str, seed: int) -> Policy:
    """Train and save the model of ``threshold``, ``kml``, ``kml-tree`` or ``lakeml``."""
    scope = "file" if name == "lakeml" else "device"
    model = fit_classifier(run, name, sweep.labelled_windows(scope, training=True), seed)
    ReadaheadParameters(sweep.window_ms, [*sweep.class_kib]).record_in(model.provenance)
    run.save_model(model, seed, name)
    return Policy(model=model, scope=scope, class_kib=sweep.class_kib)


def score_classifier(run: lab.Run, sweep: SizeSweep, name: str, policy: Policy) -> pd.DataFrame:
    """Add a model's accuracy on unseen runs to the results, and return its confusion matrix."""
    assert policy.model
    rows, sizes = sweep.labelled_windows(policy.scope, training=False), np.array(policy.class_kib)
    predictions = policy.model.predict(rows)
    shares = {
        "accuracy": np.mean(predictions == rows.label),
        "readahead_accuracy": np.mean(sizes[predictions] == sizes[rows.label]),
    }
    run.results.add(UNSEEN, name, shares, "fraction", sweep.source)
    counts = confusion_matrix(rows.label, predictions, labels=range(len(CLASSES)))
    return pd.DataFrame(counts, list(CLASSES), list(CLASSES))
