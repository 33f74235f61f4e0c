"""The layout of a text table, and the splitting of its lines into cells."""

import csv
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from lakeml.data import classify
from lakeml.data.aligned import Alignment
from lakeml.data.numbers import Ints, Mask, mask

SPACE = " "  # As a separator, it stands for any run of spaces and tabs.


def split(line: str, separator: str) -> list[str]:
    """Split one line into trimmed cells. Return none at all if a quote is left open."""
    if separator == SPACE:
        # A spreadsheet takes numbers with spaces between them for one cell, and may quote that.
        whole = re.fullmatch(r'\s*"([-+\d.eE ]+)"\s*', line)
        line = " ".join((whole[1] if whole else line).split())
    try:
        cells = next(csv.reader([line + "\n"], delimiter=separator, skipinitialspace=True))
    except csv.Error:  # A cell is over 128 KiB long.
        return []
    return [] if cells and cells[-1].endswith("\n") else [cell.strip() for cell in cells]


def is_comment(line: str) -> bool:
    """Return whether a line starts with #."""
    return line.lstrip().startswith("#") and not classify.is_error(line)


def _bytes_of(lines: pa.Array) -> tuple[np.ndarray, Ints]:
    """Return the bytes of an unsliced array of lines, and where in them each line starts."""
    offsets = np.frombuffer(lines.buffers()[1], np.int32, len(lines) + 1).astype(np.int64)
    return np.frombuffer(lines.buffers()[2], np.uint8, offsets[-1]), offsets[:-1]


