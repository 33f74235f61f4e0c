"""Detects first lines that could be read either as a header or as data."""

import re
from collections.abc import Sequence
from itertools import pairwise

from lakeml.data import classify

_OPERATIONS = {"r", "w", "read", "write", "load", "store", "get", "put"}
_PERCENTILES = {1, 5, 10, 25, 50, 75, 90, 95, 99, 99.5, 99.9, 99.99, 99.999, 100}
_HEX = re.compile(r"[0-9a-f]+", re.IGNORECASE)
# A digit beside a letter, other than in a decimal number such as 1e3.
_MIXED = re.compile(r"^(?!\d+e\d+$).*(?:\d[a-f]|[a-f]\d)", re.IGNORECASE)


def _resembles(word: str, column: Sequence[str]) -> bool:
    """Return whether a word is like a column's cells: sda over sdb, R over W, ffab over 12c0."""
    if word.lower() in _OPERATIONS and any(cell.lower() in _OPERATIONS for cell in column):
        return True
    if _HEX.fullmatch(word) and all(map(_HEX.fullmatch, column)):
        has_length = len(word) > 2 or any(len(cell) == len(word) for cell in column)
        if has_length and any(map(_MIXED.match, column)):
            return True
    pattern = classify.pattern_of(word)
    return any(
        classify.pattern_of(cell) == pattern or (len(word) > 2 and cell[:-1] == word[:-1])
        for cell in filter(classify.is_word, column)
    )


def may_be_row(header: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """Return whether a line that looks like a header also resembles the rows below it."""
    alike, over_numbers = 0, set()
    for name, cells in zip(header, zip(*rows, strict=True), strict=False):
        column = [cell for cell in cells if cell]
        if classify.is_word(name) and _resembles(name, column):
            alike += 1
        elif any(map(classify.is_numeric, column)):
            over_numbers.add(name)
    # A row has a stray word or two in place of numbers, and a header has one for each column.
    return alike > 0 and 2 * alike >= len(over_numbers)


def _is_series(cells: Sequence[str]) -> bool:
    """Return whether cells are percentiles in ascending order, or sizes that keep doubling."""
    if len(cells) < 2 or not all(re.fullmatch(r"\d{1,20}(\.\d+)?", cell) for cell in cells):
        return False
    values = [float(cell) for cell in cells]
    if all(a < b for a, b in pairwise(values)) and _PERCENTILES.issuperset(values):
        return any(90 <= value < 100 for value in values) and (len(values) > 2 or values[0] >= 50)
    is_long = len(values) > 3 or (len(values) > 2 and values[0] >= 512)
    return is_long and all(0 < 2 * a == b for a, b in pairwise(values))


def may_be_header(first: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """Return whether a line that looks like a row names the columns, as `disk,50,90,99` does."""
    label, *series = first
    others = [row for row in rows if row != first]
    return (
        bool(others)
        and classify.is_word(label)
        and _is_series(series)
        and not _resembles(label, [row[0] for row in others])
        and not any(_is_series(row[1:]) for row in others)
    )


def is_one_number(line: str) -> bool:
    """Return whether a line could be one number, with a decimal comma or grouped thousands."""
    if classify.is_time(line := line.strip()):
        return False
    return classify.is_value(line) or bool(
        re.fullmatch(r"-?\d{1,3}([^\S\t]\d{3})+([.,]\d+)?", line)
    )
