"""Splits the lines of a space-aligned table, as tracing tools print it.

Splitting at spaces fails where a cell is empty or holds a space, as a command's name may. Such a
line is split by the positions of its words under the header's names.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median_low

from lakeml.data import classify

Span = tuple[int, int]

# A unit in brackets belongs to the name before it, and AM or PM to sysstat's time.
_NAME = re.compile(rf"{classify.CLOCK}(?!\S)|\S+(?: [(\[]\S+[)\]](?!\S))?")


def _words(line: str) -> list[Span]:
    return [word.span() for word in re.finditer(r"\S+", line)]


def _overlap(one: Span, other: Span) -> int:
    return min(one[1], other[1]) - max(one[0], other[0])


def names_in(header: str) -> list[str]:
    """Split a header at its spaces, except those before a unit."""
    return _NAME.findall(header)


@dataclass(frozen=True)
class Alignment:
    """The character positions of a table's columns.

    ``spans`` are the positions of the header's names. ``starts`` and ``ends`` are where each
    column's cells usually start and end; a column that is aligned on one side has only that one.
    """

    names: Sequence[str]
    spans: Sequence[Span]
    numeric: Sequence[bool] = ()
    starts: Sequence[int | None] = ()
    ends: Sequence[int | None] = ()

    def cut(self, line: str) -> list[str] | None:
        """Return a line's cells, or None if its words do not line up with the columns."""
        line = line.expandtabs()
        placed = self.place(line)
        if not placed:
            return None
        cells, shifted_from = placed
        last = len(self.spans) - 1
        # A line that was cut short must not pass for one with empty cells.
        if 2 * len(cells) <= last or max(cells) < last - (not self.numeric[last]):
            return None
        for column, (start, end) in cells.items():
            if self.numeric[column] and classify.is_word(line[start:end]):
                return None
            is_in_place = start in (self.spans[column][0], self.starts[column])
            is_in_place |= end in (self.spans[column][1], self.ends[column])
            # Tools that trace calls indent the last column by the depth of the call.
            is_in_place |= column == last and not self.numeric[last] and start > self.spans[last][0]
            if not is_in_place and column < shifted_from:
                return None
        # Past a cell that is too wide, positions are too uncertain to overrule a plain split.
        if shifted_from <= last and len(line.split()) == len(self.spans):
            return None
        return [line[slice(*cells.get(column, (0, 0)))] for column in range(last + 1)]

    def covered_positions(self) -> list[int]:
        """Return for each column a position that its cell covers, unless it is empty or shifted."""
        places = []
        for span, start, end, is_numeric in zip(
            self.spans, self.starts, self.ends, self.numeric, strict=True
        ):
            if end and (start is None or (is_numeric and end == span[1])):
                places.append(end - 1)
            else:
                places.append(span[0] if start is None else start)
        return places

    def place(self, line: str) -> tuple[dict[int, Span], int] | None:
        """Return the span of each column's cell, and the first column whose cell is too wide."""
        cells: dict[int, Span] = {}
        count = shifted_from = len(self.spans)
        column, shift = -1, 0
        for start, end in _words(line):
            under = self._column_at((start - shift, end - shift), column + 1)
            if column >= 0 and self._continues(line, cells[column], (start, end), column, under):
                cells[column] = (cells[column][0], end)
            else:
                column = column + 1 if under is None else under
                if column == count:
                    return None
                cells[column] = (start, end)
            if column + 1 < count and (excess := end - shift - self._limit(cells, column)) > 0:
                shift, shifted_from = shift + excess, min(shifted_from, column)
        return (cells, shifted_from) if cells else None

    def _limit(self, cells: dict[int, Span], column: int) -> int:
        """Return the position past which a cell shifts the next ones to the right."""
        start, end = self.spans[column]
        is_right_aligned = self.ends and self.ends[column] in (end, None)
        is_right_aligned = is_right_aligned and self.starts[column] != start
        is_full = column - 1 in cells and cells[column][0] - cells[column - 1][1] == 1
        return end if is_right_aligned and is_full else self.spans[column + 1][0] - 1

    def _column_at(self, word: Span, first: int) -> int | None:
        for column in range(first, len(self.spans)):
            if self.spans[column][1] > word[0]:
                return column if self.spans[column][0] < word[1] else None
        return None

    def _continues(self, line: str, cell: Span, word: Span, column: int, under: int | None) -> bool:
        """Return whether a word that lies under column ``under`` continues the previous cell."""
        if under is None and classify.is_value(line[cell[0] : word[1]]):  # A date and its time.
            return True
        if self.numeric[column] if self.numeric else classify.is_value(line[slice(*cell)]):
            return False
        if column == len(self.spans) - 1:
            return True
        if word[0] - cell[1] > 1:
            return False
        if under is None:
            return True
        return bool(self.numeric) and self.numeric[under] and classify.is_word(line[slice(*word)])


