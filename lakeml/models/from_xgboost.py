"""Reads an XGBoost model: its trees through Treelite, and from its JSON what Treelite drops."""

import json
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import issparse

from lakeml.errors import LakemlError
from lakeml.kernel.abi import Head
from lakeml.models import ubjson
from lakeml.models.arrays import Ints
from lakeml.models.from_treelite import Booster, as_matrix, between_steps, decisions, read_nodes
from lakeml.models.nodes import Nodes, missing_also
from lakeml.models.preprocessing import integer_categories
from lakeml.models.raw_trees import Ensemble
from lakeml.ui.progress import note

_LOGARITHMIC = ("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft")
# A split of the missing values from all others has a threshold this near to a whole number.
_BEYOND_VALUES = 2e-5
_LOSSES = ("squarederror", "squaredlogerror", "pseudohubererror", "absoluteerror", "quantileerror")
_HEADS = {
    **dict.fromkeys(("binary:logistic", "binary:logitraw", "binary:hinge"), Head.BINARY),
    "reg:logistic": Head.BINARY,
    **dict.fromkeys(("multi:softmax", "multi:softprob"), Head.MULTICLASS),
    **dict.fromkeys((f"reg:{loss}" for loss in _LOSSES), Head.REGRESSION),
    **dict.fromkeys(("rank:pairwise", "rank:ndcg", "rank:map", *_LOGARITHMIC), Head.REGRESSION),
}


def _check_supported(learner: dict[str, Any]) -> None:
    booster, objective = learner["gradient_booster"]["name"], learner["objective"]["name"]
    if booster not in ("gbtree", "dart"):
        raise LakemlError(
            f"cannot quantize XGBoost's booster {booster[:40]!r}: use gbtree in its place, or one "
            "of scikit-learn's linear models"
        )
    if objective not in _HEADS:
        raise LakemlError(
            f"cannot quantize XGBoost's objective {objective[:40]!r}: use binary:logistic, "
            "multi:softprob or reg:squarederror in its place"
        )
    if int(learner["learner_model_param"].get("num_target", 1)) > 1:
        raise LakemlError("cannot quantize an XGBoost model with several targets: fit one for each")


def _coded(encoders: list[dict[str, Any]]) -> dict[int, Ints]:
    """Return the categories of each column that was a pandas categorical."""
    coded = {}
    for index, encoder in enumerate(encoders):
        values = encoder["values"]
        if offsets := encoder.get("offsets"):  # The values are the bytes of some texts.
            values = [bytes(byte % 256 for byte in values[: offsets[1]]).decode(errors="replace")]
        if values:
            coded[index] = integer_categories(values, "an XGBoost model")
    return coded


def _used_trees(learner: dict[str, Any], forest: dict[str, Any], is_wrapped: bool) -> int:
    """Return how many trees predict. Only the estimators end at early stopping's best iteration."""
    count = len(forest["trees"])
    if (best := learner.get("attributes", {}).get("best_iteration")) is None:
        return count
    each = int(forest["gbtree_model_param"].get("num_parallel_tree", 1))
    each *= max(1, int(learner["learner_model_param"]["num_class"]))
    starts = forest.get("iteration_indptr") or range(0, count + 1, each)
    up_to_best = int(starts[min(int(best) + 1, len(starts) - 1)])
    if not is_wrapped and up_to_best < count:
        note(
            "The model has all the booster's trees, as Booster.predict() does. To end at its best "
            f"iteration, take booster[:{int(best) + 1}]"
        )
    return up_to_best if is_wrapped else count


def _as_missing(nodes: Nodes, inputs: int, value: float) -> Nodes:
    below = np.nextafter(np.float32(value), -np.float32(np.inf))
    return missing_also(nodes, np.ones(inputs, bool), float(below), float(np.float32(value)))


