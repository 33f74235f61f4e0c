"""Reads a fitted estimator as a float model: one of scikit-learn, LightGBM or XGBoost."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn import dummy, linear_model, svm
from sklearn.base import is_classifier, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.multiclass import OneVsRestClassifier
from sklearn.utils.validation import check_is_fitted

from lakeml.errors import LakemlError
from lakeml.kernel.abi import Head
from lakeml.models import boosters, from_lightgbm, raw_trees, sklearn_nets
from lakeml.models.agreement import margins, matches
from lakeml.models.arrays import Columns, Floats, Rows, as_floats
from lakeml.models.floating import FloatNetwork
from lakeml.models.from_treelite import Booster
from lakeml.models.missing import completed
from lakeml.models.nodes import in_turns, joined
from lakeml.models.original import Original, booster_library
from lakeml.models.preprocessing import ALLOW_UNKNOWN, Preprocessing, steps_of, used_places
from lakeml.models.raw_trees import Ensemble
from lakeml.models.reference import decide
from lakeml.models.sklearn_trees import AVERAGED, BOOSTED, HISTOGRAM, break_ties, read_trees
from lakeml.ui.progress import note

# Rounding may flip a decision whose margin is below this share of the median margin.
_ROUNDING = 1e-3


def _unsupported_setting(estimator: Any) -> str | None:
    """Return a setting that the engine cannot reproduce, with advice, or None if there is none."""
    get = vars(estimator).get
    if isinstance(estimator, BOOSTED):
        start = estimator.init_
        is_dummy = isinstance(start, dummy.DummyClassifier | dummy.DummyRegressor)
        if start != "zero" and (not is_dummy or start.strategy == "stratified"):
            return f"init={start!r}, whose prediction differs from row to row: leave init out"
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
    if isinstance(estimator, OneVsRestClassifier):
        if estimator.multilabel_:
            return "several labels for each row: fit one model for each"
        if any(steps_of(member) != [member] for member in estimator.estimators_):
            return "a pipeline or a search inside it: put it inside those instead"
        if not is_classifier(estimator.estimator):
            return "a regressor inside it: use a classifier"
    if get("activation") == "identity":
        return "activation='identity': use a linear model"
    return None


@contextmanager
def _without_warnings() -> Iterator[None]:
    """Suppress the warnings that lakeml's own synthetic rows would cause."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.filterwarnings("ignore", "X (does not have valid|has) feature names")
        warnings.filterwarnings("ignore", "Found unknown categories|Skipping features without")
        yield