def _name_spans(header: str, rows: Sequence[list[Span]]) -> list[Span]:
    """Find the header's names: two words are one name if no row has a cell under each."""
    spans = [name.span() for name in _NAME.finditer(header)]
    if any(len(row) >= len(spans) for row in rows):
        # The first column may have no name, like the index of a DataFrame.
        if all(len(row) > len(spans) and row[0][1] < spans[0][0] for row in rows):
            spans.insert(0, (0, min(row[0][1] for row in rows)))
        return spans
    names = spans[:1]
    for left, right in pairwise(spans):
        are_apart = right[0] - left[1] > 1 or any(
            _overlap(one, left) > 0 and _overlap(other, right) > 0
            for row in rows
            for one, other in pairwise(row)
        )
        names[-1:] = [names[-1], right] if are_apart else [(names[-1][0], right[1])]
    return names


def _rough_cells(rough: Alignment, line: str) -> dict[int, Span]:
    """Assign a sample row's words to columns, using only the positions of the header's names."""
    cells, _ = rough.place(line) or ({}, 0)
    is_exact = cells and all(
        start == rough.spans[column][0] or end == rough.spans[column][1]
        for column, (start, end) in cells.items()
    )
    words = _words(line)
    return dict(enumerate(words)) if len(words) == len(rough.spans) and not is_exact else cells


def _realigned(rough: Alignment, lines: Sequence[str]) -> Alignment:
    """Move the names' spans to the cells, if the header is misaligned with most rows."""
    rows = ([*_rough_cells(rough, line).values()] for line in lines)
    whole = (row for row in rows if len(row) == len(rough.spans))
    misaligned = [row for row in whole if min(map(_overlap, row, rough.spans)) <= 0]
    if 2 * len(misaligned) <= len(lines):
        return rough
    spans = [
        (median_low(start for start, _ in cells), median_low(end for _, end in cells))
        for cells in zip(*misaligned, strict=True)
    ]
    return replace(rough, spans=spans)


def _majority(places: list[int]) -> int | None:
    """Return the position that a majority of the cells have, or None."""
    common = Counter(places).most_common(1)
    return common[0][0] if common and 2 * common[0][1] > len(places) else None


def align(header: str, lines: Sequence[str]) -> Alignment | None:
    """Learn the columns from a header and some rows. Return None if these are not aligned."""
    header, lines = header.expandtabs(), [line.expandtabs() for line in lines]
    if not lines or not any("  " in line.rstrip() for line in (header, *lines)):
        return None
    spans = _name_spans(header, [_words(line) for line in lines])
    names = [header[start:end].strip() for start, end in spans]
    rough = _realigned(Alignment(names, spans), lines)
    placed = ((line, _rough_cells(rough, line)) for line in lines)
    rows = [(line, cells) for line, cells in placed if cells]
    if not rows:
        return None
    columns = range(len(spans))
    texts = [[line[slice(*cells.get(i, (0, 0)))] for i in columns] for line, cells in rows]
    alignment = replace(
        rough,
        numeric=classify.numeric_columns(texts),
        starts=[_majority([cells[i][0] for _, cells in rows if i in cells]) for i in columns],
        ends=[_majority([cells[i][1] for _, cells in rows if i in cells]) for i in columns],
    )
    return alignment if 2 * sum(bool(alignment.cut(line)) for line in lines) >= len(lines) else None
