"""Builds a graph's fallback: its float weights in the engine's software floating point."""

import math

import numpy as np

from lakeml.kernel import abi
from lakeml.models.arrays import Floats
from lakeml.models.fallback import as_numbers, input_origin
from lakeml.models.floating import (
    FloatDense,
    FloatEmbedding,
    FloatGraph,
    FloatGru,
    FloatLstm,
    FloatNorm,
    FloatOperator,
)
from lakeml.models.graph.calibrate import input_layer
from lakeml.models.integer import Fallback, Inputs

# Each of these is x * sigmoid(x * polynomial(x * x)). The polynomial of the exact GELU is a
# minimax fit, with which the sigmoid is within 3e-8 of the normal distribution function.
_POLYNOMIALS = {
    "silu": [1.0],
    "gelu_tanh": [math.sqrt(8 / math.pi), math.sqrt(8 / math.pi) * 0.044715],
    "gelu": [
        1.5957698829,
        7.2666169144e-2,
        -6.5189946793e-5,
        -1.1061238942e-4,
        7.9294892343e-6,
        -2.6452671348e-7,
        3.5123425079e-9,
    ],
}


def _coefficients(layer: FloatDense | FloatNorm) -> Floats:
    given = _POLYNOMIALS.get(layer.activation, [layer.slope])
    return np.pad(given, (0, abi.COEFFICIENTS - len(given)))


def _with_bias(layer: FloatDense | FloatLstm | FloatNorm) -> Floats:
    return np.column_stack([layer.weights, layer.bias]).ravel()


def _numbers(op: FloatOperator) -> list[Floats]:
    layer, width = op.layer, op.sources.shape[1]
    shares = np.full(width, 1 / width)
    if isinstance(layer, FloatDense):
        return [_with_bias(layer), _coefficients(layer)]
    if isinstance(layer, FloatLstm):
        return [_with_bias(layer)]
    if isinstance(layer, FloatGru):
        return [_with_bias(layer.gates), _with_bias(layer.candidate)]
    if isinstance(layer, FloatNorm):
        return [shares, _with_bias(layer), np.array([layer.epsilon]), _coefficients(layer)]
    if isinstance(layer, FloatEmbedding):
        return [layer.table.ravel()]
    return [shares[:0] if layer.is_max else shares]


def make_graph_fallback(graph: FloatGraph, inputs: Inputs, score_unit: float) -> Fallback:
    """Return the fallback, set to run only on rows outside the range of ``inputs``."""
    origin, unit = input_origin(graph.offset, inputs)
    has_weights = input_layer(graph).layers[0].weights[0] > 0
    rest = (origin.astype(np.float64) * unit - graph.offset) / graph.scale
    numbers = [rest, *(np.concatenate(_numbers(op)) for op in graph.operators)]
    gain, score_gain = has_weights * unit / graph.scale, np.array(1 / score_unit)
    return Fallback(
        origin, as_numbers(gain), [*map(as_numbers, numbers)], 0, as_numbers(score_gain)
    )
