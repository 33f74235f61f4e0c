"""Reads a fitted scikit-learn estimator as a float model."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn import config_context, dummy, ensemble, linear_model, preprocessing, svm, tree
from sklearn.base import is_classifier, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_array, check_is_fitted

from lakeml.errors import LakemlError
from lakeml.kernel.abi import Head
from lakeml.models.agreement import margins, matches
from lakeml.models.arrays import Columns, Floats, Ints, as_floats
from lakeml.models.floating import FloatDense, FloatForest, FloatModel, FloatNet
from lakeml.models.original import Original
from lakeml.models.reference import decide
from lakeml.models.thresholds import on_raw_features
from lakeml.models.trees import LEAF_BITS
from lakeml.ui.progress import note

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
# Rounding may flip a decision whose margin is below this share of the median margin.
_ROUNDING = 1e-3


@dataclass(frozen=True)
class _Tree:
    """One tree's nodes, whichever kind of estimator it came from."""

    is_leaf: np.ndarray
    left: Ints
    right: Ints
    input: Ints
    threshold: Floats
    value: Floats


def _read_tree(fitted: Any, weight: float) -> _Tree:
    nodes = fitted.tree_
    value = nodes.value[:, 0] * weight
    if value.shape[1] == 2:
        value = value[:, 1:] - value[:, :1]
    elif is_classifier(fitted) and value.shape[1] == 1:
        value = np.zeros_like(value)
    children = (nodes.children_left, nodes.children_right)
    return _Tree(nodes.children_left < 0, *children, nodes.feature, nodes.threshold, value)


def _read_histogram_tree(predictor: Any) -> _Tree:
    nodes = predictor.nodes
    members = (nodes[name] for name in ("left", "right", "feature_idx", "num_threshold"))
    left, right, input, threshold = members
    return _Tree(nodes["is_leaf"] > 0, left, right, input, threshold, nodes["value"][:, None])


def _forest(trees: list[_Tree], outputs: int) -> FloatForest:
    """Lay out the trees breadth first, so that a node's two children are adjacent."""
    roots, parts, count = [], [], 0
    for nodes in trees:
        roots.append(count)
        level = np.array([0])
        while len(level):
            is_leaf, own = nodes.is_leaf[level], count + np.arange(len(level))
            count += len(level)
            left = np.where(is_leaf, own, count + 2 * (np.cumsum(~is_leaf) - 1))
            threshold = np.where(is_leaf, np.inf, nodes.threshold[level])
            value = nodes.value[level] * is_leaf[:, None]
            parts.append((threshold, left, np.where(is_leaf, 0, nodes.input[level]), value))
            inner = level[~is_leaf]
            level = np.column_stack([nodes.left[inner], nodes.right[inner]]).ravel()
    return FloatForest(
        np.zeros(outputs), np.array(roots), *map(np.concatenate, zip(*parts, strict=True))
    )


def _boosted(estimator: Any, trees: list[_Tree], inputs: int) -> FloatForest:
    """Build a boosted forest. Its base is the raw prediction for any row, minus the trees' sum."""
    row = np.zeros((1, inputs))
    raw = estimator.decision_function(row) if is_classifier(estimator) else estimator.predict(row)
    forest = _forest(trees, raw.size)
    return replace(forest, base=raw.ravel() - forest.scores(row)[0])


def _break_ties(forest: FloatForest, preference: Floats) -> FloatForest:
    """Bias the scores by slightly more than the leaves' rounding error, to settle ties."""
    rounding = (len(forest.root) + 2) * np.abs(forest.value).max() / 2**LEAF_BITS
    return replace(forest, base=forest.base + rounding * preference)


def _unsupported_setting(estimator: Any) -> str | None:
    """Return a setting that the engine cannot reproduce, with advice, or None if there is none."""
    get = vars(estimator).get
    if isinstance(estimator, _BOOSTED):
        start = estimator.init_
        is_dummy = isinstance(start, dummy.DummyClassifier | dummy.DummyRegressor)
        if start != "zero" and (not is_dummy or start.strategy == "stratified"):
            return f"init={start!r}, whose prediction differs from row to row: leave init out"
    if get("is_categorical_") is not None:
        return "categorical_features: encode those features as numbers"
    if get("loss") in ("poisson", "gamma"):
        return f"loss={estimator.loss!r}: use the default loss, on the target's logarithm"
    if isinstance(estimator, linear_model.PoissonRegressor | linear_model.GammaRegressor) or (
        isinstance(estimator, linear_model.TweedieRegressor)
        and (estimator.link == "log" or (estimator.link == "auto" and estimator.power > 0))
    ):
        return "link='log': use a model with the default loss, on the target's logarithm"
    if isinstance(estimator, svm.SVC | svm.NuSVC | svm.SVR | svm.NuSVR):
        if estimator.kernel != "linear":
            return f"kernel={estimator.kernel!r}: use kernel='linear', or an MLP"
        if len(get("classes_", ())) > 2:
            return "one-versus-one votes among several classes: use LinearSVC"
    if get("activation") == "identity":
        return "activation='identity': use a linear model"
    return None


