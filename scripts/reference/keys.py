"""The reference of config keys, from the comments in config/schema.py and in conf/."""

import dataclasses
import inspect
import json
import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from lakeml.config import schema

from .markdown import ROOT, code, prose, table

CONF = ROOT / "conf"
_GROUPS = ("target", "probe", "workload", "tuning", "task", "model", "quantize")
# These groups have one file, which holds the keys of the command of the same name.
_COMMAND_GROUPS = ("adapt", "tune")
_INTERNAL = ("sections", "overridden")
_SECTIONS: dict[str, Any] = {
    name.removesuffix("Config").lower(): kind
    for name, kind in vars(schema).items()
    if dataclasses.is_dataclass(kind)
}


class Key(NamedTuple):
    name: str
    default: str
    meaning: str


def _as_yaml(value: object) -> str:
    """Return a value on one line, as an override would give it."""
    if isinstance(value, list):
        return f"[{', '.join(map(_as_yaml, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key}: {_as_yaml(item)}' for key, item in value.items())}}}"
    is_plain = isinstance(value, str) and value and not re.fullmatch(r"[\d.]+", value)
    return str(value) if is_plain else json.dumps(value)


def _comment_above(lines: list[str], row: int) -> str:
    start = row
    while start and re.match(r"\s*#(?!\s*@)", lines[start - 1]):
        start -= 1
    return " ".join(line.strip("# ") for line in lines[start:row])


def _schema_keys(section: str) -> Iterator[Key]:
    lines = inspect.getsource(_SECTIONS[section]).splitlines()
    for field in dataclasses.fields(_SECTIONS[section]):
        if not section and field.name in (*_SECTIONS, *_INTERNAL):
            continue
        row = next(row for row, line in enumerate(lines) if line.startswith(f"    {field.name}: "))
        default = field.default_factory() if callable(field.default_factory) else field.default
        name = f"{section}.{field.name}".lstrip(".")
        yield Key(name, _as_yaml(default), _comment_above(lines, row))


def _comment_beside(lines: list[str], key: yaml.Node, value: yaml.Node) -> str:
    """Return the comment that ends a key's first line, or else the last line of its value."""
    first, end = key.start_mark.line, value.end_mark
    rests = [lines[first][(end if end.line == first else key.end_mark).column :]]
    if end.line != first and getattr(value, "flow_style", False):
        rests.append(lines[end.line][end.column :])
    return next((match[1] for rest in rests if (match := re.search(r"\s#\s*(.*)", rest))), "")


def _yaml_keys(lines: list[str], node: yaml.Node, values: Any, prefix: str) -> Iterator[Key]:
    for key, value in node.value:
        name, row = prefix + key.value, key.start_mark.line
        if name in ("defaults", "hydra", f"{prefix}<<"):
            continue
        # The comment at the top of a file describes the file, and not its first key.
        is_first = all(line.startswith("#") for line in lines[:row])
        above = "" if is_first else _comment_above(lines, row)
        meaning = " ".join(filter(None, [above, _comment_beside(lines, key, value)]))
        default = values[yaml.safe_load(key.value)]
        is_block = isinstance(value, yaml.MappingNode) and not value.flow_style
        inner = list(_yaml_keys(lines, value, default, f"{name}.")) if is_block else []
        # A nested mapping that is explained as a whole, and not key by key, counts as one value.
        if not inner or (prefix and meaning and not any(child.meaning for child in inner)):
            yield Key(name, _as_yaml(default), meaning)
        else:
            yield from [Key(name, "", meaning)] * bool(prefix and meaning) + inner


@cache
def _file_keys(path: Path) -> list[Key]:
    text, group = path.read_text("utf-8"), path.parent.name
    prefix = f"{group}." if group in _COMMAND_GROUPS and "@package _global_" not in text else ""
    root = yaml.compose(text)
    return list(_yaml_keys(text.splitlines(), root, yaml.safe_load(text), prefix)) if root else []


def _choices(group: str) -> list[Path]:
    return sorted((CONF / group).glob("[!_]*.yaml"), key=lambda path: path.stem)


