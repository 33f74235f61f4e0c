"""Rewrites trees that read a pipeline's columns so that they read the raw features."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from lakeml.errors import LakemlError
from lakeml.models.arrays import Columns, Floats, Ints
from lakeml.models.floating import FloatForest
from lakeml.models.missing import MissingRules
from lakeml.models.nodes import HIGHEST, Nodes, Split, lay_out, with_splits
from lakeml.models.preprocessing import Derived, Preprocessing, categories_of
from lakeml.models.thresholds import Transform, raw_thresholds

# A bit set may always hold the categories below this. Beyond, it may take 32 bytes for each.
_SMALL_CATEGORIES, _BITS_EACH = 4096, 256


@dataclass(frozen=True)
class Ensemble:
    """A library's trees, and how the library reads a table."""

    nodes: Nodes
    # Turns a table into the matrix that the nodes test.
    compared: Callable[[Any], np.ndarray]
    # Whether the library predicts on a missing value, and whether it does so by design.
    accepts_missing: bool
    defines_missing: bool = False
    # The categories of the columns that ``compared`` turns into codes.
    coded: Mapping[int, Ints] = field(default_factory=dict)


def _with_categories(ensemble: Ensemble, derived: list[Derived]) -> list[Derived]:
    """Return the columns, with categories in those that the library itself takes as such."""
    nodes, derived = ensemble.nodes, list(derived)
    listed: dict[int, list[Ints]] = {}
    for node, members in nodes.sets.items():
        listed.setdefault(int(nodes.input[node]), []).append(members)
    for index, parts in (listed | {k: [v] for k, v in ensemble.coded.items()}).items():
        if derived[index].categories is not None:
            continue
        if not derived[index].is_plain:
            raise LakemlError("cannot quantize categorical splits of a scaled feature: pass it on")
        # Other nodes compare such a column with thresholds only to find a missing value's stand-in.
        tested = nodes.threshold[(nodes.input == index) & (nodes.left >= 0)]
        tested = tested[(np.abs(tested) < 2**63) & (tested == np.round(tested))]
        more = [] if index in ensemble.coded else [tested.astype(np.int64)]
        derived[index] = replace(derived[index], categories=np.concatenate(parts + more))
    return derived


def _picked(transform: Transform, places: list[int], columns: Columns) -> np.ndarray:
    return transform(columns)[:, places]


def _numeric_splits(
    nodes: Nodes, derived: list[Derived], transform: Transform, dtypes: list[np.dtype[Any]]
) -> tuple[Floats, Ints]:
    """Return each node's last double and last integer that go left, if it reads no categories."""
    threshold, last_left = nodes.threshold.copy(), np.full(len(nodes.left), HIGHEST)
    source = np.array([column.source for column in derived])
    pending = [index for index, column in enumerate(derived) if column.categories is None]
    while pending:
        # A feature may have several columns, and one bisection can serve only one of them.
        chosen = {derived[index].source: index for index in pending}
        pending = sorted(set(pending) - set(chosen.values()))
        picked = [chosen.get(feature, 0) for feature in range(len(dtypes))]
        is_logged = [derived[index].is_logged for index in picked]
        own = np.isin(nodes.input, list(chosen.values())) & (nodes.left >= 0)
        own &= nodes.threshold < np.inf
        threshold[own], last_left[own] = raw_thresholds(
            nodes.threshold[own],
            source[nodes.input[own]],
            partial(_picked, transform, picked),
            dtypes,
            is_logged,
        )
    return threshold, last_left


