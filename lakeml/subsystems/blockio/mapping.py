"""`--format table`: imports a user's own columns as a block trace, or else as a plain table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakeml.data import numbers
from lakeml.data.cells import Rows, Table, missing
from lakeml.data.classify import plain_name
from lakeml.data.importing import Imported
from lakeml.data.table import InferredColumns, every_column, find_column, read_plain
from lakeml.data.text import Text
from lakeml.errors import LakemlError, suggest
from lakeml.subsystems.blockio.formats import MS, SECTOR, US, WORDS, Columns, S, one_device
from lakeml.subsystems.blockio.schema import KIND
from lakeml.ui.progress import note

_DATE = 0
_SPANS = {"ns": 1, "us": US, "μs": US, "ms": MS, "s": S}
_TIMES = _SPANS | {"iso": _DATE}
_SIZES = {"bytes": 1, "b": 1, "sectors": SECTOR, "kib": 2**10, "pages": 2**12, "mib": 2**20}
_UNITS: dict[str, dict[str, int]] = {
    "submit": _TIMES,
    "complete": _TIMES,
    "latency": _SPANS,
    "offset": _SIZES,
    "size": _SIZES,
    "op": {},
    "device": {},
}
_NEEDED = ("submit", "size", "op")
_PAIRS = [("1", "0"), ("true", "false"), ("r", "w"), ("read", "write")]
_OPPOSITES = dict(_PAIRS) | {second: first for first, second in _PAIRS}


@dataclass(frozen=True)
class _Column:
    column: int
    factor: int = 1


def _field(name: str) -> str | None:
    """Return the trace's field that a column name such as `Latency (us)` stands for."""
    field, _, unit = plain_name(name).replace("is_read", "op").partition("_")
    return field if field in _UNITS and (not unit or unit in _UNITS[field]) else None


def _column_with_unit(table: Table, field: str, column: int, unit: str = "") -> _Column:
    units = _UNITS[field]
    *_, last = plain_name(table.header[column] if table.header else "").split("_")
    # A size is in bytes, unless its column's name ends in another unit or an ambiguous one.
    if not unit and units is _SIZES and last not in ("kb", "mb", "sector", "blocks", "lba", "lbn"):
        unit = last if last in units else "bytes"
    unit = unit.casefold() or last
    if units and unit not in units:
        raise LakemlError(
            f"{table.text.path}: the unit of {table.label(column)} is not known: give "
            f"--column {field}={column + 1}:UNIT, with one of {', '.join(units)}"
        )
    return _Column(column, units.get(unit, 1))


def _parse(table: Table, columns: Sequence[str]) -> tuple[dict[str, _Column], dict[str, int]]:
    """Parse the --column flags into the trace's fields, and the other columns to keep."""
    fields: dict[str, _Column] = {}
    kept: dict[str, int] = {}
    for flag in columns:
        key, _, value = (part.strip() for part in flag.partition("="))
        if not key or not value:
            raise LakemlError(f"--column {flag}: write FIELD=COLUMN[:UNIT], as in submit=Time:ms")
        field = _field(key)
        if field in fields or key in kept:
            raise LakemlError(f"--column {flag}: {field or key} is given twice: drop one")
        if not field and value.casefold().endswith(tuple(f":{unit}" for unit in _TIMES | _SIZES)):
            raise LakemlError(f"--column {flag}: only a field has a unit: {suggest(key, _UNITS)}")
        if not field:
            kept[key] = find_column(table, value)
            continue
        name, unit = value, ""
        if _UNITS[field] and ":" in value and value not in table.header:
            name, _, unit = value.rpartition(":")
        fields[field] = _column_with_unit(table, field, find_column(table, name), unit)
    return fields, kept


def _operation_codes(
    table: Table, op: int, reads: Sequence[str], writes: Sequence[str]
) -> dict[str, bool]:
    """Map each value of the operation column to whether it means a read."""
    reads, writes = ([word.strip().casefold() for word in words] for words in (reads, writes))
    if set(reads) & set(writes):
        raise LakemlError("one op is given as both --read and --write: drop one")
    if not reads and not writes:
        is_flag = table.header and plain_name(table.header[op]) == "is_read"
        return WORDS | ({"1": True, "true": True, "0": False, "false": False} if is_flag else {})
    given = dict.fromkeys(reads, True) | dict.fromkeys(writes, False)
    if reads and writes:
        return given
    return {_OPPOSITES[word]: not given[word] for word in given if word in _OPPOSITES} | given