def _first_comment(path: Path) -> str:
    match = re.match(r"(?:# *@package.*\n)?((?:#.*\n)*)", path.read_text("utf-8"))
    assert match
    return re.sub(r"^# ?", "", match[1], flags=re.M)


def _shared_files() -> list[Path]:
    """Return the files outside conf/experiment that add sections to the schema's."""
    in_groups = (path for group in _GROUPS for path in sorted((CONF / group).glob("*.yaml")))
    return [
        *(path for path in _choices("") if path.stem != "config"),
        *(path for group in _COMMAND_GROUPS for path in _choices(group)),
        *(path for path in in_groups if "@package _global_" in path.read_text("utf-8")),
    ]


def _section_of(key: Key) -> str:
    return key.name.partition(".")[0]


def _own_keys(path: Path) -> list[Key]:
    """Return the keys of a file that the schema does not have."""
    known = [field.name for field in dataclasses.fields(schema.Config)]
    return [key for key in _file_keys(path) if _section_of(key) not in known]


def _by_name(paths: Iterable[Path]) -> dict[str, Key]:
    """Return each key of these files once, from the first file that gives it a meaning."""
    keys: dict[str, Key] = {}
    for key in (key for path in paths for key in _own_keys(path)):
        if key.name not in keys or (key.meaning and not keys[key.name].meaning):
            keys[key.name] = key
    return keys


def keys_without_meaning() -> list[str]:
    """Return the names of the keys that no comment explains."""
    keys = [key for section in _SECTIONS for key in _schema_keys(section)]
    keys += _by_name([*_shared_files(), *_choices("experiment")]).values()
    return [key.name for key in keys if not key.meaning]


def _key_table(keys: Iterable[Key]) -> str:
    rows = (
        [code(name), "required" if default == schema.REQUIRED else code(default), prose(meaning)]
        for name, default, meaning in keys
    )
    return table(["Key", "Default", "Meaning"], rows)


def _experiment(path: Path, shared: dict[str, Key]) -> Iterator[str]:
    config = yaml.safe_load(path.read_text("utf-8"))
    yield f"### {code(f'experiment={path.stem}')}"
    yield prose(_first_comment(path))
    own = [key for key in _own_keys(path) if key.name not in shared]
    changed = [
        f"{group.removeprefix('override ').lstrip('/')}={_as_yaml(choice)}"
        for entry in config.get("defaults", [])
        if isinstance(entry, dict)
        for group, choice in entry.items()
    ]
    changed += [
        f"{key.name}={key.default}"
        for key in _file_keys(path)
        if key not in own and key.default and _section_of(key) != "experiment"
    ]
    for title, words in (
        ("It sets", changed),
        ("It uses", config["experiment"].get("uses")),
        ("With a kernel, it also uses", config["experiment"].get("uses_with_kernel")),
    ):
        if words:
            yield f"{title} {', '.join(map(code, words))}."
    explained = _by_name(_choices("experiment"))
    yield _key_table(k._replace(meaning=k.meaning or explained[k.name].meaning) for k in own)


def blocks() -> Iterator[str]:
    """Yield the keys of the schema, of the subsystems and of each experiment, and the groups."""
    yield "## General keys"
    yield _key_table(_schema_keys(""))
    for section in filter(None, _SECTIONS):
        yield f"### {code(section)}"
        yield prose(inspect.getdoc(_SECTIONS[section]) or "")
        yield _key_table(_schema_keys(section))
    yield "## Keys of particular probes, workloads and commands"
    shared = _by_name(_shared_files())
    for section in sorted(set(map(_section_of, shared.values()))):
        yield f"### {code(section)}"
        paths = [path for path in _shared_files() if section in map(_section_of, _own_keys(path))]
        yield f"Set in {', '.join(code(str(path.relative_to(ROOT))) for path in paths)}."
        yield _key_table(key for key in shared.values() if _section_of(key) == section)
    yield "## Experiments"
    for path in _choices("experiment"):
        yield from _experiment(path, shared)
    yield "## Choices"
    for group in _GROUPS:
        yield f"### Choices of {code(group)}"
        rows = ([code(f"{group}={p.stem}"), prose(_first_comment(p))] for p in _choices(group))
        yield table(["Choice", "Meaning"], rows)
