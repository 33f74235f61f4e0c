"""Calibrates a graph's inputs. Those that meet the same weight must have the same levels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from lakeml.errors import LakemlError
from lakeml.models.arrays import Columns, Floats, Ints, is_missing
from lakeml.models.calibrate import calibrate
from lakeml.models.floating import (
    PADDING,
    FloatDense,
    FloatEmbedding,
    FloatGraph,
    FloatGru,
    FloatLstm,
    FloatNet,
    FloatOperator,
    FloatPool,
)
from lakeml.models.integer import Inputs


def check_indices(graph: FloatGraph, columns: Columns, features: Sequence[str]) -> None:
    """Raise if a feature holds a value for which its embedding has no row, and is not missing."""
    for index, layer in graph.embeddings():
        column, keys = columns[index], layer.keys
        for value in column[(layer.rows(column) == len(layer.table)) & ~is_missing(column)][:1]:
            raise LakemlError(
                f"feature {features[index]} has the value {value:.15g}, and its embedding has rows "
                f"only for {len(keys):,} integers from {keys[0]} to {keys[-1]}: leave such rows "
                "out, or train a larger table"
            )


def _ties(graph: FloatGraph) -> tuple[Ints, NDArray[np.bool_]]:
    """Return a label for each input, alike for those that share levels, and which meet padding."""
    count = len(graph.offset)
    labels, is_padded = np.arange(count), np.zeros(count, bool)
    # For each value, an input whose levels it has, or -1. The extra one is for padding.
    inputs = np.append(labels, np.full(graph.starts[-1] - count + 1, -1))
    for op, start in zip(graph.operators, graph.starts, strict=False):
        if isinstance(op.layer, FloatEmbedding):
            continue
        groups = op.sources if isinstance(op.layer, FloatPool) else op.sources.T
        if isinstance(op.layer, FloatPool):
            inputs[start : start + op.outputs] = inputs[groups].max(axis=1)
        for group in groups[(inputs[groups] >= 0).any(axis=1) & (groups.shape[1] > 1)]:
            members = inputs[group[group != PADDING]]
            is_padded[members] |= PADDING in group
            labels[np.isin(labels, labels[members])] = labels[members].min()
    return labels, is_padded


def _largest_weights(op: FloatOperator) -> Floats:
    """Return the largest weight on each value of a window. A layer without weights counts as 1."""
    layer, width = op.layer, op.sources.shape[1]
    if isinstance(layer, FloatGru):
        weights = np.vstack([layer.gates.weights, layer.candidate.weights])
    elif isinstance(layer, FloatDense | FloatLstm):
        weights = layer.weights
    else:
        weights = np.full((1, width), float(not isinstance(layer, FloatEmbedding)))
    return np.asarray(np.abs(weights[:, :width]).max(axis=0))


def input_layer(graph: FloatGraph) -> FloatNet:
    """Return a one-layer network with the largest weight that the graph has on each input."""
    largest, labels = np.zeros(graph.starts[-1] + 1), _ties(graph)[0]
    for op in graph.operators:
        np.maximum.at(largest, op.sources, np.broadcast_to(_largest_weights(op), op.sources.shape))
    shared = np.zeros(len(labels))
    np.maximum.at(shared, labels, largest[: len(labels)])
    layer = FloatDense(shared[labels][None], np.zeros(1))
    return FloatNet(graph.offset, graph.scale, [layer], graph.log)


def _ends(values: np.ndarray) -> np.ndarray:
    return np.array([values.min(), values.max()])


def calibrate_graph(
    graph: FloatGraph,
    columns: Columns,
    fractions: NDArray[np.bool_],
    top: int,
    digits: int,
    bounds: Floats | None,
) -> Inputs:
    """Do for a graph what ``calibrate`` does for a chain. An index is in range if it is a key."""
    net, (labels, is_padded) = input_layer(graph), _ties(graph)
    is_numeric, fractions = net.layers[0].weights[0] > 0, fractions.copy()
    ends = [_ends(column) for column in columns]
    for index in range(len(ends)):
        more = np.zeros(0) if bounds is None else bounds[:, index]
        if is_padded[index]:
            zero = graph.offset[index]
            zero = np.sign(zero) * np.expm1(abs(zero)) if graph.log[index] else zero
            more = np.append(more, zero if fractions[index] else [np.floor(zero), np.ceil(zero)])
        if len(more := more[~np.isnan(more)]):
            ends[index] = _ends(np.append(ends[index], more))
    for index, layer in graph.embeddings():
        if fractions[index]:
            raise LakemlError(f"feature number {index} indexes an embedding, and holds fractions")
        keys = layer.keys[:0] if is_numeric[index] else layer.keys
        ends[index] = _ends(np.append(ends[index].astype(np.int64), keys))
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        pooled = _ends(np.concatenate([ends[index] for index in members]))
        fractions[members] = fractions[members].any()
        for index in members.tolist():
            ends[index] = pooled
    inputs = calibrate(net, ends, fractions, top, digits, None)
    if any(inputs.decimals[index] for index, _ in graph.embeddings()):
        raise LakemlError("a feature that indexes an embedding shares its weights with fractions")
    return replace(inputs, multiplier=inputs.multiplier * is_numeric)
