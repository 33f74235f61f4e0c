"""Splits a text table into columns of cells, and keeps track of the lines that they came from."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakeml.data import numbers
from lakeml.data.numbers import Ints, Mask, mask
from lakeml.data.text import Text
from lakeml.errors import LakemlError

MAX_COLUMNS = 4096
_SEPARATORS = "\t;,| "
_SAMPLE = 100
_MISSING = pa.array(["", "-", "na", "n/a", "#n/a", "nan", "null", "none", "<na>"])


def plain_name(name: str) -> str:
    """A column's name, whatever its letter case and punctuation."""
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")


def missing(cells: pa.Array) -> Mask:
    return mask(pc.is_in(pc.ascii_lower(cells), _MISSING))


class Rows:
    """Some rows of a table. Reading a column marks the rows in which it is malformed."""

    def __init__(
        self, table: "Table", cells: pa.Array, lines: Ints, faults: list[tuple[int, str]]
    ) -> None:
        self._table, self._cells, self._lines = table, cells, lines
        self._unsplit, self._faults = len(faults), faults[:1]
        self._bad = np.zeros(len(lines), np.bool_)

    def __len__(self) -> int:
        return len(self._lines)

    def cells(self, column: int) -> pa.Array:
        return self._cells.take(np.arange(column, len(self._cells), self._table.width))

    def reject(self, column: int, bad: Mask, reason: str | Callable[[str], str]) -> None:
        if bad.any():
            row = int(bad.argmax())
            cell = self._cells[row * self._table.width + column].as_py()
            why = reason if isinstance(reason, str) else reason(cell)
            name = self._table.label(column)
            fault = f"{cell[:40]!r} in {name} {why}" if cell else f"{name} is empty"
            self._faults.append((int(self._lines[row]), fault))
            self._bad |= bad

    def integers(self, column: int, factor: int = 1, rounded: bool = False) -> Ints:
        values, good = numbers.scaled(self.cells(column), factor, rounded)
        self.reject(column, ~good, lambda cell: numbers.fault(cell, factor, rounded))
        return values

    def optional(self, column: int, factor: int = 1, rounded: bool = False) -> pa.Array:
        """Integers, with a null for a missing value."""
        cells = self.cells(column)
        absent = missing(cells)
        values, good = numbers.scaled(pc.if_else(absent, "0", cells), factor, rounded)
        self.reject(column, ~good, lambda cell: numbers.fault(cell, factor, rounded))
        return pa.array(values, mask=absent)

    def floats(self, column: int) -> pa.Array:
        cells = self.cells(column)
        good = numbers.matches(cells, f"{numbers.NUMBER.pattern}|[+-]?inf")
        self.reject(column, ~good & ~missing(cells), "is not a number")
        return pc.if_else(good, cells, None).cast(pa.float64())

    def names(self, column: int, empty: bool = False) -> pa.DictionaryArray:
        encoded = self.cells(column).dictionary_encode()
        good = numbers.matches(encoded.dictionary, r"[^\x00\x{fffd}]" + ("*" if empty else "+"))
        self.reject(column, ~good[encoded.indices.to_numpy()], "is not UTF-8 text")
        return encoded

    def choice(self, column: int, meanings: Mapping[str, bool], reason: str) -> Mask:
        """What each word means, in any letter case. 1.0 is the word 1."""
        encoded = self.cells(column).dictionary_encode()
        words = (re.sub(r"(?<=\d)\.0*$", "", word) for word in encoded.dictionary.to_pylist())
        known = np.array([meanings.get(word.casefold(), -1) for word in words], np.int8)
        values = known[encoded.indices.to_numpy()]
        self.reject(column, values < 0, reason)
        return np.asarray(values > 0)

    def keep(self, columns: Mapping[str, object]) -> pa.Table:
        """The well-formed rows of these columns. The others are reported."""
        table = pa.table(columns)
        if not self._faults:
            return table
        first = min(self._faults, key=lambda fault: fault[0])
        self._table.text.malformed(*first, count=self._unsplit + int(self._bad.sum()))
        kept = table.filter(~self._bad)
        # A name that stood only in a skipped line would live on in its dictionary.
        return pa.table(
            [
                column.cast(pa.string()).dictionary_encode()
                if pa.types.is_dictionary(column.type)
                else column
                for column in kept.columns
            ],
            kept.column_names,
        )


def _split(line: str, separator: str) -> list[str]:
    """No cells at all if a quote is left open."""
    if separator == " ":
        line = " ".join(line.split())
    if '"' not in line:
        return [cell.strip() for cell in line.split(separator)]
    try:
        reader = csv.reader(
            [line.strip(" ")], delimiter=separator, skipinitialspace=True, strict=True
        )
        return [cell.strip() for cell in next(reader)]
    except csv.Error:
        return []


def _is_blank(line: str) -> bool:
    return not line.strip(_SEPARATORS + '"\n\x1a\xa0\ufeff')


