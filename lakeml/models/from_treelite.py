"""Reads the trees of a LightGBM or XGBoost model, through Treelite."""

import io
import re
import subprocess
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd

from lakeml.errors import LakemlError
from lakeml.kernel import abi
from lakeml.kernel.abi import Head
from lakeml.models import treelite_process
from lakeml.models.arrays import Floats, Ints, is_missing
from lakeml.models.nodes import Nodes, in_turns, joined
from lakeml.models.preprocessing import dense
from lakeml.models.raw_trees import Ensemble

_LEAF, _CATEGORICAL = 0, 2
_PATIENCE_S = 120


@dataclass(frozen=True)
class Booster:
    """A LightGBM or XGBoost model."""

    ensemble: Ensemble
    head: Head
    inputs: int
    # The features' names, if it was fitted with any.
    names: list[str] | None
    # Whether a regression's score is the natural logarithm of the library's prediction.
    is_logarithm: bool
    # Whether the model shows that each feature had fractions in it.
    has_fractions: np.ndarray
    # The library's own decisions on a table, which a file has no way to give.
    predict: Callable[[Any], np.ndarray] | None = None
    # How large the library's own rounding errors in a score can be.
    rounding: float = 0.0


def _reason(message: str) -> str:
    """Return the first line of one of Treelite's messages, without its time and source line."""
    line = re.sub(r"^\[[\d:]+\] \S+:\d+: ", "", message.strip().partition("\n")[0])
    return "".join(filter(str.isprintable, line))[:160]


def _parse_apart(library: str, text: bytes) -> dict[str, np.ndarray]:
    command = [sys.executable, "-m", treelite_process.__name__, library]
    # Without this, Python would import any module that lies in the current folder.
    folder = treelite_process.__file__.rsplit("/", 3)[0]
    try:
        done = subprocess.run(
            command, input=text, capture_output=True, timeout=_PATIENCE_S, cwd=folder
        )
    except subprocess.TimeoutExpired:
        raise ValueError(f"Treelite has not read it after {_PATIENCE_S} s") from None
    if done.returncode == treelite_process.REFUSED:
        raise ValueError(_reason(done.stdout.decode(errors="replace")))
    if done.returncode:
        raise ValueError("Treelite's parser crashes on it")
    return dict(np.load(io.BytesIO(done.stdout), allow_pickle=False))


def _parse(library: str, text: bytes, is_trusted: bool) -> dict[str, np.ndarray]:
    if not find_spec("treelite"):
        raise LakemlError(
            f"reading a model of {library} needs Treelite: install lakeml with its `forests` extra"
        )
    if not is_trusted:
        return _parse_apart(library, text)
    from treelite import TreeliteError

    try:
        return treelite_process.parse(library, text)
    except TreeliteError as error:
        raise LakemlError(
            f"Treelite cannot read this {library} model ({_reason(str(error))}): upgrade treelite"
        ) from error


def _tree(fields: Mapping[str, np.ndarray], width: int, inputs: int) -> Nodes:
    """Return one tree. Raise ValueError unless it is one, on those inputs."""
    is_leaf = fields["node_type"] == _LEAF
    has_set = fields["node_type"] == _CATEGORICAL
    swaps = has_set & (fields["category_list_right_child"] == 0)
    children = np.array([fields["cleft"], fields["cright"]], np.int64)
    left, right = np.where(is_leaf, -1, np.where(swaps, children[::-1], children))
    input = fields["split_index"].astype(np.int64) * ~is_leaf
    # If no node has two parents, and the root has none, no path from the root can go in a circle.
    below = children[:, ~is_leaf].ravel()
    if len(np.unique(below)) < len(below) or ((below < 1) | (below >= len(left))).any():
        raise ValueError("a tree has a branch that leads nowhere, or in a circle")
    if ((input < 0) | (input >= inputs)).any():
        raise ValueError("a tree reads a feature that the model lacks")

    value = fields["leaf_value"].astype(np.float64)[:, None]
    if width > 1:
        starts = fields["leaf_vector_begin"].astype(np.int64) * is_leaf
        value = fields["leaf_vector"][starts[:, None] + np.arange(width)].astype(np.float64)
    value, threshold = np.where(is_leaf[:, None], value, 0), fields["threshold"]
    # XGBoost, whose numbers have 32 bits, goes left below a threshold and not at it.
    if threshold.dtype == np.float32:
        with np.errstate(over="ignore"):
            threshold = np.nextafter(threshold, -np.float32(np.inf))
    threshold = np.where(is_leaf | has_set, np.inf, threshold.astype(np.float64))
    if np.isnan(threshold).any() or not (np.abs(value) < 1e100).all():
        raise ValueError("a tree holds NaN or infinity")
    listed, begin, end = (fields[f"category_list{part}"] for part in ("", "_begin", "_end"))
    sets = {int(at): listed[begin[at] : end[at]].astype(np.int64) for at in np.flatnonzero(has_set)}
    missing_right = (fields["default_left"] == 0) != swaps
    root = np.zeros(1, np.int64)
    return Nodes(np.zeros(width), root, left, right, input, threshold, missing_right, value, sets)


