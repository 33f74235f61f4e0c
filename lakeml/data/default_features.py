"""Chooses the features of an event probe's task, if the task names none."""

import ast
from collections.abc import Collection

import pandas as pd

from lakeml.config.schema import ProbeConfig
from lakeml.history import points
from lakeml.history.syntax import parse

# These functions and members give an identifier, or a reading that only ever grows.
_FUNCTIONS = ("id", "hash", "now", "counter", "cgroup")
_MEMBERS = ("pid", "tgid", "cgroup", "comm", "i_ino")
# These functions of a key give a value of the same kind as their argument.
_SAME_KIND = ("last", "recent", "min", "max", "mean", "average")


def history_definition(probe: ProbeConfig, column: str) -> str:
    """Return the expression of a history column, which may be one of `KEY.recent()`'s NAME_N."""
    return probe.history.get(column) or probe.history.get(column.rpartition("_")[0], "0")


class _Identifiers:
    """Finds the values that name an object or a moment, and so mean nothing in another run."""

    def __init__(self, probe: ProbeConfig, names: Collection[str]) -> None:
        self._probe, self._known = probe, dict.fromkeys(names, True)

    def __contains__(self, name: str) -> bool:
        if name not in self._known:
            # A field may have the name of the argument that it reads.
            self._known[name] = False
            texts = points.definitions(self._probe, name) or [history_definition(self._probe, name)]
            self._known[name] = any(self._gives_one(parse(text)) for text in texts)
        return self._known[name]

    def _gives_one(self, node: ast.expr) -> bool:
        match node:
            case ast.Name(id=name):
                return name in self
            case ast.Attribute(attr=member):
                return member in _MEMBERS
            case ast.Call(func=ast.Name(id="default"), args=[value, *_]):
                return self._gives_one(value)
            case ast.Call(func=ast.Name(id=function)):
                return function in _FUNCTIONS
            case ast.Call(func=ast.Attribute(attr=function), args=[value, *_]):
                return function in _SAME_KIND and self._gives_one(value)
            case ast.BinOp(left=value, right=ast.Constant()):
                return self._gives_one(value)
            case ast.IfExp(body=first, orelse=second):
                return self._gives_one(first) or self._gives_one(second)
        return False


def default_features(probe: ProbeConfig, rows: pd.DataFrame, label: str) -> list[str]:
    """Return the predicting point's numeric fields and the history fields, without identifiers."""
    types, history = points.event_types(probe), rows.attrs["history"]
    fields = types[points.predicting_type(probe, types)].columns
    numbered = [name for name in fields if points.identity_column(name) in rows]
    ended = [name for type in types for name in type.ends]
    identifiers = _Identifiers(probe, [points.TIME, *history["keys"], *numbered, *ended])
    others = {points.CALL, label, probe.label.strip(), *probe.categories}
    return [
        name
        for name in (*fields, *history["fields"])
        if name in rows
        and name not in others
        and name not in identifiers
        and pd.api.types.is_numeric_dtype(rows[name])
    ]
