"""The limits of a config. OmegaConf copies out each alias and `${key}`, which can take it hours."""

import re
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from lakeml.errors import LakemlError

MAX_BYTES, MAX_VALUES, MAX_DEPTH = 1 << 20, 20_000, 16
_TOO_MANY = f"a config may have {MAX_VALUES:,} keys and values, {MAX_DEPTH} deep"
_REFERENCE = re.compile(r"(?<!\\)\$\{\s*(?:oc\.select:\s*)?(\.*)([^${}:,\s]+)\s*[,}]")


def _check_events(path: Path, text: str) -> None:
    values, anchors = 0, dict[str | None, int]()
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(text):
        if isinstance(event, yaml.AliasEvent):
            values += anchors.get(event.anchor, 1)
        elif isinstance(event, yaml.NodeEvent):
            is_empty = isinstance(event, yaml.ScalarEvent) and not event.value
            if not (values or is_empty or isinstance(event, yaml.MappingStartEvent)):
                raise LakemlError(f"{path}: must hold keys and their values, not a list or a word")
            values, anchors[event.anchor] = values + 1, 1
            if isinstance(event, yaml.CollectionStartEvent):
                opened.append((event.anchor, values))
                anchors[event.anchor] = MAX_VALUES
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            anchors[anchor] = values - before + 1
        if values > MAX_VALUES or len(opened) > MAX_DEPTH:
            raise LakemlError(f"{path}: {_TOO_MANY}")


def checked_text(path: Path) -> str:
    with path.open(encoding="utf-8-sig") as file:
        if len(text := file.read(MAX_BYTES + 1)) > MAX_BYTES:
            raise LakemlError(f"{path}: a config may have {MAX_BYTES >> 20} MiB")
    _check_events(path, text)
    return text


def check_references(values: Any) -> None:
    """``values`` is a composed config as plain containers, with its references as text."""
    pending: set[tuple[str, ...]] = set()

    def members(value: Any) -> dict[str, Any]:
        pairs = enumerate(value) if isinstance(value, list) else value.items()
        return {str(key): each for key, each in pairs}

    @cache
    def below(keys: tuple[str, ...]) -> dict[str, Any]:
        value = below(keys[:-1]).get(keys[-1]) if keys else values
        return members(value) if isinstance(value, list | dict) else {}

    @cache
    def extent(keys: tuple[str, ...]) -> tuple[int, int]:
        """Its values and its characters. OmegaConf reports a circle, and a key that is missing."""
        if keys in pending:
            return 0, 0
        if len(pending) > 4 * MAX_DEPTH:
            raise LakemlError(f"{'.'.join(keys)}: {_TOO_MANY}")
        value = below(keys[:-1]).get(keys[-1]) if keys else None
        text = value if isinstance(value, str) else ""
        parts = [(*keys, key) for key in below(keys)]
        for dots, name in _REFERENCE.findall(text):
            parts.append((*keys[: -len(dots)], *re.findall(r"[^.\[\]]+", name)))
        pending.add(keys)
        count, size = map(sum, zip((1, len(text)), *map(extent, filter(None, parts)), strict=True))
        pending.remove(keys)
        if count > MAX_VALUES or size > MAX_BYTES:
            raise LakemlError(
                f"{'.'.join(keys) or 'config'}: with each ${{key}} written out, {_TOO_MANY}, "
                f"and {MAX_BYTES >> 20} MiB"
            )
        return count, size

    extent(())