def _convert(estimator: Any, inputs: int) -> FloatModel:
    if isinstance(estimator, _TREES + _AVERAGED):
        fitted = getattr(estimator, "estimators_", [estimator])
        trees = [_read_tree(member, 1 / len(fitted)) for member in fitted]
        forest = _forest(trees, trees[0].value.shape[1])
        if is_regressor(estimator) or len(trees) == 1:
            return forest
        return _break_ties(forest, -np.arange(1.0, forest.outputs + 1))
    if isinstance(estimator, _BOOSTED):
        trees = [_read_tree(stage, estimator.learning_rate) for stage in estimator.estimators_.flat]
        forest = _boosted(estimator, trees, inputs)
        # Unlike the others, this classifier gives a score of 0 to the second class.
        is_binary = is_classifier(estimator) and forest.outputs == 1
        return _break_ties(forest, np.ones(1)) if is_binary else forest
    if isinstance(estimator, _HISTOGRAM):
        # scikit-learn has no public accessor for these trees.
        trees = [_read_histogram_tree(nodes) for step in estimator._predictors for nodes in step]
        return _boosted(estimator, trees, inputs)
    if hasattr(estimator, "coefs_"):
        activation = _ACTIVATIONS.get(estimator.activation, estimator.activation)
        pairs = zip(estimator.coefs_, estimator.intercepts_, strict=True)
        *hidden, last = (
            FloatDense(weights.T.astype(float), bias.astype(float), activation)
            for weights, bias in pairs
        )
        return FloatNet.plain([*hidden, replace(last, activation="none")])
    if hasattr(estimator, "coef_"):
        dense = estimator.coef_.toarray() if issparse(estimator.coef_) else estimator.coef_
        weights = np.atleast_2d(dense).astype(np.float64)
        return FloatNet.plain([FloatDense(weights, np.zeros(len(weights)) + estimator.intercept_)])
    raise LakemlError(
        f"cannot quantize {type(estimator).__name__}: use a linear model, an MLP, a decision tree, "
        "a random forest or gradient boosting in its place"
    )


def _is_logarithm(step: Any) -> bool:
    return getattr(step, "func", None) is np.log1p and not step.kw_args


def _check_steps(steps: list[Any]) -> None:
    for index, step in enumerate(steps):
        if getattr(step, "clip", False):
            raise LakemlError(f"cannot quantize a {type(step).__name__} that clips: set clip=False")
        if not (type(step) in _SCALERS or (index == 0 and _is_logarithm(step))):
            raise LakemlError(
                f"cannot quantize {type(step).__name__} in a pipeline: use scalers in its place, "
                "after an optional FunctionTransformer(np.log1p)"
            )


def _with_input_scaling(net: FloatNet, steps: list[Any]) -> FloatNet:
    """Fold a pipeline's earlier steps into the network's input scaling."""
    offset, scale = net.offset, net.scale
    for step in steps:
        if not _is_logarithm(step):
            zero, far = step.inverse_transform(np.outer([0, 2.0**60], np.ones(len(offset))))
            offset, scale = offset + zero * scale, scale * (far - zero) / 2**60
    return replace(net, offset=offset, scale=scale, log=net.log | any(map(_is_logarithm, steps)))


def _steps(estimator: Any) -> list[Any]:
    """Return the steps of an estimator, with pipelines and searches unwrapped."""
    estimator = getattr(estimator, "best_estimator_", estimator)
    if isinstance(estimator, Pipeline):
        return [inner for _, step in estimator.steps for inner in _steps(step)]
    return [] if estimator in (None, "passthrough") else [estimator]


@contextmanager
def _without_warnings() -> Iterator[None]:
    """Suppress the warnings that lakeml's own synthetic rows would cause."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.filterwarnings("ignore", "X (does not have valid|has) feature names")
        yield


def _table(estimator: Any, columns: Columns) -> Any:
    """Return rows in the form that the estimator was fitted on, keeping each column's dtype."""
    names = getattr(estimator, "feature_names_in_", None)
    if names is None and len({column.dtype for column in columns}) == 1:
        return np.column_stack(columns)
    return pd.DataFrame(
        dict(zip(range(len(columns)) if names is None else names, columns, strict=True))
    )


