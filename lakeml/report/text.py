"""Tables for a terminal. Cells are printed as they are, less any control characters."""

from collections.abc import Iterable, Mapping, Sequence


def _printable(cell: object) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(cell))


def format_table(rows: Iterable[Sequence[object]]) -> str:
    cells = [[_printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def format_facts(facts: Mapping[str, str]) -> str:
    return format_table(
        ("" if index else label, line)
        for label, value in facts.items()
        for index, line in enumerate(value.split("\n"))
    )
