"""Splits a text table into columns of cells, and keeps track of the lines that they came from."""

import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakeml.data import classify, numbers
from lakeml.data.detection import Expected, detect
from lakeml.data.dialect import is_comment
from lakeml.data.numbers import Ints, Mask, mask
from lakeml.data.text import Text
from lakeml.errors import LakemlError

# The dialect is detected from this many lines, or from fewer if they are long.
_SAMPLE_LINES, _MIN_SAMPLE_LINES, _SAMPLE_BYTES = 200, 3, 1 << 17
_SAMPLE_COMMENTS = 200
_MAX_PREAMBLE = 64 << 20
_TEXT = r"[^\x00\x{fffd}]*"
_MISSING = pa.array(classify.MISSING)

Fault = tuple[int, str]


def missing(cells: pa.Array) -> Mask:
    """Return which cells mark a missing value, such as an empty one or N/A."""
    return mask(pc.is_in(pc.ascii_lower(cells), _MISSING))


class Rows:
    """A block of a table's rows. Reading a column marks the rows in which it is malformed."""

    def __init__(
        self, table: "Table", columns: Sequence[pa.Array], lines: Ints, faults: list[Fault]
    ) -> None:
        self._table, self._columns, self.lines = table, columns, lines
        self._unsplit, self._faults = len(faults), faults[:1]
        self._bad = np.zeros(len(lines), np.bool_)

    def __len__(self) -> int:
        return len(self.lines)

    def cells(self, column: int) -> pa.Array:
        return self._columns[column]

    def reject(self, column: int, bad: Mask, reason: str | Callable[[str], str]) -> None:
        """Mark rows as malformed in a column. ``reason`` may be a function of the cell."""
        if bad.any():
            row = int(bad.argmax())
            cell = self._columns[column][row].as_py()
            why = reason if isinstance(reason, str) else reason(cell)
            name = self._table.label(column)
            fault = f"{cell[:40]!r} in {name} {why}" if cell else f"{name} is empty"
            self._faults.append((int(self.lines[row]), fault))
            self._bad |= bad

    def integers(self, column: int, factor: int = 1, rounded: bool = False) -> Ints:
        """Read a column as integers, after multiplying it by ``factor``."""
        values, good = numbers.scaled(self.cells(column), factor, rounded)
        self.reject(column, ~good, lambda cell: numbers.fault(cell, factor, rounded))
        return values

    def optional(self, column: int, factor: int = 1, rounded: bool = False) -> pa.Array:
        """Read a column as ``integers`` does, with a null for each missing value."""
        cells = self.cells(column)
        absent = missing(cells)
        values, good = numbers.scaled(pc.if_else(absent, "0", cells), factor, rounded)
        self.reject(column, ~good, lambda cell: numbers.fault(cell, factor, rounded))
        return pa.array(values, mask=absent)

    def floats(self, column: int) -> pa.Array:
        """Read a column as floats, with a null for each missing value."""
        cells = self.cells(column)
        good = numbers.matches(cells, f"{numbers.NUMBER.pattern}|[+-]?inf")
        self.reject(column, ~good & ~missing(cells), "is not a number")
        return pc.if_else(good, cells, None).cast(pa.float64())

    def text(self, column: int) -> pa.Array:
        """Read a column as text, with a null for each empty cell."""
        cells = self.cells(column)
        self.reject(column, ~numbers.matches(cells, _TEXT), "is not UTF-8 text")
        return pc.if_else(pc.equal(cells, ""), None, cells)

    def names(self, column: int) -> pa.DictionaryArray:
        """Read a column of identifiers, such as device names. 1.0 is the same name as 1."""
        encoded = self.cells(column).dictionary_encode()
        names, places = encoded.dictionary, encoded.indices.to_numpy()
        self.reject(column, ~numbers.matches(names, _TEXT)[places], "is not UTF-8 text")
        absent = missing(names) | numbers.matches(names, "#.*[!?]")
        self.reject(column, absent[places], "is not a name")
        plain = pc.replace_substring_regex(pc.utf8_normalize(names, "NFC"), r"^(\d+)\.0+$", r"\1")
        return encoded if plain.equals(names) else plain.take(places).dictionary_encode()

    def choice(self, column: int, meanings: Mapping[str, bool], reason: str) -> Mask:
        """Read a column as booleans by ``meanings``, ignoring case. 1.0 is the same word as 1."""
        encoded = self.cells(column).dictionary_encode()
        words = (re.sub(r"(?<=\d)\.0*$", "", word) for word in encoded.dictionary.to_pylist())
        known = np.array([meanings.get(word.casefold(), -1) for word in words], np.int8)
        values = known[encoded.indices.to_numpy()]
        self.reject(column, values < 0, reason)
        return np.asarray(values > 0)

    def keep(self, columns: Mapping[str, object]) -> pa.Table:
        """Return the well-formed rows of these columns, and report the malformed ones."""
        table = pa.table(columns)
        if not self._faults:
            return table
        first = min(self._faults, key=lambda fault: fault[0])
        self._table.malformed(*first, count=self._unsplit + int(self._bad.sum()))
        kept = table.filter(~self._bad)
        # Re-encode, so that dictionaries lose the names that only malformed rows had.
        return pa.table(
            [
                column.cast(pa.string()).dictionary_encode()
                if pa.types.is_dictionary(column.type)
                else column
                for column in kept.columns
            ],
            kept.column_names,
        )


