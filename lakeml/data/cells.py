"""Splits a text table into columns of cells, and keeps track of the lines that they came from."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakeml.data import numbers
from lakeml.data._native import ffi, lib
from lakeml.data.numbers import Ints, Mask, mask
from lakeml.data.text import Text, unquoted
from lakeml.errors import LakemlError
from lakeml.progress import note

MAX_COLUMNS = 4096
_SEPARATORS = "\t;,| "
_SAMPLE = 100
_TEXT = r"[^\x00\x{fffd}]*"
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
        values, good = numbers.scaled(self._cells[column:], factor, rounded, self._table.width)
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

    def text(self, column: int) -> pa.Array:
        cells = self.cells(column)
        self.reject(column, ~numbers.matches(cells, _TEXT), "is not UTF-8 text")
        return pc.if_else(pc.equal(cells, ""), None, cells)

    def names(self, column: int) -> pa.DictionaryArray:
        """What tells things apart, such as devices. 1.0 is the name 1."""
        encoded = self.cells(column).dictionary_encode()
        names, places = encoded.dictionary, encoded.indices.to_numpy()
        self.reject(column, ~numbers.matches(names, _TEXT)[places], "is not UTF-8 text")
        absent = missing(names) | numbers.matches(names, "#.*[!?]")
        self.reject(column, absent[places], "is not a name")
        plain = pc.replace_substring_regex(pc.utf8_normalize(names, "NFC"), r"^(\d+)\.0+$", r"\1")
        return encoded if plain.equals(names) else plain.take(places).dictionary_encode()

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
        line = " ".join(unquoted(line).split())
    if '"' not in line:
        return [cell.strip() for cell in line.split(separator)]
    try:
        cells = next(csv.reader([line + "\n"], delimiter=separator, skipinitialspace=True))
    except csv.Error:  # A cell of over 128 KiB.
        return []
    return [] if cells[-1].endswith("\n") else [cell.strip() for cell in cells]


def _is_blank(line: str) -> bool:
    """Also true of a rule of dashes, and of the line that tells Excel the separator."""
    return bool(re.fullmatch(r'sep=.\s*|[-\s;,|"\x1a\ufeff]*', line))


def _is_words(cells: Sequence[str]) -> bool:
    return not any(re.fullmatch(r"[+-]?[\d.,]+(e[+-]?\d+)?", cell, re.I) for cell in cells)


def _is_remark(line: str) -> bool:
    return line.lstrip().startswith("#")


class Table:
    """The first lines settle the separator, the header and the width.

    ``width`` is for a format that has one. Only a header can make the table wider.
    """

    def __init__(self, text: Text, width: int | None = None) -> None:
        self.text = text
        remark, sample = self._sample()
        splits = {mark: [_split(line, mark) for line in sample.values()] for mark in _SEPARATORS}
        # A space separates only where nothing else does: it may also follow a comma.
        self._separator = next(
            (mark for mark in splits if 2 * sum(len(r) > 1 for r in splits[mark]) >= len(sample)),
            " ",
        )
        rows = splits[self._separator]
        if all(row[-1:] == [""] for row in rows):
            rows = [row[:-1] for row in rows]
        usual = Counter(len(row) or 1 for row in rows).most_common(1)[0][0]
        self.width = width or usual

        # A title, or the names of groups of columns, may stand above the header.
        top = next((i for i, row in enumerate(rows) if 2 * sum(map(bool, row)) > usual), 0)
        self.header: list[str] = []
        self._first_row = 0
        if rows[top] and all(map(_is_words, rows[: top + 1])):
            names = rows[top]
            while len(names) > usual and not names[-1]:
                names.pop()
            if not width or len(names) == width or len(names) == usual > width:
                self.header, self.width = names, len(names)
                self._first_row = [*sample][top] + 1
        elif top and all(row and _is_words(row) for row in rows[:top]):
            self._first_row = [*sample][top]
            note(f"{text.path}: what stands above line {self._first_row} is taken for a title")
        elif not width or self._separator != " ":  # NumPy writes its header as a remark.
            names = _split(remark.lstrip("# "), self._separator)
            if len(names) == self.width and all(names) and _is_words(names):
                self.header = names
        if self.width > MAX_COLUMNS:
            raise LakemlError(
                f"{text.path}: has {self.width:,} columns: the limit is {MAX_COLUMNS}"
            )

    def _sample(self) -> tuple[str, dict[int, str]]:
        """The last remark above the first lines, and those by their numbers."""
        blocks, remark = self.text.blocks(), ""
        sample: dict[int, str] = {}
        for first, block in blocks:
            for number, line in enumerate(block.decode().split("\n"), first):
                if _is_remark(line):
                    remark = remark if sample else line
                elif not _is_blank(line):
                    sample[number] = line
                    if len(sample) == _SAMPLE:
                        break
            if sample:
                self._blocks = itertools.chain([(first, block)], blocks)
                return remark, sample
        raise LakemlError(f"{self.text.path}: has no rows")

    def label(self, column: int) -> str:
        name = self.header[column][:40] if self.header else ""
        return f"column {column + 1}" + (f" ({repr(name)[1:-1]})" if name else "")

    def __iter__(self) -> Iterator[Rows]:
        return itertools.starmap(self._rows, self._blocks)

    def _rows(self, first: int, block: bytes) -> Rows:
        """C splits the ordinary lines, and Python any others."""
        data, odd = np.empty(len(block), np.uint8), np.empty(len(block), np.bool_)
        offsets = np.empty(len(block) + 1, np.int32)
        heading = "".join(self.header[:1]).encode()  # It comes again where files were joined.
        count = lib.lakeml_scan_split(
            *(block, len(block), self._separator.encode(), self.width),
            *(heading, self._first_row - first, ffi.from_buffer(data)),
            *(ffi.from_buffer("int32_t[]", offsets), ffi.from_buffer("_Bool[]", odd)),
        )
        odd = odd[:count]
        places = np.flatnonzero(~odd)
        cells = pa.StringArray.from_buffers(
            len(places) * self.width, pa.py_buffer(offsets), pa.py_buffer(data)
        )
        if not odd.any():
            return Rows(self, cells, places + first, [])

        lines = block.split(b"\n")
        others = {first + i: lines[i].decode() for i in np.flatnonzero(odd).tolist() if lines[i]}
        found, more, faults = self._one_by_one(others)
        every = np.concatenate([places + first, np.array(found, np.int64)])
        order = np.argsort(every, kind="stable")
        if found:
            cells = pa.concat_arrays([cells, pa.array(more, pa.string())])
            cells = cells.take((order[:, None] * self.width + np.arange(self.width)).ravel())
        return Rows(self, cells, every[order], faults)

    def _one_by_one(
        self, lines: Mapping[int, str]
    ) -> tuple[list[int], list[str], list[tuple[int, str]]]:
        found, cells, faults = [], [], []
        for number, line in lines.items():
            if number < self._first_row or _is_blank(line):
                continue
            row = _split(line.lstrip("\ufeff"), self._separator)
            while len(row) > self.width and not row[-1]:
                row.pop()
            fits = len(row) == self.width
            # A row may start with #, as one with a spreadsheet's #DIV/0! does.
            is_row = fits and re.match(r"\s*#\S", line) and not _is_words(row)
            if (_is_remark(line) and not is_row) or (fits and row == self.header):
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