@dataclass(frozen=True)
class Dialect:
    """A file's separator, columns, header and title lines. Lines are numbered from 1."""

    separator: str
    width: int
    numeric: Sequence[bool] = ()
    header: Sequence[str] = ()
    header_number: int = 0
    header_line: str = ""
    title_numbers: Collection[int] = ()
    # The titles that may come again further down, as classify.pattern_of gives them.
    title_patterns: Collection[str] = ()
    # How many empty cells usually follow a row's last column.
    padding: int = 0
    alignment: Alignment | None = None

    def cells(self, line: str) -> list[str]:
        """Split one line, which may turn out to have the wrong number of cells."""
        cells = split(line, self.separator)
        if self.alignment and not ('"' in line and len(cells) == self.width):
            cells = self.alignment.cut(line) or cells
        while len(cells) > self.width and not cells[-1]:
            cells.pop()
        return cells

    def non_row_kind(self, number: int, line: str) -> str | None:
        """Return what a line is, such as "header", or None if it should be a row."""
        if number == self.header_number:
            return "header"
        if kind := classify.non_row_kind(line):
            return kind
        if self._header_cells and self._without_time(line) == self._header_cells:
            return "repeated header"
        if is_comment(line):
            # A row may start with #, as one with the name #3 does.
            cells = self.cells(line) if re.match(r"\s*#\S", line) else []
            is_row = len(cells) == self.width and any(map(classify.is_numeric, cells))
            return None if is_row else "remark"
        is_title = self.title_patterns and classify.pattern_of(line) in self.title_patterns
        return "title line" if is_title or number in self.title_numbers else None

    def _without_time(self, line: str) -> list[str]:
        """Split a header line, without the timestamp that sysstat puts in front of it."""
        cells = split(re.sub(rf"^{classify.CLOCK} ", "", line), self.separator)
        return [cell for cell in cells if cell]

    @cached_property
    def _header_cells(self) -> list[str]:
        """The cells of a repeated header, or none if the header is numeric like a row."""
        return (
            self._without_time(self.header_line) if any(map(classify.is_word, self.header)) else []
        )

    @cached_property
    def _unusual(self) -> str:
        """A regular expression that matches every line that is not a row, and maybe some rows."""
        gap = "[^A-Za-z0-9]*"
        starts = ["#", "sep=", f"{gap}$", *classify.MESSAGES.values()]
        header = re.sub(rf"^{classify.CLOCK} ", "", self.header_line)
        for line in [header] * bool(header) + [*self.title_patterns]:
            words = re.findall("[A-Za-z]{1,40}|[0-9]+", line)
            known = [r"\d+" if word.isdigit() else re.sub("^AM$", "[AP]M", word) for word in words]
            time = f"(?:{classify.CLOCK})?" * (line is header)
            starts.append(time + gap + gap.join(known[:8]) + f"{gap}$" * (len(known) <= 8))
        return rf"^[\s\pZ]*(?:{'|'.join(starts)})"

    def split_block(self, lines: pa.Array, first: int) -> tuple[list[pa.Array], Ints]:
        """Split the ordinary rows among some lines, which end with LF and start at line ``first``.

        Returns their columns and their indices. Any other line is left to ``cells``.
        """
        usual = ~mask(pc.match_substring_regex(lines, self._unusual))
        usual[: max(0, max([self.header_number, *self.title_numbers]) + 1 - first)] = False
        splitter = self._split_at_spaces if self.separator == SPACE else self._split_as_csv
        return splitter(lines, usual)

    def _split_at_spaces(self, lines: pa.Array, usual: Mask) -> tuple[list[pa.Array], Ints]:
        data, starts = _bytes_of(lines)
        usual[np.searchsorted(starts, np.flatnonzero(data == ord('"')), "right") - 1] = False
        if self.alignment and not all(self.numeric):
            # One empty cell and one with a space in it would add up to the right count.
            last = starts + pc.binary_length(lines).to_numpy() - 1
            for place in self.alignment.covered_positions():
                usual &= data[np.minimum(starts + place, last)] > ord(" ")
        if data.max() < 0x80:
            words = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(lines))
        else:
            words = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(lines))
        offsets = words.offsets.to_numpy()
        places = np.flatnonzero(usual & (np.diff(offsets) == self.width))
        firsts = offsets[places]
        return [words.values.take(firsts + column) for column in range(self.width)], places

    def _split_as_csv(self, lines: pa.Array, usual: Mask) -> tuple[list[pa.Array], Ints]:
        data, starts = _bytes_of(lines)
        separators = data == ord(self.separator)
        if (quotes := data == ord('"')).any():
            # An open quote would make the parser swallow the next lines.
            mark = rf"\x{ord(self.separator):02x}"
            cell = f'(?:"(?:[^"]|"")*"|[^"{mark}]*)'
            usual &= mask(pc.match_substring_regex(lines, f"^{cell}(?:{mark}{cell})*\n$"))
            quotes &= np.repeat(usual, np.diff(starts, append=len(data)))
            separators &= ~np.logical_xor.accumulate(quotes)
        names = [str(column) for column in range(self.width + self.padding)]
        usual &= np.add.reduceat(separators, starts, dtype=np.int32) == len(names) - 1
        places = np.flatnonzero(usual)
        if not len(places):
            return [pa.array([], pa.string())] * self.width, places
        chosen = lines.take(places)
        text = chosen.buffers()[2][: len(_bytes_of(chosen)[0])]
        table = pyarrow.csv.read_csv(
            pa.BufferReader(text),
            pyarrow.csv.ReadOptions(
                column_names=names, use_threads=False, block_size=len(text) + 1
            ),
            pyarrow.csv.ParseOptions(delimiter=self.separator),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), check_utf8=False
            ),
        )
        columns = [column.combine_chunks() for column in table.columns]
        # As a signed number, each byte outside ASCII is below that of a space too.
        if np.count_nonzero(data.view(np.int8) <= ord(" ")) > len(lines):
            columns = [pc.utf8_trim_whitespace(column) for column in columns]
        if self.padding:
            lengths = [pc.binary_length(column).to_numpy() for column in columns[self.width :]]
            fits = ~np.any(lengths, axis=0)
            return [column.filter(fits) for column in columns[: self.width]], places[fits]
        return columns, places
