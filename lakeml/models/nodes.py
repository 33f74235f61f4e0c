"""Trees as other libraries describe them, and their layout as a float forest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lakeml.kernel import abi
from lakeml.models.arrays import Floats, Ints
from lakeml.models.floating import FloatForest

HIGHEST = 2**63 - 1
_ARRAYS = ("left", "right", "input", "threshold", "missing_right", "value")


@dataclass(frozen=True)
class Nodes:
    """The nodes of some trees. Tree t adds its leaf to the scores from t * width % outputs on.

    A value goes right if it is above the threshold, or in a node of ``sets`` if it is listed there.
    Several nodes of one tree may have the same child.
    """

    base: Floats
    root: Ints
    left: Ints  # Negative in a leaf.
    right: Ints
    input: Ints
    threshold: Floats
    missing_right: NDArray[np.bool_]
    value: Floats  # A row for each node, with zeros unless it is a leaf.
    sets: Mapping[int, Ints] = field(default_factory=dict)

    def goes_right(self, node: int, values: Floats) -> NDArray[np.bool_]:
        """Return which of the values a node sends to its right child. NaN is missing."""
        if node in self.sets:
            right = np.isin(values, self.sets[node])
        else:
            right = values > self.threshold[node]
        return np.where(np.isnan(values), self.missing_right[node], right)


class Split(NamedTuple):
    """One inner node of ``Nodes``."""

    input: int
    threshold: float
    left: int
    right: int
    missing_right: bool = False
    categories: Ints | None = None


def with_splits(nodes: Nodes, splits: Mapping[int, Split]) -> Nodes:
    """Replace some inner nodes. Those that are numbered after the last node are added."""
    if not splits:
        return nodes
    added, where = max(0, max(splits) + 1 - len(nodes.left)), list(splits)
    arrays = {}
    for name in _ARRAYS:
        old = getattr(nodes, name)
        arrays[name] = np.concatenate([old, np.zeros((added, *old.shape[1:]), old.dtype)])
        if name != "value":
            arrays[name][where] = [getattr(split, name) for split in splits.values()]
    sets = {node: listed for node, listed in nodes.sets.items() if node not in splits}
    sets |= {node: s.categories for node, s in splits.items() if s.categories is not None}
    return replace(nodes, sets=sets, **arrays)


def missing_also(nodes: Nodes, inputs: NDArray[np.bool_], below: float, highest: float) -> Nodes:
    """Send the values of some inputs that are above ``below``, up to ``highest``, the missing way.

    Every node must send all of those values one way, but for the very ends of that interval.
    """
    splits, new = {}, len(nodes.left)
    middle = np.array([0.0 if below < 0 <= highest else highest])
    for node in np.flatnonzero((nodes.left >= 0) & inputs[nodes.input]).tolist():
        is_right = bool(nodes.missing_right[node])
        if nodes.goes_right(node, middle)[0] == is_right:
            continue
        input, children = nodes.input[node], [nodes.left[node], nodes.right[node]]
        usual, missing = children[not is_right], children[is_right]
        children[not is_right] = new
        splits[node] = Split(
            input, nodes.threshold[node], children[0], children[1], is_right, nodes.sets.get(node)
        )
        splits[new] = Split(input, below, usual, new + 1)
        splits[new + 1] = Split(input, highest, missing, usual)
        new += 2
    return with_splits(nodes, splits)


def joined(parts: Sequence[Nodes]) -> Nodes:
    """Put the trees of all parts one after another. The base is that of the first."""
    starts = np.cumsum([0, *(len(part.left) for part in parts)])[:-1].tolist()
    arrays = {name: np.concatenate([getattr(part, name) for part in parts]) for name in _ARRAYS}
    moved = np.repeat(starts, [len(part.left) for part in parts]) * (arrays["left"] >= 0)
    arrays |= {name: arrays[name] + moved for name in ("left", "right")}
    placed = list(zip(starts, parts, strict=True))
    root = np.concatenate([part.root + start for start, part in placed])
    sets = {node + start: listed for start, part in placed for node, listed in part.sets.items()}
    return Nodes(parts[0].base, root, sets=sets, **arrays)


def in_turns(nodes: Nodes, outputs: Ints) -> Nodes:
    """Order trees that each add to one of ``outputs`` so that the outputs take turns."""
    none, zero = np.array([-1]), np.zeros(1, np.int64)
    empty = Nodes(nodes.base, zero, none, none, zero, np.zeros(1), zero > 0, np.zeros((1, 1)))
    nodes = joined([nodes, empty])
    turns = np.full((np.bincount(outputs).max(), len(nodes.base)), nodes.root[-1])
    for output in range(len(nodes.base)):
        own = nodes.root[:-1][outputs == output]
        turns[: len(own), output] = own
    return replace(nodes, root=turns.ravel())


def _breadth_first(nodes: Nodes) -> tuple[Ints, Ints, Ints]:
    """Return where each tree starts, the node in each place, and the place of its left child."""
    roots, order, count = [], [], 0
    children = np.full(len(nodes.left), -1)
    for root in nodes.root:
        roots.append(count)
        level = np.array([root])
        while len(level):
            order.append(level)
            count += len(level)
            inner = level[(nodes.left[level] >= 0) & (children[level] < 0)]
            inner = inner[np.sort(np.unique(inner, return_index=True)[1])]
            children[inner] = count + 2 * np.arange(len(inner))
            level = np.column_stack([nodes.left[inner], nodes.right[inner]]).ravel()
    placed = np.concatenate(order)
    left = np.where(nodes.left[placed] < 0, np.arange(count), children[placed])
    return np.array(roots), placed, left


def _bit_sets(sets: Mapping[int, Ints]) -> tuple[NDArray[np.uint64], dict[int, int]]:
    """Return the words of all distinct sets, and each node's first word and number of words."""
    starts: dict[bytes, int] = {}
    places, count = {}, 0
    for node, listed in sets.items():
        bits = np.zeros((listed.max() // 64 + 1) * 64, bool)
        bits[listed] = True
        packed = np.packbits(bits, bitorder="little").tobytes()
        if packed not in starts:
            starts[packed], count = count, count + len(packed) // 8
        places[node] = starts[packed] | len(packed) // 8 << 32
    return np.frombuffer(b"".join(starts), np.uint64), places


def lay_out(nodes: Nodes) -> tuple[FloatForest, Ints]:
    """Return the forest in which a node's two children are adjacent, and each branch's node.

    The sets must be small numbers, from 0 upwards.
    """
    root, placed, left = _breadth_first(nodes)
    is_inner = nodes.left >= 0
    threshold = np.where(is_inner, nodes.threshold, np.inf)
    flags = abi.BRANCH_MISSING_RIGHT * (nodes.missing_right & is_inner)
    words, places = _bit_sets(nodes.sets)
    threshold[list(places)] = list(places.values())
    flags[list(places)] |= abi.BRANCH_CATEGORICAL
    tests = threshold[placed], left, (nodes.input * is_inner)[placed]
    forest = FloatForest(
        nodes.base, root, *tests, nodes.value[placed], flags[placed], words if places else None
    )
    return forest, placed
