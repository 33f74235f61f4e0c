"""Random forests whose shapes reach each of the engine's methods, and the limits of each."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np

from lakeml.engine.net import ForestMethod
from lakeml.models import reference
from support import INT64, random_forest, random_rows

WALK, MASKS, LANES = ForestMethod


class Shape(NamedTuple):
    # On a CPU with AVX2. Any forest may also have a few trees that are walked.
    methods: ForestMethod
    arguments: dict
    # Each tree is listed this many times.
    copies: int


def _shape(methods, inputs, outputs, trees, copies=1, **more):
    return Shape(methods, {"inputs": inputs, "outputs": outputs, "trees": trees, **more}, copies)


SHAPES = {
    "one tree": _shape(WALK, 9, 1, 1),
    "deep trees": _shape(WALK, 40, 3, 15, depth=13),
    "deep trees with missing values": _shape(WALK, 40, 1, 15, depth=13, missing=0.5),
    "deep trees with categories": _shape(WALK, 40, 2, 15, depth=13, categories=0.5),
    "few inputs": _shape(MASKS, 2, 1, 200, missing=0.5),
    "categories": _shape(MASKS, 8, 3, 70, categories=0.5, missing=0.5),
    "shared subtrees": _shape(MASKS, 4, 2, 40, shared=0.3, missing=0.5),
    "boosting": _shape(MASKS | LANES, 24, 1, 100, depth=5, pruned=0),
    "several classes": _shape(MASKS | LANES, 20, 5, 90, depth=5, pruned=0, missing=0.5),
    "vectors as leaves": _shape(MASKS | LANES, 20, 4, 64, depth=5, pruned=0),
    "long columns": _shape(MASKS | LANES, 5, 2, 96, depth=7, pruned=0.1, missing=0.5),
    "the largest trees that lanes take": _shape(LANES, 3, 3, 2, 128, depth=8, pruned=0),
    "four tables of columns": _shape(LANES, 60, 1, 128, depth=6, missing=0.5),
    "eight tables of columns": _shape(LANES, 110, 2, 256, depth=4, missing=0.5),
    "more inputs than lanes take": _shape(WALK, 300, 1, 70),
    "more trees than masks take": _shape(MASKS | WALK, 5, 3, 99, 90, depth=3),
}


@functools.cache
def forest_case(name, seed=0):
    """Return a forest, rows that lie on and beside its thresholds, and the reference's answers."""
    net = random_forest(seed, **SHAPES[name].arguments)
    (forest,) = net.layers
    rng = np.random.default_rng(seed)
    numeric = np.flatnonzero(forest.height)
    if not SHAPES[name].arguments.get("categories"):
        forest.threshold[rng.choice(numeric, 6)] = [INT64.min, INT64.min + 1, INT64.max] * 2
    if name == "vectors as leaves":
        values = rng.integers(-(2**31), 2**31, (len(forest.left), forest.outputs // 2), np.int32)
        forest = dataclasses.replace(forest, value=values)
    net.layers[0] = dataclasses.replace(forest, root=np.tile(forest.root, SHAPES[name].copies))

    rows = random_rows(net, seed, 77)
    for row in rows[20:]:
        splits = rng.choice(numeric, 4 * len(row))
        row[forest.input[splits]] = forest.threshold[splits] + rng.integers(2, size=len(splits))
    return net, rows, reference.evaluate(net, rows)
