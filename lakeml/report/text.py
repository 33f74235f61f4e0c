"""Tables for a terminal. Cells are printed as they are, less any control characters."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd


def _printable(cell: object) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(cell))


def format_table(rows: Iterable[Sequence[object]]) -> str:
    cells = [[_printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def format_frame(frame: "pd.DataFrame") -> str:
    return format_table([list(frame.columns), *frame.to_numpy().tolist()])


def format_facts(facts: Mapping[str, str]) -> str:
    return format_table(
        ("" if index else label, line)
        for label, value in facts.items()
        for index, line in enumerate(value.split("\n"))
    )
