"""Reads a LightGBM model: its trees through Treelite, and from its text what Treelite drops."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from lakeml.errors import LakemlError
from lakeml.kernel.abi import Head
from lakeml.models.arrays import Ints
from lakeml.models.from_treelite import Booster, as_matrix, between_steps, decisions, read_nodes
from lakeml.models.nodes import missing_also
from lakeml.models.preprocessing import integer_categories
from lakeml.models.raw_trees import Ensemble

_LOGARITHMIC = ("poisson", "gamma", "tweedie")
_HEADS = {
    **dict.fromkeys(("binary", "cross_entropy"), Head.BINARY),
    **dict.fromkeys(("multiclass", "multiclassova"), Head.MULTICLASS),
    **dict.fromkeys(("regression", "regression_l1", "huber", "fair", "quantile"), Head.REGRESSION),
    **dict.fromkeys(("mape", "lambdarank", "rank_xendcg", *_LOGARITHMIC), Head.REGRESSION),
}
# The parts of a node's decision_type: a flag, and two bits that say which values are missing.
_CATEGORICAL, _MISSING, _MISSING_ZERO, _MISSING_NAN = 1, 12, 4, 8
# LightGBM takes any value of at most this size for zero.
_ZERO = float(np.float32(1e-35))
_PER_SPLIT = ("split_feature", "threshold", "decision_type", "left_child", "right_child")


def _keys(block: str) -> dict[str, str]:
    return {key: value for key, _, value in (line.partition("=") for line in block.splitlines())}


def _head(objective: str, outputs: int) -> Head:
    name, *options = objective.split() or ["custom"]
    if name == "custom":
        return Head.MULTICLASS if outputs > 1 else Head.REGRESSION
    if "sqrt" in options:
        raise LakemlError("cannot quantize LightGBM's reg_sqrt: fit the label's square root itself")
    if name not in _HEADS:
        raise LakemlError(
            f"cannot quantize LightGBM's objective {name[:40]!r}: use binary, cross_entropy, "
            "multiclass or regression in its place"
        )
    if (_HEADS[name] == Head.MULTICLASS) != (outputs > 1):
        raise ValueError("its objective does not fit its number of outputs")
    return _HEADS[name]


def _check_tree(tree: Mapping[str, str]) -> None:
    if tree.get("is_linear", "0") != "0":
        raise LakemlError("cannot quantize LightGBM's linear trees: fit with linear_tree=False")
    leaves = int(tree["num_leaves"])
    expected = {"leaf_value": leaves, **dict.fromkeys(_PER_SPLIT, leaves - 1)}
    if sets := int(tree["num_cat"]):
        expected["cat_boundaries"] = sets + 1
        expected["cat_threshold"] = int(tree["cat_boundaries"].split()[-1])
    for key, count in expected.items():
        if len(np.array(tree.get(key, "").split(), np.float64)) != count:
            raise ValueError(f"a tree's {key} does not have {count} numbers")


def _zero_is_missing(trees: Sequence[Mapping[str, str]], inputs: int) -> np.ndarray:
    """Return the features in which zero_as_missing holds."""
    feature, kind = (
        np.array(" ".join(tree.get(key, "") for tree in trees).split(), np.int64)
        for key in ("split_feature", "decision_type")
    )
    feature, kind = (array[kind & _CATEGORICAL == 0] for array in (feature, kind))
    is_zero = kind & _MISSING == _MISSING_ZERO
    if np.intersect1d(feature[is_zero], feature[~is_zero]).size:
        raise LakemlError(
            "cannot quantize a LightGBM model that has zero_as_missing in only some of a feature's "
            "splits: fit all its trees with one setting"
        )
    return np.isin(np.arange(inputs), feature[is_zero])


def _for_treelite(text: str, outputs: int) -> bytes:
    """Rewrite what Treelite does not know: some objectives, and the way that a missing 0 takes."""

    def as_nan(line: re.Match[str]) -> str:
        kinds = np.array(line[1].split(), np.int64)
        kinds[kinds & _MISSING == _MISSING_ZERO] += _MISSING_NAN - _MISSING_ZERO
        return f"decision_type={' '.join(map(str, kinds))}"

    objective = f"multiclass num_class:{outputs}" if outputs > 1 else "regression"
    text = re.sub(r"(?m)^objective=.*\n", "", text)
    text = text.replace("\n", f"\nobjective={objective}\n", 1)
    return re.sub(r"(?m)^decision_type=(.*)$", as_nan, text).encode()


def _coded(tail: str, inputs: int, categorical: Sequence[int]) -> dict[int, Ints]:
    """Return the categories of each column that was a pandas categorical."""
    stored = re.search(r"(?m)^pandas_categorical:(.*)$", tail)
    if not (categories := stored and json.loads(stored[1])):
        return {}
    # LightGBM does not store which columns those were, but as a rule they are the categorical ones.
    if len(categorical) != len(categories):
        declared = re.search(r"(?m)^\[categorical_feature: ([\d,]+)\]", tail)
        categorical = sorted(map(int, declared[1].split(","))) if declared else []
    if len(categorical) != len(categories) or max(categorical) >= inputs:
        raise LakemlError(
            "this LightGBM model does not say which of its columns were pandas categoricals: call "
            "lakeml.quantize with rows in which they have the dtype category"
        )
    values = (integer_categories(listed, "a LightGBM model") for listed in categories)
    return dict(zip(categorical, values, strict=True))


def _compared(coded: Mapping[int, Ints], table: Any) -> np.ndarray:
    # LightGBM makes doubles of the integers in a DataFrame, and 32-bit floats of those in an array.
    is_narrow = isinstance(table, np.ndarray) and table.dtype != np.float64 and not coded
    return as_matrix(table, coded, np.float32 if is_narrow else np.float64)


def feature_names(names: Sequence[str], columns: Sequence[Any] = ()) -> list[str] | None:
    """Return the names that a model was given, if any. LightGBM turns their spaces into `_`."""
    if list(names) == [f"Column_{index}" for index in range(len(names))]:
        return None
    given = {str(column).replace(" ", "_"): str(column) for column in columns}
    return [given.get(name, name) for name in names]


def read_text(text: str, is_trusted: bool, categorical: Sequence[int] = ()) -> Booster:
    """Read a saved model. ``categorical`` lists the columns that are pandas categoricals."""
    body, _, tail = text.replace("\r\n", "\n").partition("\nend of trees\n")
    if "\nend of parameters" not in tail:
        raise ValueError("it is truncated")
    header, *trees = map(_keys, re.split(r"(?m)^Tree=\d+$", body))
    inputs, outputs = int(header["max_feature_idx"]) + 1, int(header["num_tree_per_iteration"])
    names, objective = header["feature_names"].split(" "), header.get("objective", "")
    head = _head(objective, outputs)
    if len(header["tree_sizes"].split()) != len(trees) or len(names) != inputs:
        raise ValueError("it lacks some trees or some features' names")
    for tree in trees:
        _check_tree(tree)
    coded = _coded(tail, inputs, categorical)
    nodes = read_nodes("LightGBM", _for_treelite(body, outputs), inputs, len(trees), is_trusted)
    if len(nodes.base) != outputs:
        raise ValueError("its trees do not fit its outputs")
    # A threshold lies halfway between two of a feature's values.
    has_fractions = between_steps(nodes, nodes.threshold, 0.5, 4 * _ZERO, inputs)
    for index, info in enumerate(header["feature_infos"].split()[:inputs]):
        ends = info.strip("[]").split(":") if info.startswith("[") else []
        has_fractions[index] |= any(float(end) % 1 for end in ends)
    below_zero = float(np.nextafter(-_ZERO, -1))
    nodes = missing_also(nodes, _zero_is_missing(trees, inputs), below_zero, _ZERO)
    ensemble = Ensemble(nodes, partial(_compared, coded), True, True, coded)
    is_logarithm = objective.startswith(_LOGARITHMIC)
    return Booster(ensemble, head, inputs, feature_names(names), is_logarithm, has_fractions)


def from_lightgbm(fitted: Any, categorical: Sequence[int]) -> Booster:
    """Read a ``lightgbm.Booster``, or one of the estimators that wrap it."""
    booster = getattr(fitted, "booster_", fitted)
    # Both this text and predict() end at the best iteration of early stopping.
    text = booster.model_to_string()
    model = read_text(text, True, categorical)
    is_custom = not re.search(r"(?m)^objective=(?!custom)", text)
    if is_custom and hasattr(fitted, "predict_proba") and model.head == Head.REGRESSION:
        model = replace(model, head=Head.BINARY)

    def predict(table: Any) -> np.ndarray:
        if model.ensemble.coded:
            table = model.ensemble.compared(table)
        elif isinstance(table, pd.DataFrame):
            table = table.rename(columns=str)
        found = booster.predict(table)
        found = np.log(found) if model.is_logarithm else found
        return decisions(model.head, found, 0 if is_custom else 0.5)

    return replace(model, predict=predict)
