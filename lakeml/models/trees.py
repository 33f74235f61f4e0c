"""Turns a float forest into an integer one. Thresholds stay exact, so there is no precision."""

import numpy as np

from lakeml.errors import LakemlError
from lakeml.kernel import abi
from lakeml.models.arrays import Columns, as_fixed
from lakeml.models.calibrate import most_decimals
from lakeml.models.floating import FloatForest
from lakeml.models.integer import Forest, Inputs, IntegerNet


def round_forest(
    forest: FloatForest, features: list[str], columns: Columns, head: int
) -> tuple[IntegerNet, float]:
    size = len(forest.left) * (abi.BRANCH.size + 4 * forest.value.shape[1])
    if size > abi.MAX_IMAGE:
        raise LakemlError(
            f"the trees take {size >> 20} MiB, and the limit is {abi.MAX_IMAGE >> 20}: "
            "fit fewer, or set max_depth or min_samples_leaf"
        )
    decimals = np.array([most_decimals(column) for column in columns])
    inner = np.flatnonzero(forest.left != np.arange(len(forest.left)))
    threshold = np.full(len(forest.left), 2**63 - 1)
    for index in range(len(features)):
        splits = inner[forest.input[inner] == index]
        # A fraction is rounded as the rows will be, which keeps equal values equal.
        values = forest.threshold[splits] if decimals[index] else np.floor(forest.threshold[splits])
        threshold[splits] = as_fixed([values], decimals[[index]])[:, 0]

    height = np.zeros(len(forest.left), np.int64)
    while True:
        taller = 1 + np.maximum(height[forest.left[inner]], height[forest.left[inner] + 1])
        if np.array_equal(taller, height[inner]):
            break
        height[inner] = taller

    unit = max(np.abs(forest.value).max() / 2**30, np.abs(forest.base).max() / 2**60) or 1.0
    base, value = np.round(forest.base / unit), np.round(forest.value / unit)
    layer = Forest(
        len(features),
        base.astype(np.int64),
        forest.root.astype(np.uint32),
        *(threshold, forest.left, forest.input.astype(np.int64), height),
        value.astype(np.int32),
    )
    zeros = np.zeros(len(features), np.int64)
    inputs = Inputs(zeros, zeros, zeros, zeros, zeros, decimals, zeros)
    return IntegerNet(features, inputs, [layer], head), float(unit)
