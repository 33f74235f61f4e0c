"""Detects a table's separator and header from its first lines, and refuses ambiguous files."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

from lakeml.data import aligned, ambiguity, classify
from lakeml.data.dialect import SPACE, Dialect, is_comment, split
from lakeml.data.text import SEPARATORS, Text
from lakeml.errors import LakemlError
from lakeml.ui.progress import note

MAX_COLUMNS = 4096
# Trying each word of a header against each cell takes too long in a table that is wider.
_MAX_ALIGNED_COLUMNS = 128
_UNIT = re.compile(r"[(\[].*|[nuµm]?s|[kmg]?i?b|bytes|sectors|\W*", re.IGNORECASE)


@dataclass(frozen=True)
class Expected:
    """What a format prescribes for a table: its number of columns, and names in its header."""

    width: int | None = None
    names: Collection[str] = ()

    def is_named_by(self, cells: Collection[str]) -> bool:
        return 0 < len(self._bare_names) == self.count_in(cells)

    def count_in(self, cells: Collection[str]) -> int:
        """Count the expected names that are among some cells."""
        return len(self._bare_names.intersection(map(classify.bare_name, cells)))

    @cached_property
    def _bare_names(self) -> set[str]:
        return {classify.bare_name(name) for name in self.names if classify.is_word(name)}


class _Parse:
    """One candidate parse of a file's first lines, under one separator."""

    def __init__(
        self, sample: Mapping[int, str], separator: str, expected: Expected, header: bool | None
    ) -> None:
        self._sample, self.separator, self._expected = sample, separator, expected
        self._lines = {number: line for number, line in sample.items() if not is_comment(line)}
        self._cells = {number: split(line, separator) for number, line in self._lines.items()}
        self._usual, padded = self._usual_width()
        self._numeric = self._numeric_columns()
        # Without a numeric column, a header cannot be told from a row.
        self.is_header_unclear = False
        # The line numbers of the comments that are equally likely to be the header.
        self._tied_comments: list[int] = []

        dialect = Dialect(separator, expected.width or self._usual, self._numeric)
        if header is not False:
            dialect = self._with_header(dialect, is_required=bool(header))
        self.dialect = self._with_titles(replace(dialect, padding=max(0, padded - dialect.width)))
        fits = len(dialect.header) == self._usual or bool(dialect.alignment)
        self.has_header = fits and not classify.is_sentence(dialect.header_line)
        width = dialect.width if dialect.alignment else self._usual
        below = (line for number, line in self._lines.items() if number > dialect.header_number)
        cells = map(replace(dialect, width=width).cells, below)
        self.rows = [row for row in cells if len(row) == width > 1]

    def _usual_width(self) -> tuple[int, int]:
        """Return the width of most rows, without and with the empty cells at their ends."""
        numeric = {n: row for n, row in self._cells.items() if any(map(classify.is_numeric, row))}
        rows = [row for n, row in numeric.items() if not classify.is_sentence(self._lines[n])]
        rows = rows or [*numeric.values()] or [*self._cells.values()]
        named = {len(row): n for n, row in self._cells.items() if n not in numeric}
        counts = Counter(len(row) or 1 for row in rows)
        padded = max(counts, key=lambda n: (counts[n], n > 1, named.get(n, 0)), default=1)
        filled = (i for row in rows if len(row) == padded for i, cell in enumerate(row, 1) if cell)
        return max(filled, default=padded), padded

    def _fitted(self, cells: list[str]) -> list[str] | None:
        """Return the cells of a line that has the usual width, and None for any other."""
        fits = len(cells) >= self._usual and not any(cells[self._usual :])
        return cells[: self._usual] if fits else None

    def _numeric_columns(self) -> list[bool]:
        rows = [row for cells in self._cells.values() if (row := self._fitted(cells))]
        # The first line may be the header, and so may each line that repeats it.
        rest = [row for row in rows if row != rows[0]]
        numeric = [row for row in rest if any(map(classify.is_numeric, row))]
        # Of the lines of words, only those below the first numeric row are sure to be rows.
        if numeric:
            above = rows[: rows.index(numeric[0])]
            rest = [row for row in rest if row not in above]
        return classify.numeric_columns(rest or rows[:1]) or [False] * self._usual

    def _is_row(self, cells: list[str]) -> bool:
        """Return whether a line has the usual width, and mostly numbers where rows have them."""
        if not (row := self._fitted(cells)):
            return False
        numeric = [*compress(row, self._numeric)]
        return sum(map(classify.is_word, numeric)) < max(1, sum(map(classify.is_numeric, numeric)))

    def _names(self, line: str) -> list[str]:
        names = split(line, self.separator)
        if self.separator == SPACE and '"' not in line and len(names) != self._usual:
            names = aligned.names_in(line)
        while len(names) > self._usual and not names[-1]:
            names.pop()
        return names

    def _looks_like_names(self, names: list[str]) -> bool:
        """Return whether a line has words where the rows have numbers, and no value anywhere."""
        if self.separator == SPACE and len(names) > 2 and re.fullmatch(classify.CLOCK, names[0]):
            names = ["", *names[1:]]
        if any(map(classify.is_value, names)):
            return False
        if len(names) != self._usual:
            return any(map(classify.is_word, names))
        words = [i for i, name in enumerate(names) if classify.is_word(name)]
        in_numeric = sum(self._numeric[i] for i in words)
        # A word that also stands further down its column, such as R for a read, marks a row.
        rows = [row for row in self._cells.values() if self._is_row(row)]
        return in_numeric > sum(any(row[i] == names[i] for row in rows) for i in words)

    def _as_header(self, comment: str) -> list[str]:
        """List the ways to read a comment as a header, which is how NumPy and pidstat write it."""
        line = re.sub(r"(?i)#(\s*(columns|fields):)?", lambda m: " " * len(m[0]), comment, count=1)
        if re.match(rf"\s*#\s*{re.escape(self.separator)}", comment):  # A column may be named #.
            ways = [line, comment] if self.separator == SPACE else [comment]
        else:
            ways = [line]
        words = classify.pieces(line.strip())
        is_unsplit = len(self._names(line)) != len(words) == self._usual
        if is_unsplit and self._expected.is_named_by(words):
            return [self.separator.join(words)]
        return [way for way in ways if self._looks_like_names(self._names(way))]

    def _comment_candidates(self, numbers: list[int]) -> list[tuple[int, str]]:
        """List the comments that could be the header, the likeliest first."""
        expected, ranked = self._expected, []
        for number in reversed(numbers):
            for line in self._as_header(self._sample[number]):
                names = self._names(line)
                # Any comment that is one word short would fit, if its # counted as a name.
                has_hash = self.separator == SPACE and is_comment(line)
                fits = len(names) == self._usual and not has_hash
                known = expected.count_in(names) if fits else 0
                is_plain = not classify.is_prose(line) and not all(map(_UNIT.fullmatch, names))
                if number == numbers[-1] or known or (fits and is_plain and not expected.names):
                    is_aligned = self.separator == SPACE and "  " in line.strip()
                    rank = (known, is_plain and (fits or is_aligned), is_aligned)
                    ranked.append((rank, number, line))
        ranked.sort(key=lambda entry: entry[0], reverse=True)
        best = {number: line for rank, number, line in ranked if rank == ranked[0][0]}
        if len({tuple(self._names(line)) for line in best.values()}) > 1:
            self._tied_comments = sorted(best)
        return [(number, line) for _, number, line in ranked]

    def _header_candidates(self) -> list[tuple[int, str]]:
        """List the lines above the first row that could be the header, the likeliest first."""
        lines, comment_numbers = [], []
        for number, line in self._sample.items():
            if is_comment(line):
                comment_numbers.append(number)
            elif self._expected.is_named_by(self._names(line)):
                return [(number, line)]
            elif self._looks_like_names(self._names(line)):
                lines.append((number, line))
            elif self._is_row(self._cells[number]) and not classify.is_sentence(line):
                break

        def rank(candidate: tuple[int, str]) -> tuple[int, ...]:
            number, line = candidate
            names, is_spaced = self._names(line), self.separator == SPACE
            return (
                not classify.is_sentence(line),
                not all(map(_UNIT.fullmatch, names)),
                is_spaced and "  " in line.strip(),
                len(names) == self._usual,
                sum(map(bool, names)),
                # Any title has spaces in it, so there the last line is the likelier header.
                number if is_spaced else -number,
            )

        lines.sort(key=rank, reverse=True)
        comments = self._comment_candidates(comment_numbers)
        is_named = comments and self._expected.is_named_by(self._names(comments[0][1]))
        if is_named and all(classify.is_sentence(line) for _, line in lines):
            return comments[:1] + lines + comments[1:]
        return lines + comments

    def _headed(self, dialect: Dialect, number: int, line: str) -> Dialect:
        """Return a copy of the dialect with this line as its header."""
        names, alignment = self._names(line), None
        if self.separator == SPACE and '"' not in line and len(names) <= _MAX_ALIGNED_COLUMNS:
            below = [n for n in self._lines if n > number]
            rows = [
                self._lines[n] for n in below if any(map(classify.is_value, self._cells[n][1:]))
            ]
            alignment = aligned.align(line, rows or [self._lines[n] for n in below])
            if alignment and (len(names) == self._usual or "  " in line.strip()):
                names = list(alignment.names)
            else:
                alignment = None
        if names and re.fullmatch(classify.CLOCK, names[0]) and self.separator == SPACE:
            names[0] = "time"
        return replace(
            dialect,
            width=len(names),
            numeric=alignment.numeric if alignment else self._numeric,
            header=names,
            header_number=number,
            header_line=self._sample[number],
            alignment=alignment,
        )

    def _with_header(self, dialect: Dialect, is_required: bool) -> Dialect:
        width = self._expected.width
        candidates = self._header_candidates()
        for number, line in candidates:
            if self.separator == SPACE and classify.is_sentence(line) and line.rstrip()[-1] in ".!":
                continue
            headed = self._headed(dialect, number, line)
            fits = headed.width == self._usual or headed.alignment
            if headed.width == width or (fits and headed.width > (width or 0)):
                return headed
        for number, line in candidates:
            # A header that does not fit the rows is still the header: they are what is malformed.
            names = self._names(line)
            is_wide = 2 * sum(map(bool, names)) > self._usual and not classify.is_sentence(line)
            if self._expected.is_named_by(names) or (
                is_wide and number in self._lines and not width
            ):
                return self._headed(dialect, number, line)
        rows = {n: row for n, cells in self._cells.items() if (row := self._fitted(cells))}
        if not rows or self._usual < (width or 0) or (any(self._numeric) and not is_required):
            return dialect
        if is_required or self._expected.names:
            return self._headed(dialect, min(rows), self._lines[min(rows)])
        first, *rest = rows.values()
        others = [row for row in rest if row != first]
        self.is_header_unclear = not any(map(classify.is_value, first)) and not any(
            cell and cell == above for row in others for cell, above in zip(row, first, strict=True)
        )
        return dialect

    def _is_title(self, number: int, header_number: int) -> bool:
        line, cells = self._lines[number], self._cells[number]
        pieces = classify.pieces(line)
        words, numeric = sum(map(classify.is_word, pieces)), sum(map(classify.is_numeric, pieces))
        if number < header_number:
            return words >= numeric or classify.is_time(line)
        if self._is_row(cells):
            return False
        if self.separator != SPACE and self._usual > 1 and sum(map(bool, cells)) == 1:
            return classify.is_word(cells[0])
        if classify.is_sentence(line) and line.rstrip()[-1] in ".!:":
            return True
        is_prose = not numeric or (classify.is_sentence(line) and numeric < sum(self._numeric))
        return bool(words) and is_prose and not self._fitted(cells)

    def _with_titles(self, dialect: Dialect) -> Dialect:
        """Return the dialect with its title lines: the non-data lines at the top of the file."""
        numbers = []
        for number in self._lines:
            if number >= dialect.header_number > 0:
                break
            if self._is_title(number, dialect.header_number):
                numbers.append(number)
            elif not dialect.header:
                break
        patterns = {
            classify.pattern_of(self._lines[number])
            for number in numbers
            if not self._is_row(self._cells[number])
        }
        return replace(dialect, title_numbers=numbers, title_patterns=patterns)

    def header_ambiguity(self) -> str | None:
        """Return an error message if it is unclear which line is the header, or else None."""
        dialect, number = self.dialect, self.dialect.header_number
        options = "pass --header or --no-header"
        if self.is_header_unclear:
            return f"no column is numeric, so its first line could be a header or a row: {options}"
        is_named = self._expected.count_in(dialect.header) > 0
        if number in self._tied_comments:
            return (
                f"the comments on lines {self._tied_comments[0]} and {self._tied_comments[-1]} "
                "could each be the header: remove the # in front of the header, "
                f"pass --header if it is line {number}, or pass --no-header"
            )
        if number not in self._lines and not is_named and (comment := self._naming_comment()):
            return (
                f"the comment on line {comment} names columns, but does not fit the rows: "
                "give it one name for each column, or pass --no-header"
            )
        cells = {n: dialect.cells(line) for n, line in self._data_lines().items()}
        rows = {n: row for n, row in cells.items() if len(row) == dialect.width}
        if not rows or is_named:
            return None
        if number in self._lines and ambiguity.may_be_row(dialect.header, [*rows.values()]):
            return f"line {number} could be a header, but resembles the rows below it: {options}"
        if not number and ambiguity.may_be_header(rows[min(rows)], [*rows.values()]):
            return f"line {min(rows)} could be a row, or a header that has numbers: {options}"
        return None

    def separator_ambiguity(self) -> str | None:
        """Return an error message if a title over several columns may be one column's header."""
        dialect, expected = self.dialect, self._expected
        if (
            dialect.width < 2
            or not dialect.title_numbers
            or any(map(classify.is_word, dialect.header))
        ):
            return None
        number = max(dialect.title_numbers)
        title, rows = self._lines[number].strip(), [*self._data_lines().values()]
        wants_several = len(expected.names) > 1 and not expected.count_in([title])
        is_name = classify.is_word(title) and title[-1] not in ".!:,"
        if wants_several or not is_name or not rows or not all(map(ambiguity.is_one_number, rows)):
            return None
        name = "space" if self.separator == SPACE else "comma"
        return (
            f"{rows[0].strip()[:40]!r} could be {dialect.width} columns, or one number under the "
            f"header {title[:40]!r}: pass --separator {name} if it is {dialect.width} columns, "
            "or write the numbers with decimal points and nothing between thousands"
        )

    def _naming_comment(self) -> int:
        """Return the number of a comment above the rows that has just the expected names, or 0."""
        first_row = min(self._data_lines(), default=0)
        for number, line in self._sample.items():
            if number < first_row and is_comment(line):
                words = classify.pieces(line.replace("#", " ").strip())
                if len(words) == len(self._expected.names) and self._expected.is_named_by(words):
                    return number
        return 0

    def _data_lines(self) -> dict[int, str]:
        return {
            n: line for n, line in self._lines.items() if not self.dialect.non_row_kind(n, line)
        }

    def unsplit_cells(self) -> int:
        """Count the cells that another separator would split, a sign that this one is wrong."""
        cells = (cell for row in self.rows for cell in row if not classify.is_value(cell))
        parts = (pieces for pieces in map(classify.pieces, cells) if len(pieces) > 1)
        return sum("" in pieces or any(map(classify.is_value, pieces)) for pieces in parts)

    def rank(self) -> tuple[int, ...]:
        """Return a sort key that is highest for the likeliest parse."""
        unsplit_cells, is_marked = self.unsplit_cells(), self.separator != SPACE
        return (
            self._expected.is_named_by(self.dialect.header),
            self._usual == self._expected.width,
            self.has_header and not unsplit_cells,
            self.has_header and is_marked,
            not unsplit_cells,
            self.has_header,
            is_marked and not unsplit_cells,
            sum(classify.is_value(cell) for row in self.rows for cell in row) - unsplit_cells,
            len(self.rows),
        )


