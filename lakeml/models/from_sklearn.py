"""Reads a fitted scikit-learn estimator as a float model."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn import ensemble, preprocessing, tree
from sklearn.base import is_classifier, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from lakeml.errors import LakemlError
from lakeml.kernel.abi import Head
from lakeml.models.arrays import Floats, Ints
from lakeml.models.floating import FloatDense, FloatForest, FloatModel, FloatNet
from lakeml.models.reference import decide
from lakeml.progress import note

_SCALERS = (
    preprocessing.StandardScaler,
    preprocessing.MinMaxScaler,
    preprocessing.MaxAbsScaler,
    preprocessing.RobustScaler,
)
_TREES = (tree.DecisionTreeClassifier, tree.DecisionTreeRegressor)
_AVERAGED = (
    ensemble.RandomForestClassifier,
    ensemble.RandomForestRegressor,
    ensemble.ExtraTreesClassifier,
    ensemble.ExtraTreesRegressor,
)
_BOOSTED = (ensemble.GradientBoostingClassifier, ensemble.GradientBoostingRegressor)
_HISTOGRAM = (ensemble.HistGradientBoostingClassifier, ensemble.HistGradientBoostingRegressor)
_ACTIVATIONS = {"logistic": "sigmoid"}


@dataclass(frozen=True)
class _Tree:
    is_leaf: np.ndarray
    left: Ints
    right: Ints
    input: Ints
    threshold: Floats
    value: Floats


def _classic(fitted: Any, weight: float) -> _Tree:
    nodes = fitted.tree_
    value = nodes.value[:, 0] * weight
    if value.shape[1] == 2:
        value = value[:, 1:] - value[:, :1]
    # These trees round their inputs to 32 bits, which moves each threshold to a rounding boundary.
    below = nodes.threshold.astype(np.float32)
    below = np.where(below > nodes.threshold, np.nextafter(below, -np.inf), below)
    boundary = (below.astype(np.float64) + np.nextafter(below, np.inf)) / 2
    threshold = np.where(
        boundary.astype(np.float32) > below, np.nextafter(boundary, -np.inf), boundary
    )
    children = (nodes.children_left, nodes.children_right)
    return _Tree(nodes.children_left < 0, *children, nodes.feature, threshold, value)


def _histogram(predictor: Any) -> _Tree:
    nodes = predictor.nodes
    if nodes["is_categorical"].any():
        raise LakemlError("cannot quantize categorical splits: encode those features as numbers")
    members = (nodes[name] for name in ("left", "right", "feature_idx", "num_threshold"))
    left, right, input, threshold = members
    return _Tree(nodes["is_leaf"] > 0, left, right, input, threshold, nodes["value"][:, None])


def _forest(trees: list[_Tree], outputs: int) -> FloatForest:
    """Lays each tree out a level at a time, so that siblings are neighbours."""
    roots, parts, count = [], [], 0
    for each in trees:
        roots.append(count)
        level = np.array([0])
        while len(level):
            is_leaf, own = each.is_leaf[level], count + np.arange(len(level))
            count += len(level)
            left = np.where(is_leaf, own, count + 2 * (np.cumsum(~is_leaf) - 1))
            threshold = np.where(is_leaf, np.inf, each.threshold[level])
            value = each.value[level] * is_leaf[:, None]
            parts.append((threshold, left, np.where(is_leaf, 0, each.input[level]), value))
            inner = level[~is_leaf]
            level = np.column_stack([each.left[inner], each.right[inner]]).ravel()
    return FloatForest(
        np.zeros(outputs), np.array(roots), *map(np.concatenate, zip(*parts, strict=True))
    )


def _boosted(estimator: Any, trees: list[_Tree], inputs: int) -> FloatForest:
    """What the ensemble starts from is its raw answer, on any row, less its trees'."""
    row = np.zeros((1, inputs))
    raw = estimator.decision_function(row) if is_classifier(estimator) else estimator.predict(row)
    forest = _forest(trees, raw.size)
    return replace(forest, base=raw.ravel() - forest.scores(row)[0])


