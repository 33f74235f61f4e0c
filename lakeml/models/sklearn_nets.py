"""Reads scikit-learn's linear models and MLPs as networks, with a pipeline's steps folded in."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from lakeml.errors import LakemlError
from lakeml.models.arrays import Columns, Floats
from lakeml.models.floating import (
    FloatDense,
    FloatEmbedding,
    FloatGraph,
    FloatNet,
    FloatNetwork,
    FloatOperator,
)
from lakeml.models.missing import MissingRules
from lakeml.models.preprocessing import Derived, Preprocessing, categories_of, dense

_ACTIVATIONS = {"logistic": "sigmoid"}
# Undoing the scalers leaves errors of at most this share in a fill value.
_FILL_ERROR = 1e-12
# The fill value of a feature in which a missing value is a category of its own.
_MISSING_KEY = -(2**62)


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


def _numeric_fills(steps: Preprocessing, stand_ins: Floats) -> dict[int, float]:
    """Return the fill value of each feature that is read as a number, or NaN if it has none."""
    fills: dict[int, list[float]] = {}
    for column, stand_in in zip(steps.derived, stand_ins, strict=True):
        if column.categories is None:
            fills.setdefault(column.source, []).append(_fill(column, stand_in))
    # A network has one fill value for each feature, so all of the feature's imputers must agree.
    return {
        source: own[0] if np.allclose(own, own[0], rtol=1e-9, atol=0) else np.nan
        for source, own in fills.items()
    }


def _on_numbers(layers: list[FloatDense], steps: Preprocessing) -> FloatNet:
    """Return the network on raw features, but without the columns that have categories."""
    first = layers[0]
    weights: Floats = np.zeros((len(first.bias), steps.inputs))
    bias, scaling = first.bias, dict[int, Derived]()
    for column, own in zip(steps.derived, first.weights.T, strict=True):
        if column.categories is not None:
            continue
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
    return FloatNet(
        np.array([column.offset for column in inputs], np.float64),
        np.array([column.scale for column in inputs], np.float64),
        [replace(first, weights=weights, bias=bias), *layers[1:]],
        np.array([column.is_logged for column in inputs]),
    )


def _with_missing_row(
    lookup: FloatEmbedding, row: Floats, fill: float | None
) -> tuple[FloatEmbedding, float]:
    """Return the table and the fill value that give a missing feature a certain row.

    A feature that is also read as a number already has its ``fill``.
    """
    if np.isnan(row).any() or (fill is not None and np.isnan(fill)):
        return lookup, np.nan
    if fill is not None:
        place = int(np.append(lookup.keys == fill, True).argmax())
        if place == len(lookup.table) or not np.array_equal(lookup.table[place], row):
            raise LakemlError(
                "cannot quantize a network that gets both a feature's imputed value and whether "
                "it is missing, as add_indicator gives: add a feature that is 1 if it is missing"
            )
        return lookup, fill
    # Any value with the same row will do, be it a category or the first that is none.
    values = np.append(lookup.keys, np.setdiff1d(np.arange(len(lookup.keys) + 1), lookup.keys)[0])
    values = values[: len(lookup.table)]
    for value in values[(lookup.table == row).all(axis=1) & (np.abs(values) < 2**53)][:1]:
        return lookup, float(value)
    place = int(np.searchsorted(lookup.keys, _MISSING_KEY))
    keys, table = (
        np.insert(lookup.keys, place, _MISSING_KEY),
        np.insert(lookup.table, place, row, 0),
    )
    return FloatEmbedding(keys, table), float(_MISSING_KEY)


def _with_lookups(
    net: FloatNet, numeric: list[int], lookups: dict[int, tuple[FloatEmbedding, Floats]]
) -> FloatGraph:
    """Return the graph whose first layer also reads features' embeddings, with their weights."""
    first, *others = net.layers
    operators, weights = [], [first.weights[:, numeric]]
    for source, (lookup, own) in lookups.items():
        # With many categories, a row is shorter if it holds what they add to the first layer.
        if own.shape[1] > len(own):
            lookup, own = replace(lookup, table=lookup.table @ own.T), np.eye(len(own))
        operators.append(FloatOperator(lookup, np.array([[source]])))
        weights.append(own)
    end = len(net.offset) + sum(operator.outputs for operator in operators)
    sources = np.array([*numeric, *range(len(net.offset), end)])
    for layer in [replace(first, weights=np.hstack(weights)), *others]:
        operators.append(FloatOperator(layer, sources[None]))
        sources, end = end + np.arange(len(layer.bias)), end + len(layer.bias)
    return FloatGraph(net.offset, net.scale, operators, net.log)


def on_raw_features(
    layers: list[FloatDense], steps: Preprocessing, dtypes: list[np.dtype[Any]]
) -> tuple[FloatNetwork, MissingRules]:
    """Return the network that reads raw features of these dtypes, and its fill values."""

    def transform(columns: Columns) -> Floats:
        return np.asarray(dense(steps.transform(columns)), np.float64)

    never_missing = [source for source in steps.allowed_values if steps.refuses_missing(source)]
    has_no_stand_in = np.isin([column.source for column in steps.derived], never_missing)
    stand_ins = np.where(has_no_stand_in, np.nan, transform(steps.missing_row(never_missing))[0])
    net, fills = _on_numbers(layers, steps), _numeric_fills(steps, stand_ins)
    numeric, lookups = sorted(fills), {}
    categories = categories_of(steps.derived) | steps.allowed_values
    encoded = transform(steps.category_rows(categories, dtypes)) if categories else None
    for source, keys in categories.items():
        assert encoded is not None
        own = [
            column.source == source and column.categories is not None for column in steps.derived
        ]
        # Without a row for other values, the model abstains on them.
        has_other_row = source not in steps.allowed_values
        lookup = FloatEmbedding(keys, encoded[: len(keys) + has_other_row, own])
        if np.isnan(lookup.table).any():
            raise LakemlError("cannot quantize a network that gets NaN for an unknown category")
        lookup, fills[source] = _with_missing_row(lookup, stand_ins[own], fills.get(source))
        lookups[source] = lookup, layers[0].weights[:, own]
    # A feature that the steps drop may have any value.
    fill = np.array([fills.get(index, 0.0) for index in range(steps.inputs)])
    rules = MissingRules(~np.isnan(fill), ~np.isnan(fill), fill)
    return _with_lookups(net, numeric, lookups) if lookups else net, rules
