"""The classifiers of windows. Each learns from training rows, and chooses on validation rows."""

from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

from lakeml.config.schema import Config
from lakeml.data.datasets import Dataset, Split
from lakeml.data.trace import TraceInfo
from lakeml.errors import LakemlError
from lakeml.models.model import Model
from lakeml.models.quantizer import quantize
from lakeml.models.training import train
from lakeml.subsystems.readahead import kml
from lakeml.subsystems.readahead.params import CLASSES

# None of these depends on a machine's speed.
OUR_FEATURES = ["forward", "backward", "jumps", "device_writing"]
_VALIDATION_SHARE = 0.2


def _dataset(rows: pd.DataFrame, features: list[str]) -> Dataset:
    """The end of each `run` is for validation."""
    late = rows.groupby("run").label.transform(lambda run: np.arange(len(run))[::-1] / len(run))
    held = (late < _VALIDATION_SHARE) & rows.duplicated("run")
    if not held.any():
        raise LakemlError("no run has two windows: keep the windows in the order of their runs")
    early, later = (
        Split(part[features], part.label.to_numpy(np.int64)) for part in (rows[~held], rows[held])
    )
    return Dataset(kml.NAME, features, len(CLASSES), early, later, later, TraceInfo.of(rows))


def _best_trees(candidates: list[object], rows: pd.DataFrame, features: list[str]) -> Model:
    """The first of the best on the validation rows, fitted again on all."""
    data = _dataset(rows, features)

    def score(trees: DecisionTreeClassifier) -> float:
        return float(trees.fit(data.train.x, data.train.y).score(*vars(data.validation).values()))

    best: DecisionTreeClassifier = max(candidates, key=score)
    return quantize(best.fit(rows[features], rows.label), rows[features], precision="int16")


def fit(policy: str, rows: pd.DataFrame, config: Config, seed: int) -> Model:
    """``rows`` have features, a `label` and a `run`. Given KML's five alone, lakeml uses those."""
    if policy == "kml":
        model = replace(config.model, balanced=True)
        return train(_dataset(rows, kml.FEATURES), model, config.quantize, seed)
    # With the classes weighed alike, entropy first parts the scans from the random reads.
    common = {"class_weight": "balanced", "random_state": seed}
    rules = [common | {"criterion": rule} for rule in ("entropy", "gini")]
    if policy == "threshold":
        stumps = [DecisionTreeClassifier(max_depth=1, **rules[0])]
        return _best_trees(stumps, rows, ["mean_step"])
    leaves = [rule | {"min_samples_leaf": least} for rule in rules for least in (1, 5)]
    if policy == "kml-tree":
        trees = [DecisionTreeClassifier(max_leaf_nodes=30, **each) for each in leaves]
        return _best_trees(trees, rows, kml.FEATURES)
    if set(OUR_FEATURES) <= set(rows.columns):
        trees = [DecisionTreeClassifier(max_leaf_nodes=n, **rules[0]) for n in (4, 8, 16, 30)]
        return _best_trees(trees, rows, OUR_FEATURES)
    return _best_trees([RandomForestClassifier(50, **each) for each in leaves], rows, kml.FEATURES)
