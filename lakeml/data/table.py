"""Reads a user's own table: finds its columns, and infers their types."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakeml.data import numbers
from lakeml.data.cells import Rows, Table, missing
from lakeml.data.classify import columns_named
from lakeml.errors import LakemlError, suggest
from lakeml.ui.progress import note


def find_column(table: Table, name: str) -> int:
    """Return the index of a column, given its name in the header or its position from 1."""
    path = table.text.path
    if name.isascii() and name.isdigit():
        if not 1 <= int(name) <= table.width:
            raise LakemlError(f"{path}: has no column {name}: count them from 1 to {table.width}")
        return int(name) - 1
    if not table.header:
        raise LakemlError(
            f"{path}: has no header to find {name!r} in: pass --header if its first line is one, "
            "or give the column's position, from 1"
        )
    (matches,) = columns_named([name], table.header)
    if not matches:
        raise LakemlError(f"{path}: has no column {name!r}: {suggest(name, table.header)}")
    if len(matches) > 1:
        raise LakemlError(f"{path}: two columns are named {name!r}: give a position, or rename one")
    return matches[0]


def every_column(table: Table) -> dict[str, int]:
    """Return every column's index by name. An unnamed column is called columnN."""
    names = [name or f"column{i + 1}" for i, name in enumerate(table.header or [""] * table.width)]
    for name in (name for name in names if names.count(name) > 1):
        raise LakemlError(f"{table.text.path}: two columns are named {name!r}: rename one")
    return {name: index for index, name in enumerate(names)}


class InferredColumns:
    """Reads columns of unknown type, after a first pass over the whole file to infer the types.

    A column gets the type of most of its values, so a stray word among numbers is malformed.
    """

    def __init__(self, table: Table, columns: Mapping[str, int]) -> None:
        self._columns = columns
        path = table.text.path
        if columns and not path.is_file():
            raise LakemlError(f"{path}: columns of unknown type are read twice: give a plain file")
        counts = {name: np.zeros(5, np.int64) for name in columns}
        for rows in table.preview() if columns else ():
            for name, index in columns.items():
                counts[name] += self._count(rows.cells(index))
        self._types = {name: self._type(*counts[name][:-1]) for name in columns}
        for name, (*_, text, grouped) in counts.items():
            if self._types[name] == "text" and 2 * grouped > text:
                note(
                    f"Keeping {table.label(columns[name])} as text: to be numbers, "
                    "it needs decimal points, and nothing between thousands"
                )

    @staticmethod
    def _count(cells: pa.Array) -> list[int]:
        """Count integers, fractions, booleans, texts, and texts that look like 1.234,5."""
        short = pc.less(pc.binary_length(cells), 19)
        others = cells.filter(pc.invert(pc.and_(pc.ascii_is_decimal(cells), short)))
        whole = len(cells) - len(others)
        others = others.filter(~missing(others))
        integers = numbers.matches(others, "[+-]?[0-9]+")
        fitting = int(numbers.scaled(others.filter(integers))[1].sum())
        # An integer past 64 bits, such as an address, would lose digits as a float.
        words = ~numbers.matches(others, f"{numbers.NUMBER.pattern}|[+-]?inf")
        booleans = int(numbers.matches(others, "true|false").sum())
        fractions = int((~words & ~integers).sum())
        text = int(words.sum()) - booleans + (int(integers.sum()) - fitting) * 2**32
        # Neither mpstat's `all` among the CPUs nor an address without 0x is a stray word.
        text += 2**32 * bool(numbers.matches(others.filter(words), "all|[0-9a-f]{8,}").any())
        grouped = int(numbers.matches(others.filter(words), r"[+-]?\d[\d.,\pZ]*\d").sum())
        return [whole + fitting, fractions, booleans, min(text, 2**32), grouped]

    @staticmethod
    def _type(whole: int, fractions: int, booleans: int, text: int) -> str:
        if whole + fractions > booleans + text:
            return "float" if fractions else "integer"
        return "boolean" if booleans > text else "text"

    def read(self, rows: Rows) -> dict[str, pa.Array]:
        return {name: self._read(rows, i, self._types[name]) for name, i in self._columns.items()}

    @staticmethod
    def _read(rows: Rows, column: int, kind: str) -> pa.Array:
        if kind == "integer":
            return rows.optional(column)
        if kind == "float":
            return rows.floats(column)
        if kind == "text":
            return rows.text(column)
        cells = rows.cells(column)
        known = numbers.matches(cells, "true|false")
        rows.reject(column, ~known & ~missing(cells), "is neither true nor false")
        return pa.array(numbers.matches(cells, "true"), mask=~known)


def read_plain(table: Table, columns: Mapping[str, int]) -> Iterator[pa.Table]:
    """Yield these columns as Arrow tables, each with its inferred type."""
    inferred = InferredColumns(table, columns)
    return (rows.keep(inferred.read(rows)) for rows in table)