def _check_conversion(
    name: str, net: FloatNetwork, head: Head, rows: Floats, expected: np.ndarray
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


def _predict(estimator: Any, steps: Preprocessing, original: Original, rows: Columns) -> np.ndarray:
    """Return the estimator's own decisions: indices into its classes, or numbers."""
    last, head = steps_of(estimator)[-1], original.head
    name = type(last).__name__
    try:
        with _without_warnings():
            expected = np.asarray(estimator.predict(steps.table(rows)))
    except ValueError as error:
        why = str(error).partition("\n")[0]
        raise LakemlError(f"the {name} cannot predict these rows: {why}") from error
    if expected.size != len(rows[0]):
        raise LakemlError(f"cannot quantize a {name} with several targets: fit one for each")
    if head == Head.REGRESSION:
        expected = expected.ravel().astype(
            np.float32 if expected.dtype == np.float32 else np.float64
        )
    else:
        expected = pd.Index(last.classes_).get_indexer(pd.Index(expected.ravel())).astype(np.int16)
        if expected.min() < 0:
            raise LakemlError(f"cannot quantize this {name}: it predicts more than its classes_")
    if isinstance(net := original.floating, FloatNetwork):
        _check_conversion(name, net, head, as_floats(completed(rows, original.missing)), expected)
    return expected


def _boosted_predict(booster: Booster, steps: Preprocessing, rows: Columns) -> np.ndarray:
    assert booster.predict
    with _without_warnings():
        if booster.ensemble.coded and not steps.steps:
            # Doubles, which a table with missing values would have, cannot hold every category.
            return booster.predict(pd.DataFrame(dict(enumerate(rows))))
        return booster.predict(steps.transform(rows))


def _check_estimator(last: Any) -> None:
    name = type(last).__name__
    if name == "Booster" and booster_library(last):
        return
    try:
        check_is_fitted(last)
    except (NotFittedError, TypeError):
        raise LakemlError(f"cannot quantize this {name}: fit it first") from None
    if booster_library(last):
        return
    if not is_classifier(last) and not is_regressor(last):
        raise LakemlError(f"cannot quantize {name}: use a classifier or a regressor in its place")
    if isinstance(last, AVERAGED) and last.n_outputs_ > 1:
        raise LakemlError(f"cannot quantize a {name} with several targets: fit one for each")
    if setting := _unsupported_setting(last):
        raise LakemlError(f"cannot quantize a {name} with {setting}")
    if isinstance(last, OneVsRestClassifier):
        for member in last.estimators_:
            _check_estimator(member)


def fitted_names(estimator: Any, rows: Rows) -> list[str] | None:
    """Return the names of the columns that an estimator was fitted on and reads, if it has any."""
    first, *_ = steps_of(estimator) or [None]
    names = getattr(first, "feature_names_in_", None)
    if (library := booster_library(first)) and type(first).__name__ == "Booster":
        names = first.feature_name() if library == "lightgbm" else first.feature_names
    if names is None:
        return None
    if library == "lightgbm":
        return from_lightgbm.feature_names(names, getattr(rows, "columns", ()))
    return [str(names[place]) for place in used_places(first) or range(len(names))]


def _members(estimator: Any) -> list[Any]:
    return estimator.estimators_ if isinstance(estimator, OneVsRestClassifier) else [estimator]


def _has_trees(estimator: Any) -> bool:
    first = _members(estimator)[0]
    return isinstance(first, AVERAGED + BOOSTED + HISTOGRAM) or bool(booster_library(first))


def _preprocessing(estimator: Any, inputs: int, rows: Rows) -> Preprocessing:
    *before, last = steps = steps_of(estimator)
    takes = getattr(steps[0], "n_features_in_", inputs)
    if inputs not in (takes, len(used_places(steps[0]) or ())):
        raise LakemlError(f"the {type(last).__name__} takes {takes} inputs, and gets {inputs}")
    names = getattr(steps[0], "feature_names_in_", None)
    if booster_library(steps[0]):
        # A booster takes either form, and LightGBM rounds large integers differently in each.
        names = [f"x{index}" for index in range(inputs)] if hasattr(rows, "columns") else None
    preprocessing = Preprocessing.of(before, names, inputs)
    if preprocessing.allowed_values and _has_trees(last):
        raise LakemlError(
            "cannot quantize trees after an encoder that refuses unknown categories, since the "
            f"kernel can meet any value and trees cannot abstain: {ALLOW_UNKNOWN}"
        )
    return preprocessing


def _read_booster(fitted: Any, steps: Preprocessing, categorical: Sequence[int]) -> Booster:
    example = steps.transform(list(np.ones((steps.inputs, 1))))
    places = [] if steps.steps else categorical
    booster = boosters.read_object(fitted, booster_library(fitted) or "", example, places)
    name, is_number = type(fitted).__name__, booster.head == Head.REGRESSION
    if name != "Booster" and (is_classifier(fitted) if is_number else is_regressor(fitted)):
        raise LakemlError(
            f"cannot quantize a {name} with the objective of a "
            f"{'regression' if is_number else 'classifier'}: choose one of its own kind"
        )
    return booster


def _one_versus_rest(members: list[Any], steps: Preprocessing) -> Ensemble:
    """Return the trees of several binary classifiers as one ensemble, with a score for each."""
    if booster_library(members[0]):
        parts = [_read_booster(member, steps, ()).ensemble for member in members]
        if any(part.coded for part in parts):
            raise LakemlError(
                "cannot quantize a OneVsRestClassifier of boosters on pandas categoricals: use "
                "the booster's own objective for several classes"
            )
    else:
        parts = [read_trees(member, settles_ties=False) for member in members]
    each = [part.nodes for part in parts]
    nodes = replace(joined(each), base=np.concatenate([nodes.base for nodes in each]))
    nodes = in_turns(nodes, np.repeat(np.arange(len(each)), [len(nodes.root) for nodes in each]))
    if len(each) > 1 and isinstance(members[0], AVERAGED):
        nodes = break_ties(nodes, -np.arange(1.0, len(each) + 1))
    return replace(parts[0], nodes=nodes)


def _convert(estimator: Any, steps: Preprocessing, dtypes: list[np.dtype[Any]]) -> Original:
    last = steps_of(estimator)[-1]
    members = _members(last)
    if _has_trees(last):
        is_single = len(members) == 1 and not booster_library(members[0])
        ensemble = read_trees(members[0]) if is_single else _one_versus_rest(members, steps)
        # Histogram-based boosting encodes its categories in a step of its own.
        encoder = getattr(members[0], "_preprocessor", None)
        all_steps = steps.then(encoder) if encoder else steps
        forest, last_left, rules = raw_trees.on_raw_features(ensemble, all_steps, dtypes)
        original = replace(Original.of(forest, Head.BINARY), last_left=last_left, missing=rules)
    else:
        layers = sklearn_nets.side_by_side([sklearn_nets.read_layers(one) for one in members])
        net, rules = sklearn_nets.on_raw_features(layers, steps, dtypes)
        original = replace(Original.of(net, Head.BINARY), has_log1p=any(net.log), missing=rules)
    head = Head.MULTICLASS if original.floating.outputs > 1 else Head.BINARY
    original = replace(original, head=Head.REGRESSION if is_regressor(last) else head)
    return replace(original, decide=partial(_predict, estimator, steps, original))


def from_sklearn(
    estimator: Any, dtypes: list[np.dtype[Any]], rows: Rows = None, categorical: Sequence[int] = ()
) -> Original:
    """Convert an estimator whose features have these dtypes. Decisions index its ``classes_``.

    ``rows`` are as the user gave them, with pandas categoricals as the features ``categorical``.
    """
    last = steps_of(estimator)[-1]
    _check_estimator(last)
    with _without_warnings():
        steps = _preprocessing(estimator, len(dtypes), rows)
        if booster_library(last):
            booster = _read_booster(last, steps, categorical)
            original = boosters.as_original(booster, steps, dtypes)
            original = replace(original, decide=partial(_boosted_predict, booster, steps))
        else:
            original = _convert(estimator, steps, dtypes)
    classes = np.asarray(getattr(last, "classes_", []))
    if classes.tolist() != list(range(len(classes))):
        note(f"The model predicts indices from 0, which stand for the classes {classes.tolist()}")
    return original