def _time(rows: Rows, source: _Column, optional: bool = False) -> pa.Array:
    if source.factor != _DATE:
        read = rows.optional if optional else rows.integers
        return pa.array(read(source.column, source.factor, rounded=True))
    cells = rows.cells(source.column)
    values, good = numbers.dates(cells)
    absent = missing(cells) & optional
    rows.reject(source.column, ~good & ~absent, "is not a time like 2024-05-31T23:59:59.5Z")
    return pa.array(values, mask=absent)


def _convert(rows: Rows, fields: dict[str, _Column], meanings: dict[str, bool]) -> Columns:
    def amount(field: str) -> numbers.Ints:
        return rows.integers(fields[field].column, fields[field].factor)

    if "submit" in fields:
        submit = _time(rows, fields["submit"])
    else:
        submit = pc.subtract(_time(rows, fields["complete"]), _time(rows, fields["latency"]))
    columns: Columns = {
        "submit_ns": submit,
        "device": rows.names(fields["device"].column) if "device" in fields else one_device(rows),
        "offset_bytes": amount("offset") if "offset" in fields else np.zeros(len(rows), np.int64),
        "size_bytes": amount("size"),
        "is_read": rows.choice(
            fields["op"].column, meanings, "is not known as a read or a write (see --read, --write)"
        ),
    }
    if "latency" in fields:
        columns["latency_ns"] = _time(rows, fields["latency"], optional=True)
    elif "complete" in fields:
        columns["latency_ns"] = pc.subtract(_time(rows, fields["complete"], optional=True), submit)
    return columns


def _missing_fields(fields: Sequence[str]) -> list[str]:
    timed = {"complete", "latency"} <= set(fields)
    return [name for name in _NEEDED if name not in fields and not (timed and name == "submit")]


def _names_in(columns: Sequence[str]) -> list[str]:
    """List the names that the flags expect in the header, without their units."""
    names = (flag.partition("=")[2].partition(":")[0].strip() for flag in columns)
    return [name for name in names if not name.isdigit()]


def read(
    text: Text, columns: Sequence[str] = (), reads: Sequence[str] = (), writes: Sequence[str] = ()
) -> Imported:
    """Import a table, mapping its columns by the flags and otherwise by the header's names."""
    table = Table(text, names=_names_in(columns))
    fields, kept = _parse(table, columns)
    used = {*kept.values(), *(source.column for source in fields.values())}
    named = [(_field(name), index) for index, name in enumerate(table.header) if index not in used]
    detected = {field: index for field, index in named if field and field not in fields}
    lacking = " and ".join(_missing_fields([*fields, *detected]))
    if lacking and not (fields or reads or writes):
        note(f"No column is known as {lacking}: this is a plain table, unless --column maps them")
        return Imported("table", read_plain(table, kept or every_column(table)))
    if lacking:
        raise LakemlError(
            f"{text.path}: a block trace needs {lacking}: give --column FIELD=COLUMN[:UNIT]"
        )
    for field, index in detected.items():
        if sum(field == other for other, _ in named) > 1:
            raise LakemlError(f"{text.path}: two columns could be {field}: choose with --column")
        fields[field] = _column_with_unit(table, field, index)
    spare = [index for index in range(table.width) if index not in {*used, *detected.values()}]
    if not columns:
        kept = {name: index for name, index in every_column(table).items() if index in spare}
    elif spare:
        note(f"Leaving out {', '.join(map(table.label, spare))}: --column NAME=COLUMN keeps one")
    if "offset" not in fields:
        note("No column is known as offset, so every offset is 0")
    meanings = _operation_codes(table, fields["op"].column, reads, writes)

    def tables() -> Iterator[pa.Table]:
        others = InferredColumns(table, kept)
        return (rows.keep(_convert(rows, fields, meanings) | others.read(rows)) for rows in table)

    return Imported(
        KIND, tables(), "latency_ns" if fields.keys() & {"latency", "complete"} else None
    )
