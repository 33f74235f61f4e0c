"""Turns a float forest into an integer one. Thresholds stay exact, so there is no precision."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from lakeml.errors import LakemlError
from lakeml.kernel import abi
from lakeml.models.arrays import Columns, Floats, Ints, as_fixed
from lakeml.models.calibrate import check_fits, is_whole, most_decimals
from lakeml.models.floating import FloatForest
from lakeml.models.integer import Forest, Inputs, IntegerNet

# A leaf's value has this many bits, besides its sign.
LEAF_BITS = 30


def _fixed_thresholds(thresholds: Floats, decimals: int) -> Ints:
    """Return the largest fixed-point value that goes left of each threshold."""
    places = np.array([decimals])
    if not decimals:
        return as_fixed([np.floor(thresholds)], places)[:, 0]
    # Round as the rows will be, which keeps equal values equal. The two doubles on either side
    # of a split then become one count, which goes the way of the one that a row is likely to be.
    first_right = np.nextafter(thresholds, np.inf)
    is_likely = first_right.view(np.int64) % 2**20 == 0
    counts = as_fixed([np.where(is_likely, first_right, thresholds)], places)[:, 0]
    # Zero itself goes right of a threshold that is only just below it.
    return np.asarray(np.minimum(counts - is_likely, np.where(thresholds < 0, -1, counts)))


def _inputs(columns: Columns, decimals: Ints) -> Inputs:
    """Record each feature's range. Trees only report it, and use no quantization levels."""
    low, high = as_fixed([np.array([column.min(), column.max()]) for column in columns], decimals)
    zeros = np.zeros(len(columns), np.int64)
    return Inputs(low, high, zeros, zeros + 32, zeros, decimals, zeros)


def centre_leaves(forest: FloatForest) -> FloatForest:
    """Move each tree's median leaf into the base of a one-output forest, to gain resolution."""
    is_leaf = forest.left == np.arange(len(forest.left))
    base, value = forest.base.copy(), forest.value.copy()
    trees = zip(np.split(value, forest.root[1:]), np.split(is_leaf, forest.root[1:]), strict=True)
    for nodes, leaves in trees:
        shared = np.median(nodes[leaves])
        nodes[leaves] -= shared
        base += shared
    return replace(forest, base=base, value=value)


def taking_missing(forest: FloatForest, is_taken: NDArray[np.bool_]) -> FloatForest:
    """Keep the missing values' directions only for some features, as plain branches are faster."""
    if forest.flags is None:
        return forest
    flags = np.where(is_taken[forest.input], forest.flags, forest.flags & abi.BRANCH_CATEGORICAL)
    return replace(forest, flags=flags if flags.any() else None)


def round_forest(
    forest: FloatForest,
    features: list[str],
    columns: Columns,
    fractions: NDArray[np.bool_],
    head: int,
    last_left: Ints | None,
) -> tuple[IntegerNet, float]:
    """Return the integer forest, and the float value of one unit of its scores.

    ``last_left`` holds the exact thresholds of integer features.
    """
    size = len(forest.left) * (abi.BRANCH.size + 4 * forest.value.shape[1])
    size += 0 if forest.sets is None else forest.sets.nbytes
    if size > abi.MAX_IMAGE:
        raise LakemlError(
            f"the trees take {size >> 20} MiB, and the limit is {abi.MAX_IMAGE >> 20}: "
            "fit fewer, or set max_depth or min_samples_leaf"
        )
    decimals = np.zeros(len(columns), np.int64)
    inner = np.flatnonzero(forest.left != np.arange(len(forest.left)))
    threshold = np.full(len(forest.left), 2**63 - 1)
    flags = np.zeros_like(forest.left) if forest.flags is None else forest.flags
    has_set = flags & abi.BRANCH_CATEGORICAL > 0
    threshold[has_set] = forest.threshold[has_set]
    for index, column in enumerate(columns):
        is_own = forest.input == index
        splits = np.flatnonzero(is_own & ~has_set & (forest.threshold < np.inf))
        values = forest.threshold[splits]
        finite = values[values > -np.inf]
        if column.dtype.kind == "f" or last_left is None:
            check_fits(finite, features[index])
        if (is_own & has_set).any():
            if fractions[index]:
                raise LakemlError(
                    f"feature {features[index]} is categorical, and has fractions: round them"
                )
        elif not is_whole(column, fractions[index]):
            decimals[index] = most_decimals(np.abs(np.append(finite, column)).max())
        if last_left is None or decimals[index]:
            threshold[splits] = _fixed_thresholds(values, decimals[index])
        else:
            threshold[splits] = last_left[splits]

    height = np.zeros(len(forest.left), np.int64)
    while True:
        taller = 1 + np.maximum(height[forest.left[inner]], height[forest.left[inner] + 1])
        if np.array_equal(taller, height[inner]):
            break
        height[inner] = taller

    unit = max(np.abs(forest.value).max() / 2**LEAF_BITS, np.abs(forest.base).max() / 2**60) or 1.0
    base, value = np.round(forest.base / unit), np.round(forest.value / unit)
    layer = Forest(
        len(features),
        base.astype(np.int64),
        forest.root.astype(np.uint32),
        *(threshold, forest.left, forest.input.astype(np.int64), height),
        value.astype(np.int32),
        *(forest.flags, forest.sets),
    )
    return IntegerNet(features, _inputs(columns, decimals), [layer], head), float(unit)
