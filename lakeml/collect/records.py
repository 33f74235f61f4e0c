"""Decodes the records of a probe's bcc program, and the rows that a hook captures, into columns."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from lakeml.collect.table import Field
from lakeml.history import points
from lakeml.history.points import Column
from lakeml.history.table import EventTable
from lakeml.kernel.abi import MISSING
from lakeml.kernel.events_abi import FIRST_COLUMN


def column_of(field: Field | Column) -> Column:
    """Return what decoding needs to know of a field."""
    if isinstance(field, Column):
        return field
    return Column(field.name, field.decimals, field.categories, bool(field.text))


def _names(words: np.ndarray) -> pa.Array:
    """Decode task names from two words each."""
    distinct, codes = np.unique(np.ascontiguousarray(words).view("S16")[:, 0], return_inverse=True)
    texts = [name.partition(b"\0")[0].decode(errors="backslashreplace") for name in distinct]
    return pa.array(texts, pa.string()).take(pa.array(codes, mask=words[:, 0] == MISSING))


def decode(columns: Sequence[Column], records: bytes) -> pa.Table:
    """Convert records to a table. Each column has one 64-bit word, or two for a task's name."""
    width = sum(1 + column.is_text for column in columns)
    raw, start, arrays = np.frombuffer(records, np.int64).reshape(-1, width), 0, {}
    for column in columns:
        values = raw[:, start]
        missing = values == MISSING
        if column.is_text:
            arrays[column.name] = _names(raw[:, start : start + 2])
        elif column.categories:
            missing |= (values < 0) | (values >= len(column.categories))
            codes = pa.array(values.astype(np.int32), mask=missing)
            arrays[column.name] = pa.DictionaryArray.from_arrays(codes, list(column.categories))
        else:
            scaled = values / 10**column.decimals if column.decimals else values
            arrays[column.name] = pa.array(scaled, mask=missing)
        start += 1 + column.is_text
    return pa.table(arrays)


class EventDecoder:
    """Decodes the records of event_program.py, batch by batch, into rows in order of time."""

    def __init__(self, table: EventTable) -> None:
        recorded = table.fields[: table.program.columns_end]
        self._columns = [*recorded[:FIRST_COLUMN], Column(points.LOST), *recorded[FIRST_COLUMN:]]
        self._latest = 0

    def __call__(self, records: bytes) -> pa.Table:
        rows = decode(self._columns, records)
        # A CPU reads the clock, and then reserves its record. If another CPU does both in between,
        # the other's time is also a moment at which the first was in its probe.
        times = np.maximum.accumulate(np.maximum(rows[points.TIME].to_numpy(), self._latest))
        self._latest = times.max(initial=self._latest)
        rows = rows.set_column(0, points.TIME, pa.array(times))
        return rows.select(
            [*(name for name in rows.column_names if name != points.LOST), points.LOST]
        )
