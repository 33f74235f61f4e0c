"""Follows each feature through the steps of a scikit-learn pipeline."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn import config_context, preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_array

from lakeml.errors import LakemlError
from lakeml.models.arrays import Columns, Ints, as_floats, is_missing

_SCALERS = (
    preprocessing.StandardScaler,
    preprocessing.MinMaxScaler,
    preprocessing.MaxAbsScaler,
    preprocessing.RobustScaler,
)
_ENCODERS = (preprocessing.OneHotEncoder, preprocessing.OrdinalEncoder)
ALLOW_UNKNOWN = (
    "set handle_unknown='ignore' in a OneHotEncoder, or handle_unknown='use_encoded_value' and "
    "unknown_value=-1 in an OrdinalEncoder"
)


@dataclass(frozen=True)
class Derived:
    """One column that the steps make. It depends on a single feature, its ``source``.

    It is (x - offset) / scale, after any logarithm. Or, if it has ``categories``, it is one and
    the same number for all values of the feature other than those.
    """

    source: int
    offset: float = 0.0
    scale: float = 1.0
    is_logged: bool = False
    categories: Ints | None = None
    # Whether its encoder raises an error on any other value instead.
    refuses_unknown: bool = False

    @property
    def is_plain(self) -> bool:
        """Whether the column holds the feature's own values."""
        is_scaled = self.is_logged or (self.offset, self.scale) != (0, 1)
        return self.categories is None and not is_scaled


def categories_of(derived: list[Derived]) -> dict[int, Ints]:
    """Return the sorted categories of each feature that has any in some of these columns."""
    categories: dict[int, Ints] = {}
    for column in derived:
        if column.categories is not None:
            known = categories.get(column.source, column.categories)
            categories[column.source] = np.union1d(known, column.categories)
    return categories


def steps_of(estimator: Any) -> list[Any]:
    """Return the steps of an estimator, with pipelines and searches unwrapped."""
    estimator = getattr(estimator, "best_estimator_", estimator)
    if isinstance(estimator, Pipeline):
        return [inner for _, step in estimator.steps for inner in steps_of(step)]
    return [] if estimator is None or isinstance(estimator, str) else [estimator]


def integer_categories(categories: Any, owner: str) -> Ints:
    """Return categories as integers, without any missing one. Raise if they are anything else."""
    present = [value for value in np.asarray(categories, object).tolist() if not pd.isna(value)]
    for value in present:
        is_number = isinstance(value, int | float | np.integer | np.floating | np.bool_)
        if not is_number or not -(2**63) < value < 2**63 or value != int(value):
            raise LakemlError(
                f"cannot quantize {owner} with the category {str(value)[:40]!r}: the kernel's "
                "features are signed 64-bit integers, so fit it on the numbers that a hook reads"
            )
    return np.array([int(value) for value in present], np.int64)


def _unsupported(step: Any) -> LakemlError:
    return LakemlError(
        f"cannot quantize {type(step).__name__} in a pipeline: use scalers in its place, after an "
        "optional FunctionTransformer(np.log1p), or SimpleImputer, OneHotEncoder, OrdinalEncoder "
        "or ColumnTransformer"
    )


def _scaled(step: Any, columns: list[Derived]) -> list[Derived]:
    if getattr(step, "clip", False):
        raise LakemlError(f"cannot quantize a {type(step).__name__} that clips: set clip=False")
    zeros, fars = step.inverse_transform(np.outer([0, 2.0**60], np.ones(len(columns))))
    return [
        replace(
            column,
            offset=column.offset + zero * column.scale,
            scale=column.scale * (far - zero) / 2**60,
        )
        for column, zero, far in zip(columns, zeros, fars, strict=True)
    ]


def _through_function(step: Any, columns: list[Derived]) -> list[Derived]:
    # Histogram-based boosting wraps check_array in a transformer of its own.
    if step.func is None or getattr(step.func, "func", None) is check_array:
        return columns
    are_plain = all(column.is_plain or column.categories is not None for column in columns)
    if step.func is not np.log1p or step.kw_args or not are_plain:
        raise _unsupported(step)
    return [replace(column, is_logged=True) for column in columns]


def _imputed(step: SimpleImputer, columns: list[Derived]) -> list[Derived]:
    if not pd.isna(step.missing_values):
        raise LakemlError(
            f"cannot quantize a SimpleImputer with missing_values={step.missing_values!r}: make "
            "those values NaN in the rows, and `missing` in the probe, and fit again"
        )
    kept = [c for c, fill in zip(columns, step.statistics_, strict=True) if not pd.isna(fill)]
    indicated = [columns[index] for index in step.indicator_.features_] if step.indicator_ else []
    none = np.zeros(0, np.int64)
    return kept + [
        Derived(column.source, categories=none if column.categories is None else column.categories)
        for column in indicated
    ]


def _encoded(step: Any, columns: list[Derived]) -> Iterator[Derived]:
    name, refuses_unknown = type(step).__name__, step.handle_unknown == "error"
    # scikit-learn has no public count of the columns that each feature gets.
    widths = step._n_features_outs if name == "OneHotEncoder" else [1] * len(columns)
    for column, categories, width in zip(columns, step.categories_, widths, strict=True):
        if column.is_plain:
            integers = integer_categories(categories, f"a {name}")
            column = replace(column, categories=integers, refuses_unknown=refuses_unknown)
        elif column.categories is None:
            raise LakemlError(f"cannot quantize a {name} of scaled values: put it before scalers")
        elif refuses_unknown:
            raise LakemlError(f"cannot quantize a {name} of encoded values: {ALLOW_UNKNOWN}")
        yield from [column] * width