def _read(document: Any, is_trusted: bool, is_wrapped: bool) -> tuple[Booster, str]:
    """Return the model and its objective."""
    learner = document["learner"]
    _check_supported(learner)
    objective, booster = learner["objective"]["name"], learner["gradient_booster"]
    forest = booster.get("gbtree", booster)["model"]
    inputs, head = int(learner["learner_model_param"]["num_feature"]), _HEADS[objective]
    names = [str(name) for name in learner.get("feature_names", [])] or None
    # Treelite refuses a model that records its categories.
    encoders = forest.pop("cats", {}).get("enc")
    coded = _coded(encoders or [])
    if encoders is None and "c" in learner.get("feature_types", []):
        note(
            "XGBoost before 3.1 does not record categories, so this model takes a pandas "
            "categorical's codes, and not its values"
        )
    trees = _used_trees(learner, forest, is_wrapped)
    nodes = read_nodes("XGBoost", json.dumps(document).encode(), inputs, trees, is_trusted)
    if (head == Head.MULTICLASS) != (len(nodes.base) > 1):
        raise ValueError("its objective does not fit its number of outputs")
    if (names and len(names) != inputs) or max(coded, default=0) >= inputs:
        raise ValueError("its features' names or categories do not fit their number")
    # XGBClassifier compares even a raw score with one half.
    if objective == "binary:logitraw" and is_wrapped:
        nodes = replace(nodes, base=nodes.base - 0.5)
    # A threshold is one of a feature's values, or twice the first or the last and a little more.
    as_stored = np.nextafter(nodes.threshold.astype(np.float32), np.float32(np.inf))
    has_fractions = between_steps(nodes, as_stored.astype(np.float64), 1, _BEYOND_VALUES, inputs)
    # XGBoost adds in 32 bits. These errors are random, so they grow with the root of their number.
    largest = np.abs(nodes.base).max() + np.abs(nodes.value).max() * np.sqrt(trees)
    rounding = float(largest * np.sqrt(trees) * 2**-22)
    ensemble = Ensemble(nodes, partial(as_matrix, coded=coded, dtype=np.float32), True, True, coded)
    is_logarithm = objective in _LOGARITHMIC
    model = Booster(ensemble, head, inputs, names, is_logarithm, has_fractions, None, rounding)
    return model, objective


def read_file(data: bytes) -> Booster:
    """Read a model that was saved as JSON or UBJSON. Raise ValueError if it is damaged."""
    is_json = data.lstrip()[1:].lstrip()[:1] == b'"'
    document = json.loads(data) if is_json else ubjson.loads(data)
    is_wrapped = "scikit_learn" in document["learner"].get("attributes", {})
    return _read(document, False, is_wrapped)[0]


def from_xgboost(fitted: Any, example: Any) -> Booster:
    """Read an ``xgboost.Booster``, or an estimator that wraps it, for tables like ``example``."""
    is_wrapped = hasattr(fitted, "get_booster")
    booster = fitted.get_booster() if is_wrapped else fitted
    try:
        document = json.loads(booster.save_raw("json"))
    except ValueError:
        raise LakemlError("cannot quantize this XGBoost model: fit it first") from None
    model, objective = _read(document, True, is_wrapped)
    nodes, missing = model.ensemble.nodes, getattr(fitted, "missing", None)
    missing = np.nan if missing is None else missing
    # A sparse matrix leaves its zeros out, and XGBoost takes what is left out for missing.
    for value in {missing, 0 if issparse(example) else np.nan}:
        nodes = _as_missing(nodes, model.inputs, value) if np.isfinite(value) else nodes
    best = booster.attr("best_iteration") if is_wrapped else None

    def predict(table: Any) -> np.ndarray:
        found = booster.inplace_predict(
            model.ensemble.compared(table) if model.ensemble.coded else table,
            iteration_range=(0, 0 if best is None else int(best) + 1),
            predict_type="margin" if model.is_logarithm else "value",
            missing=missing,
            validate_features=False,
        )
        is_raw = objective == "binary:logitraw" and not is_wrapped
        return decisions(model.head, found, 0 if is_raw else 0.5)

    return replace(model, ensemble=replace(model.ensemble, nodes=nodes), predict=predict)