def _is_header(cells: Sequence[str]) -> bool:
    numeric = (re.fullmatch(r"[+-]?[\d.,]+(e[+-]?\d+)?", cell, re.I) for cell in cells)
    return not any(numeric) and 2 * sum(map(bool, cells)) >= len(cells)


class Table:
    """The first lines settle the separator and the header, and the width unless it is given."""

    def __init__(self, text: Text, width: int | None = None) -> None:
        self.text = text
        blocks = text.blocks()
        for first, block in blocks:
            lines = enumerate(io.StringIO(block.decode()), first)
            used = (
                (n, line) for n, line in lines if not _is_blank(line) and line.lstrip()[:1] != "#"
            )
            if sample := list(itertools.islice(used, _SAMPLE)):
                self._blocks = itertools.chain([(first, block)], blocks)
                break
        else:
            raise LakemlError(f"{text.path}: has no rows")
        splits = {
            mark: [_split(line.rstrip("\n"), mark) for _, line in sample] for mark in _SEPARATORS
        }
        # A space separates only where nothing else does: it may also follow a comma.
        self._separator = next(
            (
                mark
                for mark, rows in splits.items()
                if 2 * sum(len(r) > 1 for r in rows) >= len(rows)
            ),
            " ",
        )
        rows = splits[self._separator]
        self.width = width or Counter(len(row) or 1 for row in rows).most_common(1)[0][0]
        if self.width > MAX_COLUMNS:
            raise LakemlError(
                f"{text.path}: has {self.width:,} columns: the limit is {MAX_COLUMNS}"
            )
        # Whatever stands above the first full line is reported along with the rows.
        top = next((row for row in rows if len(row) > 1 and any(row[1:])), rows[0])
        self.header: list[str] = []
        if _is_header(top):
            while len(top) > self.width and not top[-1]:
                top.pop()
            self.width = width or len(top)
            self.header = top if len(top) == self.width else []
        self._start = sample[0][0]

    def label(self, column: int) -> str:
        name = self.header[column] if self.header else ""
        return f"column {column + 1}" + (f" ({name[:40]})" if name else "")

    def __iter__(self) -> Iterator[Rows]:
        return itertools.starmap(self._rows, self._blocks)

    def _rows(self, first: int, block: bytes) -> Rows:
        """Arrow splits the ordinary lines all at once, and Python any others one by one."""
        data = np.frombuffer(block, np.uint8)
        offsets = np.concatenate([[0], np.flatnonzero(data == 10) + 1]).astype(np.int32)
        lines = pa.StringArray.from_buffers(len(offsets) - 1, *map(pa.py_buffer, (offsets, block)))
        if self._separator == " ":
            split = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(lines))
        else:
            split = pc.split_pattern(pc.ascii_rtrim(lines, "\n"), self._separator)
        odd = pc.list_value_length(split).to_numpy() != self.width
        odd |= np.isin(data[offsets[:-1]], list(f"#\n{self._separator}".rstrip(" ").encode()))
        if b'"' in block or not block.isascii():
            odd |= ~mask(pc.string_is_ascii(lines)) | mask(pc.match_substring(lines, '"'))
        if self.header:  # It comes again where files were joined.
            leading = split.values.take(split.offsets[:-1])
            odd |= mask(pc.equal(pc.ascii_trim_whitespace(leading), self.header[0]))
        odd[: max(0, self._start - first + 1)] = True
        cells = (split.filter(~odd) if odd.any() else split).flatten()
        if self._separator != " " and (b" " in block or b"\t" in block):
            cells = pc.ascii_trim_whitespace(cells)
        places = np.flatnonzero(~odd)
        if not odd.any():
            return Rows(self, cells, places + first, [])

        others = np.flatnonzero(odd)
        found, more, faults = self._one_by_one(others + first, lines.take(others).to_pylist())
        every = np.concatenate([places + first, np.array(found, np.int64)])
        order = np.argsort(every, kind="stable")
        if found:
            cells = pa.concat_arrays([cells, pa.array(more, pa.string())])
            cells = cells.take((order[:, None] * self.width + np.arange(self.width)).ravel())
        return Rows(self, cells, every[order], faults)

    def _one_by_one(
        self, line_numbers: Ints, lines: list[str]
    ) -> tuple[list[int], list[str], list[tuple[int, str]]]:
        found, cells, faults = [], [], []
        for number, line in zip(line_numbers.tolist(), lines, strict=True):
            if number < self._start or _is_blank(line):
                continue
            row = _split(line.lstrip("\ufeff").rstrip("\n"), self._separator)
            while len(row) > self.width and not row[-1]:
                row.pop()
            fits = len(row) == self.width
            if re.match(r"\s*#" + (r"\s" if fits else ""), line) or (fits and row == self.header):
                continue
            if fits:
                found.append(number)
                cells += row
            elif row:
                count = f"{len(row)} column{'s' * (len(row) > 1)}"
                faults.append((number, f"{line.strip()[:60]!r} has {count}, not {self.width}"))
            else:
                faults.append((number, "a quote is not closed where its cell ends"))
        return found, cells, faults
