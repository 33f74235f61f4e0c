"""Reads a model's inputs from a trace or a text table, a batch at a time."""

import csv
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from lakeml.data.text import unquoted
from lakeml.data.trace import open_trace
from lakeml.errors import LakemlError
from lakeml.progress import note

_BATCH = 16384
_MAX_LINE = 1 << 20
_MAX_MATRIX = 512 << 20
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)


def is_parquet(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def read_rows(path: Path, features: Sequence[str]) -> Iterator[pd.DataFrame]:
    """Frames whose columns are ``features``, and whose index numbers the rows from 1."""
    return _trace_rows(path, features) if is_parquet(path) else _text_rows(path, features)


def _columns(path: Path, header: Sequence[str], features: Sequence[str]) -> list[int]:
    """By name if the header names the inputs, and else the leading columns."""
    exact = all(name in header for name in features)
    names = [name if exact else name.casefold() for name in header]
    wanted = [name if exact else name.casefold() for name in features]
    absent = [name for name, key in zip(features, wanted, strict=True) if key not in names]
    if not absent:
        for name in (name for name in wanted if names.count(name) > 1):
            raise LakemlError(f"{path}: two columns are named {name!r}: drop one")
        return [names.index(name) for name in wanted]
    if len(absent) < len(features) or len(header) < len(features):
        raise LakemlError(
            f"{path}: there is no column for the model's input {', '.join(absent[:5])}: the "
            f"first line must be a row, or a header for all {len(features)} inputs"
        )
    if not header[0]:
        raise LakemlError(f"{path}: the first column has no name: if it is an index, drop it")
    note(f"{path}: no column is named like an input, so the first {len(features)} are the inputs")
    return list(range(len(features)))


def _trace_rows(path: Path, features: Sequence[str]) -> Iterator[pd.DataFrame]:
    with open_trace(path) as (parquet, attrs):
        header = parquet.schema_arrow.names
        if attrs["kind"] != "table" and not set(features) & set(header):
            raise LakemlError(f"{path}: this {attrs['kind']} trace has none of the model's inputs")
        names = [header[index] for index in _columns(path, header, features)]
        first = 1
        for batch in parquet.iter_batches(_BATCH, columns=names):
            frame = batch.select(names).to_pandas().set_axis(list(features), axis="columns")
            yield frame.set_axis(range(first, first + len(frame)))
            first += len(frame)


def _lines(path: Path) -> Iterator[tuple[int, list[str]]]:
    """The cells of each line that has any, with its number."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number in itertools.count(1):
            line = file.readline(_MAX_LINE)
            if not line:
                return
            if len(line) == _MAX_LINE or "\0" in line:
                raise LakemlError(
                    f"{path}, line {number}: is not UTF-8 text, or is over 1 MiB long: "
                    "give a trace or a text table"
                )
            if re.match(r"\s*#|sep=.$", line := unquoted(line)):
                continue
            separator = next((mark for mark in ";\t," if mark in line.strip()), " ")
            row = next(csv.reader([line.strip(" \n")], delimiter=separator, skipinitialspace=True))
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield number, cells


def _parse(path: Path, number: int, cell: str) -> int | float:
    if not _NUMBER.fullmatch(cell) or not math.isfinite(float(cell)):
        hint = "write decimals with a point" if "," in cell else "mend or drop that line"
        raise LakemlError(f"{path}, line {number}: {cell[:40]!r} is not a number: {hint}")
    is_whole = len(cell) <= 20 and cell.lstrip("+-").isdigit() and abs(int(cell)) < 2**63
    return int(cell) if is_whole else float(cell)


def read_numbers(path: Path) -> list[list[int | float]]:
    """The numbers on each line of a small file, such as a matrix. A comma may end a line."""
    if path.stat().st_size > _MAX_MATRIX:
        raise LakemlError(f"{path}: is oversized: the limit is {_MAX_MATRIX >> 20} MiB")
    lines = []
    for number, cells in _lines(path):
        while not cells[-1]:
            cells.pop()
        lines.append([_parse(path, number, cell) for cell in cells])
    return lines


def _text_rows(path: Path, features: Sequence[str]) -> Iterator[pd.DataFrame]:
    lines = _lines(path)
    first = next(lines, None)
    if not first:
        raise LakemlError(f"{path}: has no rows")
    width = len(first[1])
    if any(_NUMBER.fullmatch(cell.replace(",", ".")) for cell in first[1][: len(features)]):
        columns = list(range(len(features)))
        lines = itertools.chain([first], lines)
        if width > len(features) + 1:
            note(f"{path}: has {width} columns, of which the first {len(features)} are the inputs")
    else:
        row = next(lines, None)
        if not row:
            raise LakemlError(f"{path}: has a header and no rows")
        if not any(_NUMBER.fullmatch(cell.replace(",", ".")) for cell in row[1]):
            raise LakemlError(
                f"{path}: lines {first[0]} and {row[0]} are both text: keep one header, "
                "and start any title with #"
            )
        columns = _columns(path, first[1], features)
        lines = itertools.chain([row], lines)

    while batch := list(itertools.islice(lines, _BATCH)):
        for number, cells in batch:
            if len(cells) <= max(columns):
                raise LakemlError(
                    f"{path}, line {number}: has {len(cells)} columns, and the model's "
                    f"{len(features)} inputs take {max(columns) + 1}"
                )
            if any(cells[width:]):
                raise LakemlError(
                    f"{path}, line {number}: has {len(cells)} columns, and line {first[0]} has "
                    f"{width}: write numbers without commas, and give every line the same columns"
                )
        rows = [[_parse(path, number, cells[i]) for i in columns] for number, cells in batch]
        yield pd.DataFrame(rows, [number for number, _ in batch], list(features))
