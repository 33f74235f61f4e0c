"""Assigns rows to the training, validation and test splits by a column, and not by time."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lakeml.config.schema import TaskConfig
from lakeml.errors import LakemlError

SPLITS = ("train", "validation", "test")


def _by_group(groups: NDArray[np.intp], task: TaskConfig) -> NDArray[np.intp]:
    """Give each split whole groups, in the order of their first rows, and at least one."""
    sizes = np.bincount(groups)
    if len(sizes) < len(SPLITS):
        raise LakemlError(f"task.group: column {task.group!r} needs at least 3 different values")
    middles = (sizes.cumsum() - sizes / 2) / len(groups)
    test = np.clip(middles.searchsorted(1 - task.test_share), 2, len(sizes) - 1)
    validation = middles.searchsorted(1 - task.test_share - task.validation_share)
    return np.searchsorted([np.clip(validation, 1, test - 1), test], groups, side="right")


def split_numbers(
    frame: pd.DataFrame, task: TaskConfig, order: NDArray[np.intp]
) -> NDArray[np.intp]:
    """Return 0, 1 or 2 for the rows at these positions, by ``task.split`` or ``task.group``."""
    groups = pd.factorize(frame[task.group].iloc[order])[0] if task.group else None
    if not task.split:
        assert groups is not None
        return _by_group(groups, task)
    numbers = pd.Index(SPLITS).get_indexer(pd.Index(frame[task.split].iloc[order].astype(str)))
    if {*np.unique(numbers)} != {0, 1, 2}:
        raise LakemlError(
            f"task.split: column {task.split!r} must hold each of {', '.join(SPLITS)}, "
            "and nothing else"
        )
    if groups is not None and len(np.unique(groups * len(SPLITS) + numbers)) > groups.max() + 1:
        raise LakemlError(
            f"a value of {task.group!r} is in two splits of {task.split!r}: keep each in one"
        )
    return numbers