def _transformed_rows(estimator: Any, columns: Columns) -> np.ndarray:
    *before, last = _steps(estimator)
    rows = _table(estimator, columns)
    with config_context(assume_finite=True):
        for step in before:
            rows = step.transform(rows)
        dtype = np.float64 if isinstance(last, _HISTOGRAM) else np.float32
        return np.asarray(check_array(rows, dtype=dtype))


def _check_conversion(
    name: str, net: FloatNet, head: Head, rows: Floats, expected: np.ndarray
) -> None:
    """Raise if the converted network differs from the estimator by more than rounding errors."""
    scores = net.scores(rows)
    differ = ~matches(head, decide(head, scores), expected)
    if head != Head.REGRESSION:
        differ &= margins(scores) > _ROUNDING * np.median(margins(scores))
    if differ.any():
        raise LakemlError(
            f"cannot quantize this {name}: its predict() is not what its weights give, on "
            f"{differ.sum():,} of {len(rows):,} rows. Use a plain linear model or MLP, "
            "and give it rows of 64 bits if they are of 32"
        )


def _predict(estimator: Any, model: FloatModel, head: Head, columns: Columns) -> np.ndarray:
    """Return the estimator's own decisions: indices into its classes, or numbers."""
    last = _steps(estimator)[-1]
    name = type(last).__name__
    try:
        with _without_warnings():
            expected = np.asarray(estimator.predict(_table(estimator, columns)))
    except ValueError as error:
        raise LakemlError(f"the {name} cannot predict these rows: {error}") from error
    if expected.size != len(columns[0]):
        raise LakemlError(f"cannot quantize a {name} with several targets: fit one for each")
    if head == Head.REGRESSION:
        expected = expected.ravel().astype(
            np.float32 if expected.dtype == np.float32 else np.float64
        )
    else:
        expected = pd.Index(last.classes_).get_indexer(pd.Index(expected.ravel())).astype(np.int16)
        if expected.min() < 0:
            raise LakemlError(f"cannot quantize this {name}: it predicts more than its classes_")
    if isinstance(model, FloatNet):
        _check_conversion(name, model, head, as_floats(columns), expected)
    return expected


def _check_estimator(estimator: Any, inputs: int) -> None:
    *before, last = _steps(estimator)
    name = type(last).__name__
    try:
        check_is_fitted(last)
    except (NotFittedError, TypeError):
        raise LakemlError(f"cannot quantize this {name}: fit it first") from None
    if (takes := getattr(estimator, "n_features_in_", inputs)) != inputs:
        raise LakemlError(f"the {name} takes {takes} inputs, and gets {inputs}")
    if not is_classifier(last) and not is_regressor(last):
        raise LakemlError(f"cannot quantize {name}: use a classifier or a regressor in its place")
    if isinstance(last, _TREES + _AVERAGED) and last.n_outputs_ > 1:
        raise LakemlError(f"cannot quantize a {name} with several targets: fit one for each")
    if setting := _unsupported_setting(last):
        raise LakemlError(f"cannot quantize a {name} with {setting}")
    _check_steps(before)


def from_sklearn(estimator: Any, dtypes: list[np.dtype[Any]]) -> Original:
    """Convert an estimator whose features have these dtypes. Decisions index its ``classes_``."""
    _check_estimator(estimator, len(dtypes))
    *before, last = _steps(estimator)
    last_left = None
    with _without_warnings():
        model = _convert(last, len(dtypes))
        if isinstance(model, FloatNet):
            model = _with_input_scaling(model, before)
        else:
            is_logged = any(map(_is_logarithm, before))
            transform = partial(_transformed_rows, estimator)
            model, last_left = on_raw_features(model, transform, dtypes, is_logged)
    classes = np.asarray(getattr(last, "classes_", []))
    if classes.tolist() != list(range(len(classes))):
        note(f"The model predicts indices from 0, which stand for the classes {classes.tolist()}")
    head = Head.MULTICLASS if model.outputs > 1 else Head.BINARY
    head = Head.REGRESSION if is_regressor(last) else head
    has_log1p = isinstance(model, FloatNet) and bool(model.log.any())
    return Original(model, head, partial(_predict, estimator, model, head), last_left, has_log1p)