def _is_tie(best: _Parse, second: _Parse) -> bool:
    """Return whether two parses give different rows, and are equally likely."""
    ranks = best.rank(), second.rank()
    if best.rows == second.rows or ranks[0][:2] != ranks[1][:2]:
        return False
    if best.separator == SPACE and not best.has_header:
        # `5,100 ms` may be a device and a word, or a number and a duration.
        return bool(best.unsplit_cells()) or len(best.rows[0]) <= len(second.rows[0])
    return ranks[0] == ranks[1]


def _best_parse(text: Text, sample: Mapping[int, str], expected: Expected) -> _Parse:
    lines = [line for line in sample.values() if not is_comment(line)]
    used = [mark for mark in SEPARATORS.values() if mark == SPACE or mark in "".join(lines)]
    parses = {mark: _Parse(sample, mark, expected, text.hints.header) for mark in used}
    tabs, spaces = parses.get("\t"), parses[SPACE]
    if tabs and len(tabs.rows) >= len(spaces.rows) and not spaces.has_header:
        del parses[SPACE]

    most = max(len(parse.rows) for parse in parses.values())
    numeric = sum(any(map(classify.is_value, classify.pieces(line))) for line in lines)
    viable = [
        parse
        for parse in parses.values()
        if 2 * len(parse.rows) >= max(1, most, 0 if parse.has_header else numeric)
    ]
    if not viable:  # The table has one column, or a header and no rows.
        headed = (one for one in parses.values() if len(one.dialect.header) > 1 and not numeric)
        return next(headed, None) or _Parse(sample, ",", expected, text.hints.header)
    best, *others = sorted(viable, key=_Parse.rank, reverse=True)
    if others and _is_tie(best, others[0]):
        tied = best.separator, others[0].separator
        names = [name for name, mark in SEPARATORS.items() if mark in tied]
        raise LakemlError(
            f"{text.path}: its columns could be separated by a {names[0]} or by a {names[1]}: "
            f"pass --separator {names[0]} or --separator {names[1]}"
        )
    return best


