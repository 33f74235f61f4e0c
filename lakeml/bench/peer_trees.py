"""A float forest as the separate trees that its peers take, and as a LightGBM model file."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from lakeml.errors import LakemlError
from lakeml.kernel import abi
from lakeml.models.arrays import Floats
from lakeml.models.floating import FloatForest

# The peers turn every split into code, and would take many minutes to compile more.
MAX_SPLITS = 20_000
# The bits of LightGBM's decision_type.
_CATEGORICAL, _DEFAULT_LEFT, _NAN_IS_MISSING = 1, 2, 8


@dataclass
class Split:
    """A test of one input. A child is a later split's index, or ``~index`` of a leaf."""

    input: int
    # Values up to it go left.
    threshold: float
    # In a categorical split, the values that go right.
    categories: list[int] | None
    missing_right: bool
    children: list[int]


@dataclass
class Tree:
    """A tree that adds a leaf's values to the scores from ``output`` on. It may have no splits."""

    output: int
    splits: list[Split] = field(default_factory=list)
    leaves: list[Floats] = field(default_factory=list)


@dataclass(frozen=True)
class Trees:
    """A forest without its base scores, and whether any of its rows has a missing value."""

    trees: list[Tree]
    inputs: int
    outputs: int
    meets_missing: bool

    @property
    def width(self) -> int:
        return len(self.trees[0].leaves[0])

    @property
    def splits(self) -> list[Split]:
        return [split for tree in self.trees for split in tree.splits]


def _split(forest: FloatForest, at: int) -> Split:
    flags, categories = 0 if forest.flags is None else int(forest.flags[at]), None
    if flags & abi.BRANCH_CATEGORICAL and forest.sets is not None:
        words, first = divmod(int(forest.threshold[at]), 2**32)
        bits = np.unpackbits(forest.sets[first : first + words].view(np.uint8), bitorder="little")
        categories = np.flatnonzero(bits).tolist()
    threshold = float(np.clip(forest.threshold[at], -1e300, 1e300))
    missing_right = bool(flags & abi.BRANCH_MISSING_RIGHT)
    return Split(int(forest.input[at]), threshold, categories, missing_right, [0, 0])


def separate_trees(forest: FloatForest, rows: Floats) -> Trees:
    """Write out each tree, and give every output as many. Raise if there are too many splits."""
    width, trees, splits = forest.value.shape[1], list[Tree](), 0
    for root in forest.root:
        tree = Tree(len(trees) * width % forest.outputs)
        # A node, and the place in its parent's children that gets its index.
        pending = [(int(root), [0], 0)]
        while pending:
            at, children, side = pending.pop()
            if (left := int(forest.left[at])) == at:
                children[side] = ~len(tree.leaves)
                tree.leaves.append(forest.value[at])
                continue
            if (splits := splits + 1) > MAX_SPLITS:
                raise LakemlError(
                    f"a forest of over {MAX_SPLITS:,} splits takes too long to compile"
                )
            children[side] = len(tree.splits)
            tree.splits.append(split := _split(forest, at))
            pending += [(left + 1, split.children, 1), (left, split.children, 0)]
        trees.append(tree)
    while output := len(trees) * width % forest.outputs:
        trees.append(Tree(output, leaves=[np.zeros(width)]))
    return Trees(trees, rows.shape[1], forest.outputs, bool(np.isnan(rows).any()))


def _lines(**values: Iterable[object]) -> str:
    return "".join(f"{key}={' '.join(map(str, items))}\n" for key, items in values.items())


def _lightgbm_tree(index: int, tree: Tree, meets_missing: bool) -> str:
    kinds, thresholds, children, boundaries, words = [], [], [], [0], []
    for split in tree.splits:
        if split.categories is None:
            missing = _NAN_IS_MISSING | _DEFAULT_LEFT * (not split.missing_right)
            kinds.append(missing if meets_missing else _DEFAULT_LEFT)
            # LightGBM writes this in place of 0, which lleaves refuses.
            thresholds.append(split.threshold or 1e-35)
            children.append(split.children)
            continue
        if meets_missing and split.missing_right:
            raise LakemlError("LightGBM's format cannot put a missing value among the categories")
        bits = sum(1 << category for category in split.categories)
        words += [bits >> shift & 0xFFFFFFFF for shift in range(0, bits.bit_length() + 1, 32)]
        kinds.append(_CATEGORICAL | _NAN_IS_MISSING * meets_missing)
        thresholds.append(len(boundaries) - 1)
        boundaries.append(len(words))
        # LightGBM sends the values in the set left.
        children.append(split.children[::-1])
    text = _lines(Tree=[index], num_leaves=[len(tree.leaves)], num_cat=[len(boundaries) - 1])
    text += _lines(
        split_feature=[split.input for split in tree.splits],
        threshold=thresholds,
        decision_type=kinds,
        left_child=[pair[0] for pair in children],
        right_child=[pair[1] for pair in children],
        leaf_value=[float(leaf[0]) for leaf in tree.leaves],
    )
    return text + (_lines(cat_boundaries=boundaries, cat_threshold=words) if words else "")


def lightgbm_text(forest: Trees) -> str:
    """Return the trees in LightGBM's text format. Raise if that cannot express them."""
    if forest.width > 1:
        raise LakemlError("LightGBM's format has no leaves with a value for each class")
    categorical = {split.input for split in forest.splits if split.categories is not None}
    if any(split.input in categorical and split.categories is None for split in forest.splits):
        raise LakemlError("in LightGBM's format, a feature is either a number or a category")
    trees = [
        _lightgbm_tree(*numbered, forest.meets_missing) for numbered in enumerate(forest.trees)
    ]
    objective = f"multiclass num_class:{forest.outputs}" if forest.outputs > 1 else "regression"
    header = "tree\n" + _lines(
        version=["v4"],
        num_class=[forest.outputs],
        num_tree_per_iteration=[forest.outputs],
        label_index=[0],
        max_feature_idx=[forest.inputs - 1],
        objective=[objective],
        feature_names=[f"x{index}" for index in range(forest.inputs)],
        feature_infos=["0:1" if i in categorical else "[0:1]" for i in range(forest.inputs)],
        tree_sizes=[len(tree) + 1 for tree in trees],
    )
    return "\n".join([header, *trees, "end of trees\n", "pandas_categorical:null\n"])
