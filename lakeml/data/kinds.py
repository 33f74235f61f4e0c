"""Kinds of trace: which values are impossible in each, and how it is summarized."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

Grid = list[list[str]]


@dataclass(frozen=True)
class Check:
    """A test for impossible values, with a ``description`` such as "size is negative".

    ``is_impossible`` takes the columns as floats, with NaN if missing, and marks the bad rows.
    """

    description: str
    columns: Sequence[str]
    is_impossible: Callable[..., np.ndarray]


@dataclass(frozen=True)
class Kind:
    """The checks and the summary tables of one kind of trace.

    A plain table counts as this kind if it has all the ``identifying_columns``. ``without`` maps
    a column to the advice to print if the trace has no values in it.
    """

    checks: Sequence[Check] = ()
    overview: Callable[[pq.ParquetFile], Iterable[Grid]] = lambda _: ()
    identifying_columns: Sequence[str] = ()
    without: Mapping[str, str] = field(default_factory=dict)


def kind_of(name: str, columns: Collection[str], kinds: Mapping[str, Kind]) -> Kind:
    """Return the kind with this name, or else the first one whose columns the trace has."""
    if name in kinds:
        return kinds[name]
    for kind in kinds.values():
        if kind.identifying_columns and set(kind.identifying_columns) <= set(columns):
            return kind
    return Kind()


def negative(*names: str) -> Iterator[Check]:
    """Return checks that these columns are never negative."""
    return (Check(f"{name} is negative", [name], lambda x: x < 0) for name in names)


def absent(*names: str) -> Iterator[Check]:
    """Return checks that these columns are never missing."""
    return (Check(f"{name} is missing", [name], np.isnan) for name in names)


def flags(*names: str) -> Iterator[Check]:
    """Return checks that these columns hold only 0 and 1."""
    return (
        Check(f"{name} is not 0 or 1", [name], lambda x: (x != 0) & (x != 1) & ~np.isnan(x))
        for name in names
    )


def is_numeric(type: pa.DataType) -> bool:
    return bool(pa.types.is_integer(type) or pa.types.is_floating(type) or type == pa.bool_())


class Audit:
    """Counts the impossible values in a trace, one batch of rows at a time."""

    def __init__(self, kind: Kind, has_times: bool = True) -> None:
        self.rows = 0
        self.filled: set[str] = set()
        self._checks = kind.checks
        # The advice names experiments to run instead, and those need times.
        self._without = kind.without if has_times else {}
        self._failures: dict[str, tuple[int, int]] = {}

    def add(self, table: pa.Table | pa.RecordBatch) -> None:
        checked = {name for check in self._checks for name in check.columns}
        values = {}
        for name, column in zip(table.column_names, table.columns, strict=True):
            if column.null_count < len(table):
                self.filled.add(name)
            if name in checked and is_numeric(column.type):
                values[name] = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        for check in (check for check in self._checks if values.keys() >= set(check.columns)):
            wrong = check.is_impossible(*(values[name] for name in check.columns))
            if wrong.any():
                count, first = self._failures.get(
                    check.description, (0, self.rows + int(wrong.argmax()))
                )
                self._failures[check.description] = (count + int(wrong.sum()), first)
        self.rows += len(table)

    def advice(self) -> list[str]:
        """Return the kind's advice about the columns that had no values."""
        return [text for name, text in self._without.items() if name not in self.filled]

    def findings(self) -> list[str]:
        """Describe each failed check, with its number of rows and the first of them."""
        return [
            f"{description} in {count:,} of {self.rows:,} rows ({count / self.rows:.1%}), "
            f"first in row {first + 1:,}"
            for description, (count, first) in self._failures.items()
        ]