def _without_iostats_extras(sample: Mapping[int, str]) -> tuple[dict[int, str], set[str]]:
    """Remove the CPU report and the timestamp that iostat prints above each device report.

    Return the remaining lines, and the patterns of the removed ones. A lone CPU report stays.
    """
    label = "avg-cpu:"
    reports = {number for number, line in sample.items() if line.startswith(label)}
    has_devices = any(re.match("Device:? +(tps|r/s|rrqm/s) ", line) for line in sample.values())
    if not has_devices:
        return {n: line.replace(label, " " * len(label)) for n, line in sample.items()}, set()
    extras = {n for n, line in sample.items() if {n, n - 1} & reports or classify.is_time(line)}
    others = {number: line for number, line in sample.items() if number not in extras}
    return others, {classify.pattern_of(sample[number]) for number in extras}


def detect(text: Text, lines: Mapping[int, str], expected: Expected) -> Dialect:
    """Return the dialect of a file, given its first lines by their line numbers."""
    declared = (line[4] for line in lines.values() if re.fullmatch(r"sep=[\t;,|]\s*", line))
    separator = text.hints.separator or next(declared, None)
    sample = {number: line for number, line in lines.items() if not classify.non_row_kind(line)}
    sample, extras = _without_iostats_extras(sample)
    if all(map(is_comment, sample.values())):
        raise LakemlError(f"{text.path}: has no rows")
    widths = (
        max(len(split(line, mark)) for mark in separator or SEPARATORS.values())
        for line in sample.values()
        if not is_comment(line)
    )
    # A model may have MAX_COLUMNS inputs, and its rows further columns such as a label.
    limit = max(MAX_COLUMNS, 2 * len(expected.names))
    if (width := min(widths)) <= limit:
        if separator:
            parse = _Parse(sample, separator, expected, text.hints.header)
        else:
            parse = _best_parse(text, sample, expected)
        dialect, width = parse.dialect, parse.dialect.width
    if width > limit:
        raise LakemlError(f"{text.path}: has {width:,} columns: the limit is {limit}")
    header = text.hints.header
    if not separator and header is not False and (problem := parse.separator_ambiguity()):
        raise LakemlError(f"{text.path}: {problem}")
    if header is None and (problem := parse.header_ambiguity()):
        raise LakemlError(f"{text.path}: {problem}")
    first = [cell for row in parse.rows[:1] for cell in row if cell]
    is_counting = len(first) > 2 and first == [str(i) for i in range(len(first))]
    if is_counting and not dialect.header and header is None:
        note(f"{text.path}: 0, 1, 2 and so on is read as a row: pass --header if it is the header")
    header_line = lines.get(dialect.header_number, "")
    return replace(
        dialect, header_line=header_line, title_patterns={*dialect.title_patterns, *extras}
    )
