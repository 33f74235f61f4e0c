"""Tables for a notebook. Every cell stays text."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape

# Facts by their labels, or rows under a header.
Table = Mapping[str, str] | Sequence[Sequence[object]]

_CELL = 'style="text-align: left; vertical-align: top; white-space: pre-line"'


def _row(cells: Iterable[object], heads: int) -> str:
    tags = (("th" if at < heads else "td", escape(str(cell))) for at, cell in enumerate(cells))
    return f"<tr>{''.join(f'<{tag} {_CELL}>{text}</{tag}>' for tag, text in tags)}</tr>"


def as_html(tables: Iterable[Table], remarks: Iterable[str] = ()) -> str:
    bodies = (
        [_row(pair, 1) for pair in table.items()]
        if isinstance(table, Mapping)
        else [_row(row, 0 if at else len(row)) for at, row in enumerate(table)]
        for table in tables
    )
    parts = [f"<table>{''.join(rows)}</table>" for rows in bodies]
    parts += [f"<p>{escape(each)}</p>" for each in remarks]
    # The classes keep MathJax from a user's dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
