"""Turns comments and help texts into Markdown that GitHub and MkDocs render alike."""

import html
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
_SPECIAL = r"[\\`*\[\]|]|(?<![^\W_])_|_(?![^\W_])"


def _escape(text: str) -> str:
    return re.sub(_SPECIAL, lambda match: f"&#{ord(match[0])};", html.escape(text, quote=False))


def code(text: str) -> str:
    """Return text as inline code that is safe in a table's cell."""
    text = " ".join(text.split())
    if "|" in text or "`" in text:
        return f"<code>{_escape(text)}</code>"
    return text and f"`{text}`"


def prose(text: str) -> str:
    """Return text on one line, with what is in backticks as code and all else taken literally."""
    parts = re.split(r"``?([^`]+)``?", " ".join(text.split()))
    return "".join(code(part) if index % 2 else _escape(part) for index, part in enumerate(parts))


def paragraphs(docstring: str) -> list[str]:
    """Return a docstring's blocks. ``Attributes:`` becomes a list, and indented text stays code."""
    blocks = []
    for block in filter(str.strip, re.split(r"\n\s*\n", docstring.replace("\b\n", ""))):
        if section := re.match(r"(Attributes|Args):\n(.*)", block, re.S):
            items = re.findall(r"^ {4}(\S+): (.*(?:\n {5}.*)*)", section[2], re.M)
            blocks.append("\n".join(f"- {code(name)}: {prose(text)}" for name, text in items))
        else:
            blocks.append(block if block.startswith("    ") else prose(block))
    return blocks


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a table of cells that are Markdown already, or nothing if there are no rows."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if lines[2:] else ""


def heading_link(title: str) -> str:
    """Return a link to a heading of the same page that consists of this code."""
    anchor = re.sub(r"[^\w -]", "", title).lower().replace(" ", "-")
    return f"[{code(title)}](#{anchor})"