def _convert(estimator: Any, inputs: int) -> FloatModel:
    if isinstance(estimator, _TREES + _AVERAGED):
        fitted = getattr(estimator, "estimators_", [estimator])
        trees = [_classic(each, 1 / len(fitted)) for each in fitted]
        return _forest(trees, trees[0].value.shape[1])
    if isinstance(estimator, _BOOSTED):
        trees = [_classic(each, estimator.learning_rate) for each in estimator.estimators_.ravel()]
        return _boosted(estimator, trees, inputs)
    if isinstance(estimator, _HISTOGRAM):
        trees = [_histogram(each) for step in estimator._predictors for each in step]
        return _boosted(estimator, trees, inputs)
    if hasattr(estimator, "coefs_"):
        if estimator.activation == "identity":
            raise LakemlError("cannot quantize an MLP without an activation: use a linear model")
        activation = _ACTIVATIONS.get(estimator.activation, estimator.activation)
        pairs = zip(estimator.coefs_, estimator.intercepts_, strict=True)
        *hidden, last = (FloatDense(weights.T, bias, activation) for weights, bias in pairs)
        return FloatNet.plain([*hidden, replace(last, activation="none")])
    if hasattr(estimator, "coef_"):
        dense = estimator.coef_.toarray() if issparse(estimator.coef_) else estimator.coef_
        weights = np.atleast_2d(dense).astype(np.float64)
        return FloatNet.plain([FloatDense(weights, np.zeros(len(weights)) + estimator.intercept_)])
    raise LakemlError(
        f"cannot quantize {type(estimator).__name__}: use a linear model, an MLP, a decision tree, "
        "a random forest or gradient boosting in its place"
    )


def _behind(model: FloatModel, steps: list[Any], inputs: int) -> FloatModel:
    """Fold a pipeline's earlier steps into the model."""
    offset, scale, log = np.zeros(inputs), np.ones(inputs), False
    for index, step in enumerate(steps):
        if index == 0 and getattr(step, "func", None) is np.log1p:
            log = True
        elif getattr(step, "clip", False):
            raise LakemlError(f"cannot quantize a {type(step).__name__} that clips: set clip=False")
        elif isinstance(step, _SCALERS):
            zero, far = step.inverse_transform(np.outer([0, 2.0**20], np.ones(inputs)))
            offset, scale = offset + zero * scale, scale * (far - zero) / 2**20
        else:
            raise LakemlError(
                f"cannot quantize {type(step).__name__} in a pipeline: use scalers in its place, "
                "after an optional FunctionTransformer(np.log1p)"
            )
    if isinstance(model, FloatNet):
        return replace(model, offset=offset, scale=scale, log=np.full(inputs, log))
    threshold = model.threshold * scale[model.input] + offset[model.input]
    return replace(model, threshold=np.expm1(threshold) if log else threshold)


def _steps(estimator: Any) -> list[Any]:
    estimator = getattr(estimator, "best_estimator_", estimator)
    if isinstance(estimator, Pipeline):
        return [inner for _, step in estimator.steps for inner in _steps(step)]
    return [] if estimator in (None, "passthrough") else [estimator]


def from_sklearn(estimator: Any, sample: Floats) -> tuple[FloatModel, str]:
    """The model, and the name of its head. A decision is an index into ``classes_``."""
    *before, last = _steps(estimator)
    name, inputs = type(last).__name__, sample.shape[1]
    try:
        check_is_fitted(last)
    except (NotFittedError, TypeError):
        raise LakemlError(f"cannot quantize this {name}: fit it first") from None
    if (takes := getattr(estimator, "n_features_in_", inputs)) != inputs:
        raise LakemlError(f"the {name} takes {takes} inputs, and gets {inputs}")
    classes = np.asarray(getattr(last, "classes_", []))
    if classes.tolist() != list(range(len(classes))):
        note(f"Decisions count from 0, and stand for the classes {classes.tolist()} in that order")

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        model = _behind(_convert(last, last.n_features_in_), before, inputs)
        wanted = np.asarray(estimator.predict(sample))
    head = Head.MULTICLASS if model.outputs > 1 else Head.BINARY
    head = Head.REGRESSION if is_regressor(last) else head
    found = decide(head, model.scores(sample))
    if wanted.size != len(found):
        raise LakemlError(f"cannot quantize a {name} with several targets: fit one for each")
    if head == Head.REGRESSION:
        same = np.isclose(found, wanted.ravel(), 1e-4, 1e-4 * np.abs(wanted).max())
    else:
        same = np.take(classes, found, mode="clip") == wanted if len(classes) else np.False_
    # A row can lie on a tie that rounding breaks the other way.
    if np.mean(same) < 0.95:
        raise LakemlError(
            f"cannot quantize this {name}: its predict() is more than its trees' or weights' sum; "
            "use the default loss, and one-versus-rest for several classes"
        )
    return model, head.name.lower()