class _Membership:
    """Builds the splits that test whether a raw feature is one of some integers."""

    def __init__(self, first_new: int) -> None:
        self.splits: dict[int, Split] = {}
        self.last_left: dict[int, int] = {}
        self._next = first_new

    def put(self, node: int, test: Split) -> None:
        """Make a node of a test whose categories are any sorted integers, or none at all."""
        members = test.categories
        assert members is not None
        limits = np.maximum(_SMALL_CATEGORIES, _BITS_EACH * np.cumsum(members >= 0))
        in_bits = (members >= 0) & (members <= members[members < limits].max(initial=-1))
        # A search among the ends of runs of consecutive members finds those that fit in no bit set.
        others = members[~in_bits].tolist()
        ends = sorted({x - 1 for x in others} ^ set(others))
        if in_bits.any() or test.missing_right or not ends:
            rest = self._search(test, ends, 0, len(ends))
            bits = members[in_bits] if in_bits.any() else None
            self.splits[node] = test._replace(threshold=np.inf, left=rest, categories=bits)
        else:
            self._search(test, ends, 0, len(ends), node)

    def _search(self, test: Split, ends: list[int], low: int, high: int, node: int = -1) -> int:
        """Return the node for the values that are above ``low`` of the ends, and up to ``high``."""
        if low == high:
            return test.right if low % 2 else test.left
        if node < 0:
            node, self._next = self._next, self._next + 1
        middle = (low + high) // 2
        end = self.last_left[node] = ends[middle]
        # Where a double cannot tell a member from the integer before it, it is the member.
        threshold = float(end) if middle % 2 else min(float(end), np.nextafter(end + 1.0, -np.inf))
        sides = self._search(test, ends, low, middle), self._search(test, ends, middle + 1, high)
        self.splits[node] = Split(test.input, threshold, *sides)
        return node


def _categorical_splits(
    nodes: Nodes,
    derived: list[Derived],
    transform: Transform,
    category_rows: Callable[[dict[int, Ints]], Columns],
    missing_right: np.ndarray,
) -> _Membership:
    """Turn each node that reads categories into a test for those that differ from unknown ones."""
    membership, categories = _Membership(len(nodes.left)), categories_of(derived)
    if not categories:
        return membership
    values = transform(category_rows(categories)).astype(np.float64)
    has_categories = np.array([column.categories is not None for column in derived])
    for node in np.flatnonzero((nodes.left >= 0) & has_categories[nodes.input]).tolist():
        source = derived[nodes.input[node]].source
        listed = categories[source]
        right = nodes.goes_right(node, values[: len(listed) + 1, nodes.input[node]])
        # Unknown categories always go left, so the children swap if the node sends them right.
        swaps = bool(right[-1])
        left, other = [nodes.left[node], nodes.right[node]][:: -1 if swaps else 1]
        members = listed[right[:-1] != swaps]
        membership.put(node, Split(source, 0, left, other, missing_right[node] != swaps, members))
    return membership


def on_raw_features(
    ensemble: Ensemble, steps: Preprocessing, dtypes: list[np.dtype[Any]]
) -> tuple[FloatForest, Ints, MissingRules]:
    """Return the forest, each branch's last integer that goes left, and the missing values' rules.

    ``dtypes`` are those of the features.
    """

    def transform(columns: Columns) -> np.ndarray:
        return ensemble.compared(steps.transform(columns))

    nodes, derived = ensemble.nodes, _with_categories(ensemble, steps.derived)
    for_missing = transform(steps.missing_row())[0].astype(np.float64)
    stand_in = for_missing[nodes.input]
    missing_right = np.where(np.isnan(stand_in), nodes.missing_right, stand_in > nodes.threshold)
    for node in nodes.sets:
        missing_right[node] = nodes.goes_right(node, stand_in[node : node + 1])[0]

    threshold, last_left = _numeric_splits(nodes, derived, transform, dtypes)
    category_rows = partial(steps.category_rows, dtypes=dtypes)
    membership = _categorical_splits(nodes, derived, transform, category_rows, missing_right)
    source = np.array([column.source for column in derived])[nodes.input]
    nodes = replace(nodes, input=source, threshold=threshold, missing_right=missing_right)
    nodes = with_splits(nodes, membership.splits)
    last_left = np.append(last_left, np.full(len(nodes.left) - len(last_left), HIGHEST))
    last_left[list(membership.last_left)] = list(membership.last_left.values())

    is_replaced = steps.for_all_derived(~np.isnan(for_missing))
    rules = MissingRules(
        is_replaced | ensemble.accepts_missing, is_replaced | ensemble.defines_missing
    )
    forest, placed = lay_out(nodes)
    return forest, last_left[placed], rules
