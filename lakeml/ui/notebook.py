"""Renders tables as HTML for a notebook, with every cell escaped."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape

# Values by their labels, or rows under a header.
Table = Mapping[str, str] | Sequence[Sequence[object]]

_CELL = 'style="text-align: left; vertical-align: top; white-space: pre-line"'


def _row(cells: Iterable[object], headings: int) -> str:
    tags = (("th" if i < headings else "td", escape(str(cell))) for i, cell in enumerate(cells))
    return f"<tr>{''.join(f'<{tag} {_CELL}>{text}</{tag}>' for tag, text in tags)}</tr>"


def as_html(tables: Iterable[Table], remarks: Iterable[str] = ()) -> str:
    """Return the tables, and a paragraph for each remark, as one HTML element."""
    bodies = (
        [_row(pair, 1) for pair in table.items()]
        if isinstance(table, Mapping)
        else [_row(row, 0 if index else len(row)) for index, row in enumerate(table)]
        for table in tables
    )
    parts = [f"<table>{''.join(rows)}</table>" for rows in bodies]
    parts += [f"<p>{escape(remark)}</p>" for remark in remarks]
    # The classes stop MathJax from reading dollar signs as formulas.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
