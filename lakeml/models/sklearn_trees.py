"""Reads the trees of scikit-learn's own estimators."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn import config_context, ensemble, tree
from sklearn.base import is_classifier, is_regressor
from sklearn.utils.validation import check_array

from lakeml.models.arrays import Floats
from lakeml.models.nodes import Nodes, joined, lay_out
from lakeml.models.preprocessing import dense
from lakeml.models.raw_trees import Ensemble
from lakeml.models.trees import LEAF_BITS

AVERAGED = (
    tree.DecisionTreeClassifier,
    tree.DecisionTreeRegressor,
    ensemble.RandomForestClassifier,
    ensemble.RandomForestRegressor,
    ensemble.ExtraTreesClassifier,
    ensemble.ExtraTreesRegressor,
)
BOOSTED = (ensemble.GradientBoostingClassifier, ensemble.GradientBoostingRegressor)
HISTOGRAM = (ensemble.HistGradientBoostingClassifier, ensemble.HistGradientBoostingRegressor)
_ROOT = np.zeros(1, np.int64)


def _read_tree(fitted: Any, weight: float) -> Nodes:
    nodes = fitted.tree_
    value = nodes.value[:, 0] * weight
    if value.shape[1] == 2:
        value = value[:, 1:] - value[:, :1]
    elif is_classifier(fitted) and value.shape[1] == 1:
        value = np.zeros_like(value)
    is_leaf = nodes.children_left < 0
    return Nodes(
        np.zeros(value.shape[1]),
        _ROOT,
        *(nodes.children_left, nodes.children_right, nodes.feature * ~is_leaf),
        *(nodes.threshold, nodes.missing_go_to_left == 0, value * is_leaf[:, None]),
    )


def _read_histogram_tree(predictor: Any) -> Nodes:
    nodes = predictor.nodes
    is_leaf = nodes["is_leaf"] > 0
    # The categories of a set go left here, and right in Nodes.
    swaps = (nodes["is_categorical"] > 0) & ~is_leaf
    children = np.array([nodes["left"], nodes["right"]], np.int64)
    left, right = np.where(is_leaf, -1, np.where(swaps, children[::-1], children))
    bits = np.unpackbits(predictor.raw_left_cat_bitsets.view(np.uint8), axis=1, bitorder="little")
    sets = {int(at): np.flatnonzero(bits[nodes["bitset_idx"][at]]) for at in np.flatnonzero(swaps)}
    return Nodes(
        np.zeros(1),
        _ROOT,
        *(left, right, nodes["feature_idx"].astype(np.int64), nodes["num_threshold"]),
        (nodes["missing_go_to_left"] == 0) != swaps,
        (nodes["value"] * is_leaf)[:, None],
        sets,
    )


def break_ties(nodes: Nodes, preference: Floats) -> Nodes:
    """Bias the scores by slightly more than the leaves' rounding error, to settle ties."""
    rounding = (len(nodes.root) + 2) * np.abs(nodes.value).max() / 2**LEAF_BITS
    return replace(nodes, base=nodes.base + rounding * preference)


def _read_boosted(estimator: Any) -> Nodes:
    """Read plain boosting. Its base is the raw prediction for any row, minus the trees' sum."""
    row = np.zeros((1, estimator.n_features_in_))
    raw = estimator.decision_function(row) if is_classifier(estimator) else estimator.predict(row)
    trees = [_read_tree(stage, estimator.learning_rate) for stage in estimator.estimators_.flat]
    nodes = replace(joined(trees), base=np.zeros(raw.size))
    return replace(nodes, base=raw.ravel() - lay_out(nodes)[0].scores(row)[0])


def _compared(dtype: type, table: Any) -> np.ndarray:
    with config_context(assume_finite=True):
        return np.asarray(check_array(dense(table), dtype=dtype))


def read_trees(estimator: Any, settles_ties: bool = True) -> Ensemble:
    """Read an estimator's trees. With ``settles_ties``, tied scores get its own decision."""
    if isinstance(estimator, HISTOGRAM):
        # scikit-learn has no public accessor for these trees.
        trees = [_read_histogram_tree(nodes) for step in estimator._predictors for nodes in step]
        nodes = replace(joined(trees), base=np.ravel(estimator._baseline_prediction).astype(float))
        return Ensemble(nodes, partial(_compared, np.float64), accepts_missing=True)
    settles_ties &= not is_regressor(estimator)
    if isinstance(estimator, BOOSTED):
        nodes = _read_boosted(estimator)
        # Unlike the others, this classifier gives a score of 0 to the second class.
        if settles_ties and len(nodes.base) == 1:
            nodes = break_ties(nodes, np.ones(1))
    else:
        fitted = getattr(estimator, "estimators_", [estimator])
        nodes = joined([_read_tree(member, 1 / len(fitted)) for member in fitted])
        if settles_ties and len(fitted) > 1:
            nodes = break_ties(nodes, -np.arange(1.0, len(nodes.base) + 1))
    return Ensemble(nodes, partial(_compared, np.float32), _accepts_missing(estimator))


def _accepts_missing(estimator: Any) -> bool:
    """Return whether the estimator predicts on NaN, which depends on its settings and version."""
    row = np.full((1, estimator.n_features_in_), np.nan)
    names = getattr(estimator, "feature_names_in_", None)
    try:
        estimator.predict(row if names is None else pd.DataFrame(row, columns=names))
    except ValueError:
        return False
    return True
