"""Formats tables for a terminal, with control characters escaped."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

_PURE_NUMBERS = ("", "count", "fraction", "ratio", "share")


def _printable(cell: object) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(cell))


def format_table(rows: Iterable[Sequence[object]]) -> str:
    """Align rows of cells in columns."""
    cells = [[_printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def with_unit(name: str, unit: str) -> str:
    """Return a metric's name with its unit in brackets, unless it is a pure number."""
    return name if unit in _PURE_NUMBERS else f"{name} ({'µs' if unit == 'us' else unit})"


def headers(frame: "pd.DataFrame") -> list[str]:
    """Return a frame's column names, with the units that its ``attrs["units"]`` gives them."""
    units = frame.attrs.get("units", {})
    return [with_unit(str(name), units.get(name, "")) for name in frame.columns]


def format_frame(frame: "pd.DataFrame") -> str:
    """Align a frame's cells in columns, under headers with units."""
    return format_table([headers(frame), *frame.to_numpy().tolist()])


def format_facts(facts: Mapping[str, str]) -> str:
    """Align labels and their values, which may have several lines, in two columns."""
    return format_table(
        ("" if index else label, line)
        for label, value in facts.items()
        for index, line in enumerate(value.split("\n"))
    )
