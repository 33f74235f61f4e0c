"""Finds the file and the line that gave a config key its value."""

from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any

import yaml

from lakeml.config import limits
from lakeml.errors import LakemlError


def _entry(node: yaml.Node | None, name: str) -> tuple[yaml.Node, yaml.Node] | None:
    """Return the nodes of a key and of its value in a mapping."""
    pairs = reversed(node.value) if isinstance(node, yaml.MappingNode) else ()
    return next((pair for pair in pairs if pair[0].value == name), None)


def _path_to(path: Path, key: Sequence[str]) -> list[tuple[yaml.Node, yaml.Node]]:
    """Return the entries along a key, as far as the file has them."""
    entries = []
    with suppress(OSError, UnicodeError, LakemlError, yaml.YAMLError):
        node = yaml.compose(limits.checked_text(path))
        for name in key:
            if not (entry := _entry(node, name)):
                break
            entries.append(entry)
            node = entry[1]
    return entries


def in_file(path: Path, key: Sequence[str]) -> str:
    """Return `FILE:LINE` of a key or of the nearest section around it, or else only the file."""
    entries = _path_to(path, key)
    return f"{path}:{entries[-1][0].start_mark.line + 1}" if entries else str(path)


def _file_has(path: Path, key: Sequence[str], values: Any) -> bool:
    """Return whether a file gives a key the value that it has in ``values``."""
    entries = _path_to(path, key)
    if not key or len(entries) < len(key):
        return False
    value = reduce(
        lambda part, name: part.get(name) if isinstance(part, dict) else None, key, values
    )
    return bool(entries[-1][1].value == str(value))


def of_probe_key(
    key: Sequence[str], path: Path | None, overridden: Sequence[str], values: Any
) -> str | None:
    """Return where a key of the probe was set, if that is known. ``values`` are the probe's."""
    # A file of the package _global_ has the probe under a key.
    section = ["probe"] if path and _path_to(path, ["probe"]) else []
    whole_key, values = [*section, *key], {"probe": values} if section else values
    for name, *parts in (dotted.split(".") for dotted in overridden):
        shared = min(len(parts), len(key))
        covers = name == "probe" and shared and parts[:shared] == list(key[:shared])
        # An override such as probe.fields={a: b} leaves the file's other fields.
        if covers and not (path and _file_has(path, whole_key, values)):
            return "on the command line"
    return in_file(path, whole_key) if path else None
