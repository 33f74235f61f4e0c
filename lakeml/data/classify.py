"""Classifies the cells and lines of a text table: values, words, prose and tool messages."""

import re
from collections.abc import Callable, Sequence

MISSING = ("", "-", "na", "n/a", "#n/a", "nan", "null", "none", "<na>")
CLOCK = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: [AP]M)?"
_DATE = r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}"
_TIME = rf"{_DATE}|(?:{_DATE}[T ])?{CLOCK}(?:Z|[+-]\d\d:?\d\d)?"
_DECIMAL = r"(?:\d+(?:[.,]\d{3})*(?:\.\d*|,\d+)?|\.\d+)(?:e[+-]?\d+)?%?"
_VALUE = re.compile(
    rf"[+-]?(?:{_DECIMAL}|0x[0-9a-f]+|inf)|[0-9a-f]{{8,}}|true|false|{_TIME}", re.IGNORECASE
)
_MAX_VALUE = 100

# What tools print between their rows. Both Python's re and Arrow's RE2 read these patterns.
MESSAGES = {
    "tool message": (
        r"Attach(?:ing|ed) \d+ probes?\.*|(?:Tracing .*|Detaching)\.\.\."
        r"|\^C|[A-Z][a-z]+ .*Ctrl[-+]C to \w+\.?"
    ),
    "lost-events warning": r"Possibly lost \d+ samples|Lost \d+ events",
    # sysstat's averages, and the maps and histograms that bpftrace prints when it ends.
    "summary line": r"Average: .*|@\w*(?:\[.*\])?:(?: .*)?|[\[(][^|]* \d+ \|[@ ]*\|",
}


def plain_name(name: str) -> str:
    """Return a column's name without its letter case and punctuation."""
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")


def bare_name(name: str) -> str:
    """Return only the letters and digits of a name, so that IoSize equals io_size."""
    return plain_name(name).replace("_", "") or name


def columns_named(names: Sequence[str], header: Sequence[str]) -> list[list[int]]:
    """Return each name's columns: exact matches, or else those ignoring case and punctuation."""
    matches: list[list[int]] = [[] for _ in names]
    spellings: list[Callable[[str], str]] = [str, str.casefold, plain_name, bare_name]
    for spell in spellings:
        places: dict[str, list[int]] = {}
        for place, cell in enumerate(header):
            places.setdefault(spell(cell) or cell, []).append(place)
        matches = [
            columns or places.get(spell(name) or name, [])
            for name, columns in zip(names, matches, strict=True)
        ]
    return matches


def is_value(cell: str) -> bool:
    """Return whether a cell is a number, an address, a time or a boolean."""
    return len(cell) < _MAX_VALUE and bool(_VALUE.fullmatch(cell))


def is_numeric(cell: str) -> bool:
    """Return whether a cell is a value, or starts like one, as `4k` and `10.0.0.1` do."""
    return bool(re.match(r"[+-]?\.?\d", cell)) or is_value(cell)


def is_error(text: str) -> bool:
    """Return whether a text starts with a spreadsheet's error value, such as #DIV/0!."""
    return bool(re.match(r"\s*#(?:[A-Z/0]+[!?]|N/A)", text))


def is_word(cell: str) -> bool:
    """Return whether a cell is text, and neither numeric nor a mark for a missing value."""
    if is_numeric(cell) or cell.lower() in MISSING or is_error(cell):
        return False
    return any(map(str.isalpha, cell))


def numeric_columns(rows: list[list[str]]) -> list[bool]:
    """Return for each column whether it has numeric cells, and at least as many as text cells."""
    return [
        sum(map(is_numeric, column)) >= max(1, sum(map(is_word, column)))
        for column in zip(*rows, strict=True)
    ]


def is_time(line: str) -> bool:
    """Return whether a line holds only a date or a time of day."""
    return bool(re.fullmatch(_TIME, line.strip()))


def is_sentence(line: str) -> bool:
    """Return whether a line is written like prose, with single spaces between its words."""
    if re.search(r"[,;|\t]\S", line := line.strip()):
        return False
    return bool(re.fullmatch(r"[^\W\d]\S*( \S+)+[.!:]|[A-Z][a-z]+[,:]?( [a-z\d][^\sA-Z]*)+", line))


def is_prose(comment: str) -> bool:
    """Return whether a comment reads like `made by hand` or `host: alpha`, and not like names."""
    return is_sentence(comment) or bool(
        re.search(r"\w (?:at|by|for|from|is|of|on|the|with) \w|^\s*\w+(?:: | ?=)", comment)
    )


def pieces(text: str) -> list[str]:
    """Split a text at every usual separator."""
    return re.split(r"[\s,;|]+", text)


def without_interrupt(line: str) -> str:
    """Remove the ^C that a terminal echoes in front of a row when the user stops a tool."""
    return line.removeprefix("^C") if line.strip() != "^C" else line


def pattern_of(line: str) -> str:
    """Return a line with its numbers masked, to recognize it when a tool prints it again."""
    return re.sub(r"\d+", "0", " ".join(line.split())).replace("0 PM", "0 AM")


def non_row_kind(line: str) -> str | None:
    """Return the kind of a line that is never data, such as "blank line", or else None."""
    line = line.strip()
    if re.fullmatch(r"sep=.?|\x1a?", line):
        return "blank line"
    if re.fullmatch(r'[-=+\s;,|"]*', line) and ("--" in line or "==" in line):
        return "ruled line"
    if re.fullmatch(r'[-\s;,|"]*', line):
        return "empty row"
    return next((kind for kind, text in MESSAGES.items() if re.fullmatch(text, line)), None)
