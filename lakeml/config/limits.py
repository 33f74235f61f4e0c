"""Checks the size and nesting of a user's config file before OmegaConf reads it.

OmegaConf copies out every YAML alias, so a small file with nested aliases can take it hours.
"""

from pathlib import Path

import yaml

from lakeml.errors import LakemlError

MAX_BYTES, MAX_VALUES, MAX_DEPTH = 1 << 20, 20_000, 16


def checked_text(path: Path) -> str:
    """Return a YAML file's text without any byte order mark. Raise if it is past a limit."""
    with path.open(encoding="utf-8-sig") as file:
        if len(text := file.read(MAX_BYTES + 1)) > MAX_BYTES:
            raise LakemlError(f"{path}: a config may have {MAX_BYTES >> 20} MiB")
    values, sizes = 0, dict[str | None, int]()
    # For each open list or mapping: its anchor, and the number of values before it.
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(text):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values))
            sizes[event.anchor] = MAX_VALUES  # An alias inside its own anchor never ends.
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = values - before
        if isinstance(event, yaml.NodeEvent):
            values += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if values > MAX_VALUES or len(opened) > MAX_DEPTH:
            raise LakemlError(
                f"{path}: a config may have {MAX_VALUES:,} keys and values, {MAX_DEPTH} deep"
            )
    return text
