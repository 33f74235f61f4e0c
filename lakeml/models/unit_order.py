"""Reorders ReLU units so that units which are zero on the same rows are adjacent.

The vector paths skip a pair of units, or a group of four, only when all of them are zero. The
order of a layer's units changes nothing that the network computes.
"""

from dataclasses import replace

import numpy as np

from lakeml.models.arrays import Floats, Ints
from lakeml.models.floating import FloatDense, FloatNet

_GROUP = 4
_ROWS = 2000
# Narrower layers are never skipped in, and wider ones take too long to search.
_WIDTHS = range(33, 1025)


def _order(active: np.ndarray) -> Ints:
    """Order the units greedily, so that each group of four is all zero on many rows."""
    rate = active.mean(axis=0)
    taken = np.zeros(len(rate))
    order: list[int] = []
    while len(order) < len(rate):
        if len(order) % _GROUP == 0:
            idle = np.ones(len(active), np.float32)
        unit = int(np.argmin(idle @ active + rate + taken))
        idle *= 1 - active[:, unit]
        taken[unit] = np.inf
        order.append(unit)
    return np.array(order)


def group_idle_units(net: FloatNet, rows: Floats) -> FloatNet:
    """Return an equivalent network in which the vector paths can skip more groups of units."""
    layers = list(net.layers)
    x = net.scaled(rows[:: max(1, len(rows) // _ROWS)])
    for index in range(len(layers) - 1):
        layer, after = layers[index : index + 2]
        x = layer(x)
        if isinstance(layer, FloatDense) and layer.activation == "relu" and x.shape[1] in _WIDTHS:
            order = _order((x > 0).astype(np.float32))
            layers[index] = replace(layer, weights=layer.weights[order], bias=layer.bias[order])
            layers[index + 1] = replace(after, weights=after.weights[:, order])
            x = x[:, order]
    return replace(net, layers=layers)