class Table:
    """A text table, read in blocks. The dialect of its first lines applies to the whole file.

    ``width`` is the number of columns that the format prescribes; only a header can add more.
    ``names`` are the column names that the reader will look for in a header.
    """

    def __init__(self, text: Text, width: int | None = None, names: Collection[str] = ()) -> None:
        self.text = text
        blocks = text.blocks()
        sample, read = self._sample(blocks)
        self._blocks = itertools.chain(read, blocks)
        self.dialect = detect(text, sample, Expected(width, names))
        self.header, self.width = list(self.dialect.header), self.dialect.width
        # A reader may lower this, so that a row can omit text columns at its end.
        self.needed_width = self.width
        rows = ((n, line) for n, line in sample.items() if not self.dialect.non_row_kind(n, line))
        number, line = next(rows, (0, ""))
        cells = self.dialect.cells(line)
        has_names = len(cells) == self.width and any(map(classify.is_word, cells))
        # If this line turns out to be malformed, the message suggests --header.
        self._possible_header = number * (
            has_names and not self.header and text.hints.header is None
        )

    def _sample(
        self, blocks: Iterator[tuple[int, bytes]]
    ) -> tuple[dict[int, str], list[tuple[int, bytes]]]:
        """Return the first lines by their numbers, and the blocks that had to be read for them."""
        sample: dict[int, str] = {}
        read, size, count, comment = [], 0, 0, 0
        for first, block in blocks:
            read.append((first, block))
            for number, line in enumerate(block.decode().split("\n"), first):
                if not (line := classify.without_interrupt(line)).strip():
                    continue
                if is_comment(line):
                    if any(map(str.isalpha, line)):
                        # Past the limit, only the last of several in a row can be the header.
                        if len(sample) - count > _SAMPLE_COMMENTS:
                            sample.pop(comment, None)
                        sample[comment := number] = line
                    continue
                sample[number], size, count, comment = line, size + len(line), count + 1, 0
                if count >= (_MIN_SAMPLE_LINES if size > _SAMPLE_BYTES else _SAMPLE_LINES):
                    return sample, read
            if sum(len(block) for _, block in read) > _MAX_PREAMBLE:
                if size:
                    break
                raise LakemlError(f"{self.text.path}: has no rows in its first 64 MiB")
        return sample, read

    def label(self, column: int) -> str:
        """Return a column's number and name, for a message."""
        name = self.header[column][:40] if self.header else ""
        return f"column {column + 1}" + (f" ({repr(name)[1:-1]})" if name else "")

    def malformed(self, number: int, reason: str, count: int) -> None:
        self.text.malformed(number, reason, count, may_be_header=number == self._possible_header)

    def __iter__(self) -> Iterator[Rows]:
        return (self._rows(first, block, self.text) for first, block in self._blocks)

    def preview(self) -> Iterator[Rows]:
        """Read the file in an extra pass, which does not count skipped lines."""
        again = Text(self.text.path)
        return (self._rows(first, block, again) for first, block in again.blocks())

    def _rows(self, first: int, block: bytes, text: Text) -> Rows:
        """Split a block into rows: the ordinary lines with Arrow, and the others in Python."""
        ends = np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n"))
        offsets = np.concatenate([[0], ends + 1]).astype(np.int32)
        lines = pa.StringArray.from_buffers(len(ends), pa.py_buffer(offsets), pa.py_buffer(block))
        columns, places = self.dialect.split_block(lines, first)
        if len(places) == len(lines):
            return Rows(self, columns, places + first, [])

        others = np.delete(np.arange(len(lines)), places)
        numbered = zip((others + first).tolist(), lines.take(others).to_pylist(), strict=True)
        rows, faults = self.split_lines(numbered, text)
        every = np.concatenate([places + first, np.array([*rows], np.int64)])
        order = np.argsort(every, kind="stable")
        if rows:
            columns = [
                pa.concat_arrays([column, pa.array(more, pa.string())]).take(order)
                for column, more in zip(columns, zip(*rows.values(), strict=True), strict=True)
            ]
        return Rows(self, columns, every[order], faults)

    def split_lines(
        self, lines: Iterable[tuple[int, str]], text: Text
    ) -> tuple[dict[int, list[str]], list[Fault]]:
        """Split numbered lines in Python into rows and faults, and count the other lines."""
        rows, faults = {}, []
        for number, line in lines:
            line = classify.without_interrupt(line.removesuffix("\n"))
            if kind := self.dialect.non_row_kind(number, line):
                # Only with one column could a blank line have been a row with a missing value.
                if kind != "blank line" or self.width == 1:
                    text.leave_out(kind, number)
                continue
            row = self.dialect.cells(line)
            if len(row) >= self.needed_width and not any(self.dialect.numeric[len(row) :]):
                row += [""] * (self.width - len(row))
            if len(row) == self.width:
                rows[number] = row
            elif row:
                count = f"{len(row)} column{'s' * (len(row) > 1)}"
                faults.append((number, f"{line.strip()[:60]!r} has {count}, not {self.width}"))
            else:
                faults.append((number, "a quote is not closed where its cell ends"))
        return rows, faults
