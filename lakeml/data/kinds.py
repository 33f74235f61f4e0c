"""What a subsystem knows of its kind of trace: which values cannot be, and how to sum it up."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

Grid = list[list[str]]


@dataclass(frozen=True)
class Check:
    """``wrong`` takes the columns as floats, with NaN for a missing value."""

    claim: str
    columns: Sequence[str]
    wrong: Callable[..., np.ndarray]


@dataclass(frozen=True)
class Kind:
    """A plain table is taken for this kind if it has all of the columns in ``signs``.

    ``without`` is what to tell of a trace that has no value in such a column.
    """

    checks: Sequence[Check] = ()
    overview: Callable[[pq.ParquetFile], Iterable[Grid]] = lambda _: ()
    signs: Sequence[str] = ()
    without: Mapping[str, str] = field(default_factory=dict)


def kind_of(name: str, columns: Collection[str], kinds: Mapping[str, Kind]) -> Kind:
    like = (kind for kind in kinds.values() if kind.signs and set(kind.signs) <= set(columns))
    return kinds.get(name) or next(like, Kind())


def negative(*names: str) -> Iterator[Check]:
    return (Check(f"{name} is negative", [name], lambda x: x < 0) for name in names)


def absent(*names: str) -> Iterator[Check]:
    return (Check(f"{name} is missing", [name], np.isnan) for name in names)


def flags(*names: str) -> Iterator[Check]:
    return (
        Check(f"{name} is not 0 or 1", [name], lambda x: (x != 0) & (x != 1) & ~np.isnan(x))
        for name in names
    )


def is_numeric(type: pa.DataType) -> bool:
    return bool(pa.types.is_integer(type) or pa.types.is_floating(type) or type == pa.bool_())


class Audit:
    """Counts the impossible values of a trace as its rows go by."""

    def __init__(self, kind: Kind) -> None:
        self.rows = 0
        self.filled: set[str] = set()
        self._checks, self._without = kind.checks, kind.without
        self._found: dict[str, tuple[int, int]] = {}

    def add(self, table: pa.Table | pa.RecordBatch) -> None:
        wanted = {name for check in self._checks for name in check.columns}
        values = {}
        for name, column in zip(table.column_names, table.columns, strict=True):
            if column.null_count < len(table):
                self.filled.add(name)
            if name in wanted and is_numeric(column.type):
                values[name] = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        for check in (each for each in self._checks if values.keys() >= set(each.columns)):
            wrong = check.wrong(*(values[name] for name in check.columns))
            if wrong.any():
                count, first = self._found.get(check.claim, (0, self.rows + int(wrong.argmax())))
                self._found[check.claim] = (count + int(wrong.sum()), first)
        self.rows += len(table)

    def advice(self) -> list[str]:
        return [text for name, text in self._without.items() if name not in self.filled]

    def findings(self) -> list[str]:
        return [
            f"{claim} in {count:,} of {self.rows:,} rows ({count / self.rows:.1%}), "
            f"first in row {first + 1:,}"
            for claim, (count, first) in self._found.items()
        ]
