"""Merges the linear operators of a graph under construction, and drops those that nothing reads."""

from collections import Counter
from dataclasses import replace

import numpy as np

from lakeml.kernel import abi
from lakeml.models.arrays import Floats, Ints
from lakeml.models.floating import (
    ACTIVATIONS,
    PADDING,
    FloatDense,
    FloatGraph,
    FloatGru,
    FloatLstm,
    FloatNorm,
    FloatOperator,
)

# A value's address is this times its operator's number, plus its place. The inputs are number 0.
BLOCK = 2**20


def output_addresses(number: int, op: FloatOperator) -> Ints:
    """Return the addresses of an operator's outputs, as [windows, channels]."""
    return number * BLOCK + np.arange(op.outputs).reshape(-1, op.channels)


def _producers(op: FloatOperator) -> set[int]:
    return set(np.unique(op.sources[op.sources >= BLOCK] // BLOCK).tolist())


def _live(operators: dict[int, FloatOperator]) -> dict[int, FloatOperator]:
    """Return the operators that the last one depends on."""
    needed = {max(operators)}
    for number in reversed(operators):
        needed |= _producers(operators[number]) if number in needed else set()
    return {number: op for number, op in operators.items() if number in needed}


def _tidy(layer: FloatDense, weights: Floats, sources: Ints) -> FloatOperator:
    """Return a dense operator that reads each column once, in the order that is fastest to copy."""
    columns, places = np.unique(sources, axis=1, return_inverse=True)
    merged = np.zeros((columns.shape[1], len(weights)))
    np.add.at(merged, places, weights.T)
    order = np.argsort(columns[(columns == PADDING).sum(axis=1).argmin()], kind="stable")
    is_used = (columns[:, order] != PADDING).any(axis=0)
    order = order[is_used] if is_used.any() else order
    return FloatOperator(replace(layer, weights=merged[order].T), columns[:, order])


def _cost(op: FloatOperator) -> int:
    return op.sources.size * op.channels


def _inline(
    op: FloatOperator, number: int, before: FloatOperator, is_only_reader: bool
) -> FloatOperator | None:
    """Return a dense operator merged with a linear one that it reads, if that is no slower."""
    layer, inner = op.layer, before.layer
    assert isinstance(layer, FloatDense) and isinstance(inner, FloatDense)
    is_read = (op.sources // BLOCK == number).any(axis=0)
    windows, channels = np.divmod(op.sources[:, is_read] - number * BLOCK, before.channels)
    if (op.sources[:, is_read] // BLOCK != number).any() or (channels != channels[0]).any():
        return None
    # The columns in one group read the same window of the linear operator.
    groups, group_of = np.unique(windows, axis=1, return_inverse=True)
    sources = np.hstack([op.sources[:, ~is_read], *before.sources[groups.T]])
    width = np.unique(sources, axis=1).shape[1]
    is_chain = is_only_reader and len(op.sources) == len(before.sources) == 1
    saved = _cost(op) + is_only_reader * _cost(before)
    if width > abi.MAX_WIDTH or not (is_chain or width * op.outputs <= saved):
        return None
    outer = layer.weights[:, is_read]
    parts = [
        outer[:, group_of == group] @ inner.weights[channels[0, group_of == group]]
        for group in range(groups.shape[1])
    ]
    layer = replace(layer, bias=layer.bias + outer @ inner.bias[channels[0]])
    return _tidy(layer, np.hstack([layer.weights[:, ~is_read], *parts]), sources)


def _into_norm(op: FloatOperator, number: int, before: FloatOperator) -> FloatOperator | None:
    """Return a norm that also does the work of an elementwise operator after it, if it can."""
    layer, norm = op.layer, before.layer
    assert isinstance(layer, FloatDense) and isinstance(norm, FloatNorm)
    gain = layer.weights.diagonal()
    is_whole = np.array_equal(op.sources, output_addresses(number, before))
    if not is_whole or not np.array_equal(layer.weights, np.diag(gain)):
        return None
    weights, bias = norm.weights * gain, layer.sums(norm.bias)
    merged = FloatNorm(weights, bias, norm.epsilon, layer.activation, layer.slope)
    return FloatOperator(merged, before.sources)


def _merge_once(
    op: FloatOperator, operators: dict[int, FloatOperator], readers: Counter[int]
) -> FloatOperator | None:
    for number in sorted(_producers(op), reverse=True) if isinstance(op.layer, FloatDense) else ():
        before, merged = operators[number], None
        if isinstance(before.layer, FloatDense) and before.layer.activation == "none":
            merged = _inline(op, number, before, readers[number] == 1)
        elif isinstance(before.layer, FloatNorm) and before.layer.activation == "none":
            merged = _into_norm(op, number, before) if readers[number] == 1 else None
        if merged:
            readers[number] -= 1
            readers.update(_producers(merged) - _producers(op))
            readers.subtract(() if readers[number] else _producers(before))
            return merged
    return None


def _trimmed(operators: dict[int, FloatOperator], inputs: int) -> list[FloatOperator]:
    """Drop the windows and recurrent steps that nothing reads, and turn addresses into numbers."""
    last = max(operators)
    read, kept, trimmed = output_addresses(last, operators[last]).ravel(), [], []
    for number, op in reversed(operators.items()):
        addresses = output_addresses(number, op)
        is_read = np.asarray(np.isin(addresses, read).any(axis=1))
        if isinstance(op.layer, FloatLstm | FloatGru):
            op = replace(op, layer=replace(op.layer, sequence=bool(is_read[:-1].any())))
            is_read[-op.outputs // op.channels :] = True
        elif not is_read.any():
            continue
        elif isinstance(op.layer, FloatDense) and not is_read.all():
            op = _tidy(op.layer, op.layer.weights, op.sources[is_read])
        else:
            op = replace(op, sources=op.sources[is_read])
        read = np.union1d(read, op.sources)
        kept.append(addresses[is_read].ravel())
        trimmed.append(op)
    held = np.concatenate([[PADDING], np.arange(inputs), *reversed(kept)])
    return [replace(op, sources=np.searchsorted(held, op.sources) - 1) for op in reversed(trimmed)]


def simplify(built: list[FloatOperator], inputs: int) -> list[FloatOperator]:
    """Return the operators of a graph that computes the outputs of the last of ``built``."""
    operators = _live(dict(enumerate(built, 1)))
    readers = Counter(number for op in operators.values() for number in _producers(op))
    for number, op in operators.items():
        if isinstance(op.layer, FloatDense):
            op = _tidy(op.layer, op.layer.weights, op.sources)
        # The last operator gives the scores, so it must stay a dense one.
        is_last = number == max(operators)
        while merged := _merge_once(op, operators, readers):
            if is_last and isinstance(merged.layer, FloatNorm):
                break
            op = merged
        operators[number] = op
    return _trimmed(_live(operators), inputs)


def as_chain(graph: FloatGraph) -> list[FloatDense | FloatLstm] | None:
    """Return the layers of a graph that is a plain chain, which the engine runs faster."""
    layers: list[FloatDense | FloatLstm] = []
    starts = [0, *graph.starts]
    for op, start, end in zip(graph.operators, starts, starts[1:], strict=False):
        layer, sources = op.layer, op.sources.ravel() - start
        if isinstance(layer, FloatLstm):
            follows_dense = any(isinstance(before, FloatDense) for before in layers)
            is_stacked = not layers or layer.steps == getattr(layers[-1], "steps", 0)
            if (
                follows_dense
                or not is_stacked
                or not np.array_equal(sources, np.arange(end - start))
            ):
                return None
        elif isinstance(layer, FloatDense) and layer.activation in ACTIVATIONS:
            is_hidden_linear = layer.activation == "none" and op is not graph.operators[-1]
            if is_hidden_linear or len(op.sources) > 1 or sources.min() < 0:
                return None
            weights = np.zeros((end - start, op.channels))
            weights[sources] = layer.weights.T
            layer = replace(layer, weights=weights.T)
        else:
            return None
        layers.append(layer)
    return layers if len(layers) <= abi.MAX_LAYERS else None
