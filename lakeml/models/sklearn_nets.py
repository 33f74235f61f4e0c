"""Reads scikit-learn's linear models and MLPs as networks, with a pipeline's steps folded in."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from lakeml.errors import LakemlError
from lakeml.models.arrays import Floats
from lakeml.models.floating import FloatDense, FloatNet
from lakeml.models.missing import MissingRules
from lakeml.models.preprocessing import Derived, Preprocessing, dense

_ACTIVATIONS = {"logistic": "sigmoid"}
# Undoing the scalers leaves errors of at most this share in a fill value.
_FILL_ERROR = 1e-12


def read_layers(estimator: Any) -> list[FloatDense]:
    """Return the layers of a linear model or an MLP."""
    if hasattr(estimator, "coefs_"):
        activation = _ACTIVATIONS.get(estimator.activation, estimator.activation)
        pairs = zip(estimator.coefs_, estimator.intercepts_, strict=True)
        *hidden, last = (
            FloatDense(weights.T.astype(float), bias.astype(float), activation)
            for weights, bias in pairs
        )
        return [*hidden, replace(last, activation="none")]
    if hasattr(estimator, "coef_"):
        weights = np.atleast_2d(dense(estimator.coef_)).astype(np.float64)
        return [FloatDense(weights, np.zeros(len(weights)) + estimator.intercept_)]
    raise LakemlError(
        f"cannot quantize {type(estimator).__name__}: use a linear model, an MLP, a decision tree, "
        "a random forest or gradient boosting in its place"
    )


def side_by_side(networks: list[list[FloatDense]]) -> list[FloatDense]:
    """Return the layers that compute several networks of one shape on the same inputs."""
    layers: list[FloatDense] = []
    for parts in zip(*networks, strict=True):
        weights = [part.weights for part in parts]
        joined = block_diag(*weights) if layers else np.vstack(weights)
        layers.append(
            FloatDense(joined, np.concatenate([p.bias for p in parts]), parts[0].activation)
        )
    return layers


def _fill(column: Derived, stand_in: float) -> float:
    """Return the value of a feature that makes the number which a column has if it is missing."""
    fill = column.offset + stand_in * column.scale
    error = _FILL_ERROR * (abs(column.offset) + abs(fill))
    if column.is_logged:
        fill, error = np.expm1(fill), error * np.exp(fill)
    return float(np.round(fill) if abs(fill - np.round(fill)) <= error else fill)


def _missing_rules(steps: Preprocessing) -> MissingRules:
    stand_ins = np.asarray(dense(steps.transform(steps.all_missing())), np.float64)[0]
    fills: list[list[float]] = [[] for _ in range(steps.inputs)]
    for column, stand_in in zip(steps.derived, stand_ins, strict=True):
        fills[column.source].append(_fill(column, stand_in))
    # A network has one fill value for each feature, so all of the feature's imputers must agree.
    is_filled = np.array([np.allclose(own, own[:1], rtol=1e-9, atol=0) for own in fills])
    return MissingRules(is_filled, is_filled, np.array([own[0] if own else 0.0 for own in fills]))


def on_raw_features(
    layers: list[FloatDense], steps: Preprocessing
) -> tuple[FloatNet, MissingRules]:
    """Return the network that reads raw features, and its fill values."""
    first = layers[0]
    weights: Floats = np.zeros((len(first.bias), steps.inputs))
    bias, scaling = first.bias, dict[int, Derived]()
    for column, own in zip(steps.derived, first.weights.T, strict=True):
        if column.categories is not None:
            raise LakemlError("cannot quantize categories before a network: use trees")
        # A feature has one scaling. Its other columns are linear in the first.
        chosen = scaling.setdefault(column.source, column)
        if chosen.is_logged != column.is_logged:
            raise LakemlError(
                "cannot quantize a network that reads a feature both with and without log1p: "
                "give it the feature twice, under two names"
            )
        weights[:, column.source] += own * (chosen.scale / column.scale)
        bias = bias + own * ((chosen.offset - column.offset) / column.scale)
    inputs = [scaling.get(index, Derived(index)) for index in range(steps.inputs)]
    net = FloatNet(
        np.array([column.offset for column in inputs], np.float64),
        np.array([column.scale for column in inputs], np.float64),
        [replace(first, weights=weights, bias=bias), *layers[1:]],
        np.array([column.is_logged for column in inputs]),
    )
    return net, _missing_rules(steps)
