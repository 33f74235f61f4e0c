"""Missing values: which features may have them, and how quantization treats them.

In a column of floats a missing value is NaN. In one of integers it is the kernel's, ``MISSING``.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from lakeml.errors import LakemlError, check_known
from lakeml.kernel.abi import MISSING
from lakeml.models.arrays import Columns, Floats, as_fixed, is_missing
from lakeml.models.integer import Fills, Forest, IntegerNet

# A network is tried on this many rows for each feature that may be missing, up to a total.
_ROWS_EACH, _MOST_ROWS = 20, 2000


@dataclass(frozen=True)
class MissingRules:
    """What an original model does about a missing value in each of its features."""

    # Whether the original predicts on such a row.
    is_accepted: NDArray[np.bool_]
    # Whether the quantized model does.
    is_taken: NDArray[np.bool_]
    # What a network sees in place of a missing value. Trees have a branch for it instead.
    fill: Floats | None = None


def choose_missing(
    rules: MissingRules | None,
    features: list[str],
    tables: list[Columns],
    wanted: bool | Sequence[str] | None,
) -> MissingRules | None:
    """Return the rules for the features that may be missing, or None if there is no such feature.

    Unless ``wanted`` says which, the features that are missing in ``tables`` are added.
    """
    if rules is None:
        rules = MissingRules(*np.zeros((2, len(features)), bool))
    if wanted is None:
        seen = [any(is_missing(part).any() for part in c) for c in zip(*tables, strict=True)]
        is_taken = rules.is_accepted & (rules.is_taken | seen)
    elif isinstance(wanted, bool):
        is_taken = np.full(len(features), wanted)
    else:
        wanted = [wanted] if isinstance(wanted, str) else list(wanted)
        for name in wanted:
            check_known("feature", name, features)
        is_taken = np.isin(features, wanted)
    for index in np.flatnonzero(is_taken & ~rules.is_accepted)[:1]:
        raise LakemlError(
            f"the original does not take a missing value in {features[index]}: put a "
            "SimpleImputer before a scikit-learn estimator, or leave it out of missing="
        )
    return replace(rules, is_taken=is_taken) if is_taken.any() else None


def _with_value(column: np.ndarray, where: NDArray[np.bool_], value: float) -> np.ndarray:
    """Return a copy with a value at some places, which holds integers for as long as it can."""
    if column.dtype.kind != "f" and abs(value) < 2**63 and value == round(value):
        return np.where(where, round(value), column.astype(np.int64))
    return np.where(where, value, column.astype(np.float64))


def completed(columns: Columns, rules: MissingRules | None) -> Columns:
    """Replace missing values: by a network's fill values, or for trees by any of the others."""
    columns = list(columns)
    for index in np.flatnonzero(rules.is_taken) if rules else ():
        assert rules
        if not (absent := is_missing(column := columns[index])).any():
            continue
        if rules.fill is not None:
            columns[index] = _with_value(column, absent, rules.fill[index])
        else:
            columns[index] = column.copy()
            columns[index][absent] = 0 if absent.all() else np.resize(column[~absent], absent.sum())
    return columns


def rows_with_gaps(columns: Columns, rules: MissingRules) -> Columns:
    """Repeat the first rows, each with one feature missing, so that every fill value is tried."""
    taken = np.flatnonzero(rules.is_taken)
    gap = np.resize(taken, max(len(taken), min(_ROWS_EACH * len(taken), _MOST_ROWS)))
    repeated = [np.resize(column[: len(gap)], len(gap)) for column in columns]
    for index in taken:
        marker = np.nan if repeated[index].dtype.kind == "f" else np.int64(MISSING)
        repeated[index] = np.where(gap == index, marker, repeated[index])
    return repeated


def with_filled_rows(columns: Columns, rules: MissingRules | None) -> Columns:
    """Add rows to a network's calibration rows that put each fill value within its range."""
    if rules is None:
        return columns
    more = completed(rows_with_gaps(columns, rules), rules)
    return [np.concatenate(parts) for parts in zip(columns, more, strict=True)]


def with_fills(net: IntegerNet, rules: MissingRules | None) -> IntegerNet:
    """Return the quantized model that takes the missing values that the rules say."""
    if rules is None:
        return net
    value = np.full(len(net.features), MISSING)
    if not isinstance(net.layers[0], Forest):
        assert rules.fill is not None
        fill = np.where(rules.is_taken, rules.fill, np.nan)
        value = as_fixed(list(fill[:, None]), net.inputs.decimals)[0]
    return replace(net, fills=Fills(value, rules.is_taken))


def fill_values(net: IntegerNet) -> Floats:
    """Return what the float model sees in place of each missing feature: a number, or NaN."""
    if net.fills is None:
        return np.full(len(net.features), np.nan)
    has_value = net.fills.is_taken & (net.fills.value != MISSING)
    return np.where(has_value, net.fills.value / 10.0**net.inputs.decimals, np.nan)