def read_nodes(library: str, text: bytes, inputs: int, trees: int, is_trusted: bool) -> Nodes:
    """Return the first ``trees`` trees of a model. Raise ValueError if its text is damaged.

    Unless the text ``is_trusted``, Treelite reads it in another process.
    """
    if not 1 <= inputs <= abi.MAX_WIDTH:
        raise LakemlError(f"a model may have 1 to {abi.MAX_WIDTH} inputs, not {inputs}")
    if trees < 1:
        raise LakemlError(f"this {library} model has no trees: fit it first")
    arrays = _parse(library, text, is_trusted)
    base: Floats = arrays["base_scores"].astype(np.float64)
    width, outputs = int(arrays["leaf_vector_shape"].prod()), arrays["class_id"][:trees]
    is_routed = width > 1 or ((outputs >= 0) & (outputs < len(base))).all()
    if len(outputs) < trees or width not in (1, len(base)) or not is_routed:
        raise ValueError("its trees do not fit its outputs")
    if not 1 <= len(base) <= abi.MAX_WIDTH or not (np.abs(base) < 1e100).all():
        raise ValueError("its base scores are not a finite number for each output")
    fields = {
        name: np.split(arrays[name], np.cumsum(sizes))
        for name, sizes in zip(treelite_process.TREE_FIELDS, arrays["sizes"], strict=True)
    }
    each = ({name: parts[index] for name, parts in fields.items()} for index in range(trees))
    nodes = replace(joined([_tree(tree, width, inputs) for tree in each]), base=base)
    nodes = nodes if width > 1 else in_turns(nodes, outputs)
    if arrays["average_tree_output"].any():
        nodes = replace(nodes, value=nodes.value * len(base) / (trees * width))
    return nodes


def between_steps(
    nodes: Nodes, thresholds: Floats, step: float, slack: float, inputs: int
) -> np.ndarray:
    """Return which inputs have a threshold that is over ``slack`` steps from any whole step."""
    is_split = (nodes.left >= 0) & (np.abs(thresholds) < 2**63)
    steps = thresholds[is_split] / step
    is_between = np.abs(steps - np.round(steps)) > slack + 1e-15 * np.abs(steps)
    return np.isin(np.arange(inputs), nodes.input[is_split][is_between])


def as_matrix(table: Any, coded: Mapping[int, Ints], dtype: type) -> np.ndarray:
    """Return a table's numbers, with each category's code in the columns that are ``coded``.

    An unknown category is missing, as it is in a pandas column of the known ones.
    """
    if isinstance(table, pd.DataFrame):
        columns = [column.to_numpy() for _, column in table.items()]
    else:
        columns = list(np.asarray(dense(table)).T)
    for index, categories in coded.items():
        column = columns[index]
        is_whole = (np.abs(column.astype(np.float64)) < 2**63) & (column == np.floor(column * 1))
        is_whole |= column.dtype.kind != "f"
        whole = pd.Index(np.where(is_whole, column, 0).astype(np.int64))
        codes = pd.Index(categories).get_indexer(whole)
        columns[index] = np.where(is_whole & (codes >= 0), codes, np.nan)
    return np.column_stack([np.where(is_missing(c), np.nan, c.astype(dtype)) for c in columns])


def decisions(head: Head, predictions: np.ndarray, cut: float) -> np.ndarray:
    """Return the classes that a library's predictions stand for, or a regression's values."""
    if head == Head.BINARY:
        return np.asarray(predictions > cut, np.int16)
    if head == Head.MULTICLASS:
        return (predictions.argmax(1) if predictions.ndim > 1 else predictions).astype(np.int16)
    return predictions