def _parts(step: ColumnTransformer) -> Iterator[tuple[Any, list[int]]]:
    """Yield each transformer that adds columns, with the places of the columns that it reads."""
    for name, transformer, _ in step.transformers_:
        # scikit-learn has no public form of these places that is the same for every selector.
        places = step._transformer_to_input_indices[name]
        if len(places) and not (isinstance(transformer, str) and transformer == "drop"):
            yield transformer, list(places)


def _through(steps: list[Any], columns: list[Derived]) -> list[Derived]:
    for step in steps:
        if type(step) in _SCALERS:
            columns = _scaled(step, columns)
        elif type(step) is preprocessing.FunctionTransformer:
            columns = _through_function(step, columns)
        elif type(step) is SimpleImputer:
            columns = _imputed(step, columns)
        elif type(step) in _ENCODERS:
            columns = list(_encoded(step, columns))
        elif type(step) is ColumnTransformer:
            if step.transformer_weights:
                raise LakemlError(
                    "cannot quantize transformer_weights: use a scaler in their place"
                )
            columns = [
                made
                for part, places in _parts(step)
                for made in _through(steps_of(part), [columns[place] for place in places])
            ]
        else:
            raise _unsupported(step)
    return columns


def used_places(step: Any) -> list[int] | None:
    """Return the columns that a first step reads, if it finds them by name and drops others."""
    if type(step) is not ColumnTransformer or not hasattr(step, "feature_names_in_"):
        return None
    return sorted({place for _, places in _parts(step) for place in places})


def dense(table: Any) -> Any:
    """Return what the steps have made, as an array if it is a sparse matrix."""
    return table.toarray() if issparse(table) else table


@dataclass(frozen=True)
class Preprocessing:
    """The steps before an estimator, and the columns that they make of the features."""

    steps: list[Any]
    # The names that the features have in a DataFrame, or None if the first step takes an array.
    names: list[Any] | None
    inputs: int
    derived: list[Derived]

    @classmethod
    def of(cls, steps: list[Any], names: Any, inputs: int) -> "Preprocessing":
        """Follow the features through the steps. Those that the first drops may be left out."""
        columns = [Derived(index) for index in range(inputs)]
        if names is not None and inputs < len(names):
            used = used_places(steps[0]) or []
            columns = [Derived(used.index(at) if at in used else -1) for at in range(len(names))]
            names = [names[place] for place in used]
        return cls(steps, None if names is None else list(names), inputs, _through(steps, columns))

    def then(self, step: Any) -> "Preprocessing":
        """Return the same steps, followed by another."""
        return replace(self, steps=[*self.steps, step], derived=_through([step], self.derived))

    def table(self, columns: Columns) -> Any:
        """Return rows in the form that the first step takes, keeping each column's dtype."""
        columns = [as_floats([c])[:, 0] if _has_integer_gaps(c) else c for c in columns]
        if self.names is None and len({column.dtype for column in columns}) == 1:
            return np.column_stack(columns)
        return pd.DataFrame(dict(zip(self.names or range(len(columns)), columns, strict=True)))

    def transform(self, columns: Columns) -> Any:
        """Run the steps. They let a missing value pass, unless they replace it."""
        table = self.table(columns)
        with config_context(assume_finite=True):
            for step in self.steps:
                table = step.transform(table)
        return table

    @cached_property
    def allowed_values(self) -> dict[int, Ints]:
        """The only values that the steps take, for each feature whose encoder refuses others."""
        allowed: dict[int, Ints] = {}
        for column in self.derived:
            if column.refuses_unknown and (own := column.categories) is not None:
                allowed[column.source] = np.intersect1d(allowed.get(column.source, own), own)
        return allowed

    def missing_row(self, present: Collection[int] = ()) -> Columns:
        """Return one row in which every feature is missing, but for some with allowed values."""
        return [
            self.allowed_values[index][:1] if index in present else np.array([np.nan])
            for index in range(self.inputs)
        ]

    def refuses_missing(self, feature: int) -> bool:
        """Return whether a feature's encoder raises an error on a missing value."""
        try:
            self.transform(self.missing_row(self.allowed_values.keys() - {feature}))
        except ValueError:
            return True
        return False

    def category_rows(self, categories: dict[int, Ints], dtypes: list[np.dtype[Any]]) -> Columns:
        """Return rows with some features' categories, and then any other value that they allow."""
        rows = np.ones((max(map(len, categories.values())) + 1, self.inputs), np.int64)
        for source, listed in categories.items():
            unknown = np.setdiff1d(np.arange(len(listed) + 1), listed)
            rows[:, source] = self.allowed_values.get(source, unknown)[0]
            rows[: len(listed), source] = listed
        return [
            c.astype(float) if t.kind == "f" else c for c, t in zip(rows.T, dtypes, strict=True)
        ]

    def for_all_derived(self, holds: np.ndarray) -> np.ndarray:
        """Return for each feature whether something holds for all columns that are made of it."""
        failing = [column.source for column, ok in zip(self.derived, holds, strict=True) if not ok]
        return ~np.isin(np.arange(self.inputs), failing)


def _has_integer_gaps(column: np.ndarray) -> bool:
    return column.dtype.kind != "f" and bool(is_missing(column).any())
