"""Makes MkDocs read the manual's pages as GitHub does, so that one source serves both."""

import re
from typing import Any


def _github_anchor(title: str, separator: str) -> str:
    return re.sub(r"[^\w -]", "", title).lower().replace(" ", separator)


def on_config(config: Any) -> None:
    """Give headings the anchors that GitHub gives them."""
    config.mdx_configs.setdefault("toc", {})["slugify"] = _github_anchor


def on_page_markdown(markdown: str, **_: object) -> str:
    """Drop the backslash that GitHub needs before a ``|`` in the inline code of a table."""

    def unescape(row: re.Match[str]) -> str:
        return re.sub(r"`[^`]*`", lambda span: span[0].replace("\\|", "|"), row[0])

    return re.sub(r"^\|.*", unescape, markdown, flags=re.M)
