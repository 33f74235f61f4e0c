"""Reads a model's inputs from a trace or a text table, a batch at a time."""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lakeml.data import classify, numbers
from lakeml.data.cells import Rows, Table, missing
from lakeml.data.dialect import SPACE, is_comment, split
from lakeml.data.text import NO_HINTS, Hints, Text
from lakeml.data.trace import open_trace
from lakeml.errors import LakemlError
from lakeml.ui.progress import note

_BATCH = 16384
_MAX_MATRIX = 512 << 20


def is_parquet(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def read_rows(
    path: Path,
    features: Sequence[str],
    hints: Hints = NO_HINTS,
    may_be_missing: Collection[str] = (),
) -> Iterator[pd.DataFrame]:
    """Yield frames whose columns are ``features``, and whose index numbers the rows from 1.

    In text, a cell that is empty or says NA is an error, unless its feature ``may_be_missing``.
    """
    if not is_parquet(path):
        return _text_rows(Text(path, None, hints), features, may_be_missing)
    if hints != NO_HINTS:
        raise LakemlError(f"{path}: is a trace, and --separator and --header are for text tables")
    return _trace_rows(path, features)


def _columns(path: Path, header: Sequence[str], features: Sequence[str]) -> list[int]:
    """Return the features' columns: by name, or the leading ones if the header names none."""
    matches = classify.columns_named(features, header)
    absent = [name for name, columns in zip(features, matches, strict=True) if not columns]
    if not absent:
        inputs: dict[int, str] = {}
        for name, (column, *others) in zip(features, matches, strict=True):
            if others:
                raise LakemlError(f"{path}: two columns are named {name!r}: drop one")
            if inputs.setdefault(column, name) != name:
                raise LakemlError(
                    f"{path}: the column {header[column]!r} could be the input "
                    f"{inputs[column]!r} or {name!r}: spell the names as the model does"
                )
        return [columns[0] for columns in matches]
    if len(absent) < len(features) or len(header) < len(features):
        raise LakemlError(
            f"{path}: there is no column for the model's input {', '.join(absent[:5])}: the "
            f"first line must be a row, or a header for all {len(features)} inputs"
        )
    if not header[0]:
        raise LakemlError(f"{path}: the first column has no name: if it is an index, drop it")
    note(f"{path}: no column is named like an input, so the first {len(features)} are the inputs")
    return list(range(len(features)))


def _to_frame(table: pa.Table | pa.RecordBatch, features: Sequence[str]) -> pd.DataFrame:
    """Return a frame in which integers keep every digit, even if some of them are missing."""
    has_gaps = any(column.null_count for column in table.columns)
    frame = table.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get if has_gaps else None)
    return pd.DataFrame(frame.set_axis(list(features), axis="columns"))


def _trace_rows(path: Path, features: Sequence[str]) -> Iterator[pd.DataFrame]:
    with open_trace(path) as (parquet, attrs):
        header = parquet.schema_arrow.names
        if attrs["kind"] != "table" and not set(features) & set(header):
            raise LakemlError(f"{path}: this {attrs['kind']} trace has none of the model's inputs")
        names = [header[index] for index in _columns(path, header, features)]
        first = 1
        for batch in parquet.iter_batches(_BATCH, columns=names):
            frame = _to_frame(batch.select(names), features)
            yield frame.set_axis(range(first, first + len(frame)))
            first += len(frame)


def _not_a_number(cell: str) -> str:
    return "is not a number" + " (write decimals with a point)" * ("," in cell)


def read_numbers(path: Path) -> list[list[float]]:
    """Return the numbers on each line of a small file, such as a matrix.

    The lines may differ in length, and a separator may end one.
    """
    lines: dict[int, str] = {}
    size = 0
    for first, block in Text(path).blocks():
        if (size := size + len(block)) > _MAX_MATRIX:
            raise LakemlError(f"{path}: is oversized: the limit is {_MAX_MATRIX >> 20} MiB")
        for number, line in enumerate(block.decode().split("\n"), first):
            if not is_comment(line) and classify.non_row_kind(line) not in (
                "blank line",
                "empty row",
            ):
                lines[number] = line.strip()
    separator = next((mark for mark in ";," if mark in "".join(lines.values())), SPACE)
    matrix = []
    for number, line in lines.items():
        cells = split(line.rstrip(f"{separator} \t"), separator) or [line]
        for cell in cells:
            if not numbers.NUMBER.fullmatch(cell) or not math.isfinite(float(cell)):
                raise LakemlError(
                    f"{path}, line {number}: {cell[:40]!r} {_not_a_number(cell)}: mend it"
                )
        matrix.append([float(cell) for cell in cells])
    return matrix


def _read_feature(rows: Rows, column: int, may_be_missing: bool) -> pa.Array:
    """Read a column as integers if all of its cells are, which keeps every digit, or as floats."""
    cells = rows.cells(column)
    absent = missing(cells) if may_be_missing else np.zeros(len(cells), bool)
    if (numbers.matches(cells, "[+-]?[0-9]{1,20}") | absent).all():
        for integers in (pa.int64(), pa.uint64()):
            with suppress(pa.ArrowInvalid):
                return pc.if_else(absent, None, pc.ascii_ltrim(cells, "+")).cast(integers)
    values = pc.if_else(numbers.matches(cells, numbers.NUMBER.pattern), cells, "nan")
    values = values.cast(pa.float64())
    rows.reject(column, ~np.isfinite(values.to_numpy()) & ~absent, _not_a_number)
    return values


def _input_columns(table: Table, features: Sequence[str]) -> list[int]:
    path, header = table.text.path, table.header
    matches = classify.columns_named(features, header)
    # A comment is only the header if it names the inputs: it may have the right length by chance.
    if header and (all(matches) or not is_comment(table.dialect.header_line)):
        return _columns(path, header, features)
    for place, (name, columns) in enumerate(zip(features, matches, strict=True)):
        if columns and place not in columns:
            raise LakemlError(
                f"{path}, line {table.dialect.header_number}: the comment has the input {name!r} "
                f"in column {columns[0] + 1}, and lacks others: name them all, or pass --no-header"
            )
    if table.width < len(features):
        raise LakemlError(
            f"{path}: has {table.width} column{'s' * (table.width > 1)}, and the model has "
            f"{len(features)} inputs: check the file, or pass --separator"
        )
    if table.width > len(features) + 1:
        note(f"{path}: has {table.width} columns, and the first {len(features)} are the inputs")
    return list(range(len(features)))


def _text_rows(
    text: Text, features: Sequence[str], may_be_missing: Collection[str]
) -> Iterator[pd.DataFrame]:
    table = Table(text, names=features)
    columns = _input_columns(table, features)
    table.needed_width = max(columns) + 1
    count = 0
    for rows in table:
        inputs = rows.keep(
            {
                str(i): _read_feature(rows, column, features[i] in may_be_missing)
                for i, column in enumerate(columns)
            }
        )
        if len(rows):
            count += len(rows)
            yield _to_frame(inputs, features).set_axis(rows.lines)
    if not count:
        raise LakemlError(f"{text.path}: has {'a header and ' * bool(table.header)}no rows")
    if [*text.left_out] != ["header"] or not {*features} <= {*table.header}:
        text.report_left_out()
