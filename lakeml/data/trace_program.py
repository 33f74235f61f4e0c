"""Compiles a probe for the trace at hand: one of events, one of calls, or a plain table."""

import ast
import os
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from typing import Any

import pandas as pd

from lakeml.config import loading
from lakeml.config.schema import PointConfig, ProbeConfig
from lakeml.errors import LakemlError, suggest
from lakeml.history import points
from lakeml.history.functions import FUTURE, key_function
from lakeml.history.points import Column, EventType
from lakeml.history.program import Program
from lakeml.history.syntax import ProbeError, errors_of, names_in, parse
from lakeml.system.files import PathLike

_AGAIN = "record again, or change only history, label, scored, predict_at and table_size"
# What a label may name of a function's return, although the probe has no such field.
_IMPLIED = ("ret", "duration_ns")
_FLOAT_DECIMALS = 6


def chosen_probe(
    probe: PathLike | ProbeConfig | Mapping[str, Any] | None,
    recorded: ProbeConfig | None,
    keys: Mapping[str, Any],
) -> ProbeConfig:
    """Return the probe that the arguments of lakeml.features() describe."""
    if isinstance(probe, str | os.PathLike):
        probe = loading.load("probe", probe, ProbeConfig)
    # A table that no probe has recorded gets one that names no function, and so cannot be pushed.
    base = asdict(recorded) if recorded else {"name": "table", "script": "none"}
    given = asdict(probe) if isinstance(probe, ProbeConfig) else base | dict(probe or {})
    return loading.typed(given | dict(keys), ProbeConfig, "probe")


def matched_probe(probe: ProbeConfig, recorded: ProbeConfig) -> ProbeConfig:
    """Return a probe that reads the same events and values as the one that recorded a trace.

    Raise if it would read others. It keeps the returns that only the recorded label has asked for.
    """
    known = {point.name: point.config for point in points.points_of(recorded)}
    if "event" in known and not probe.points:
        asked = points.points_of(probe)[0].config.returned
        returned = known["event"].returned
        kept = {name: returned[name] for name in _IMPLIED if name in returned and name not in asked}
        probe = replace(probe, returned=probe.returned | kept) if recorded.has_events else probe
    for name in sorted(known.keys() - {point.name for point in points.points_of(probe)}):
        raise ProbeError(probe.name, ("points",), f"the trace has the point {name} too: {_AGAIN}")
    for point in points.points_of(probe):
        if point.name not in known:
            raise ProbeError(probe.name, point.key, f"the trace lacks this point: {_AGAIN}")
        for key, recording in _differences(point.config, known[point.name], recorded.has_events):
            raise ProbeError(probe.name, (*point.key, *key), f"the trace {recording}: {_AGAIN}")
    for name in ("decimals", "categories"):
        if getattr(probe, name) != getattr(recorded, name):
            raise ProbeError(probe.name, (name,), f"the trace has others: {_AGAIN}")
    return probe


def _differences(
    point: PointConfig, recorded: PointConfig, has_events: bool
) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yield each key in which a point differs from the recorded one, and what the trace has."""
    for key in ("function", "tracepoint", "filter"):
        if getattr(point, key) != getattr(recorded, key):
            yield (key,), f"has {getattr(recorded, key)!r}"
    for key in ("fields", "returned"):
        ours, theirs = getattr(point, key), getattr(recorded, key)
        for name in ours | theirs:
            is_implied = not has_events and name in _IMPLIED and name not in ours
            if ours.get(name) != theirs.get(name) and not is_implied:
                yield (key, name), f"has {theirs[name]!r}" if name in theirs else "lacks this field"


def program_for(frame: pd.DataFrame, probe: ProbeConfig, recorded: ProbeConfig | None) -> Program:
    """Compile a probe for a trace. ``recorded`` is the probe that recorded it, if that is known."""
    if recorded and not recorded.has_events:
        return _call_program(frame, probe, recorded)
    if recorded or probe.points or (points.hooked_symbol(probe) and points.POINT in frame):
        return _event_program(frame, probe)
    if probe.function:
        _check_reads_no_result(probe)
    return _table_program(frame, probe)


def _event_program(frame: pd.DataFrame, probe: ProbeConfig) -> Program:
    """Compile a probe for a trace of its points' events."""
    types = points.event_types(probe)
    fields = {name for type in types for name in type.columns}
    identities = [name for name in fields if points.identity_column(name) in {*frame} - fields]
    return Program(probe, types, points.columns_of(probe, identities))


def _call_program(frame: pd.DataFrame, probe: ProbeConfig, recorded: ProbeConfig) -> Program:
    """Compile a probe for a trace that has one row for each call. It keeps its recorded label."""
    # A hook will run it as a probe of events, so refuse now what a push would refuse.
    if probe.has_events:
        Program(probe, points.event_types(probe), points.columns_of(probe))
    _check_reads_no_result(probe)
    keeps_label = (probe.label, probe.scored) == (recorded.label, recorded.scored)
    return _table_program(frame, replace(probe, label="", scored="1") if keeps_label else probe)


def _results(probe: ProbeConfig) -> set[str]:
    """Return the names of what is known of a call only when it returns."""
    return {*probe.returned, *_IMPLIED, points.CALL, "event_return"} - {*probe.fields}


def label_is_result(probe: ProbeConfig) -> bool:
    """Return whether the label of a call is known only when the call returns."""
    read = names_in(probe.label or "0") | names_in(probe.scored)
    return bool(probe.function and read & _results(probe))


def _check_reads_no_result(probe: ProbeConfig) -> None:
    """Raise if a key would take in a call's result, in a trace that has one row for each call."""
    again = "record again, with a probe that has a `history`"
    if points.TIME in probe.returned:
        reason = f"this trace does not say when each call began: {again}"
        raise ProbeError(probe.name, ("returned", points.TIME), reason)
    for key, text in _expressions(probe).items():
        with errors_of(probe.name, *key):
            trees = list(ast.walk(parse(text)))
            read = [text] if key[0] == "history" else map(ast.unparse, filter(key_function, trees))
            for name in sorted(_results(probe) & set().union(*map(names_in, read))):
                raise LakemlError(
                    f"this trace does not say when each call returned, so {name} might be read "
                    f"before it was known: {again}"
                )
            if (
                key[0] != "history"
                and label_is_result(probe)
                and FUTURE.keys() & map(key_function, trees)
            ):
                raise LakemlError(
                    "a label can wait for the call's return or for a key, not for both"
                )


def _expressions(probe: ProbeConfig) -> dict[tuple[str, ...], str]:
    """Return the expressions that a replay computes, by their YAML keys."""
    history: dict[tuple[str, ...], str] = {
        ("history", name): text for name, text in probe.history.items()
    }
    return {**history, (points.LABEL,): probe.label or "0", (points.SCORED,): probe.scored}


def _table_program(frame: pd.DataFrame, probe: ProbeConfig) -> Program:
    """Compile a probe for a table in which every row is an event of the same kind."""
    used: set[str] = set()
    for key, text in _expressions(probe).items():
        with errors_of(probe.name, *key):
            if key[0] == "history" and key[1] in frame:
                raise LakemlError(f"the trace has a column {key[1]} already: choose another name")
            names = names_in(text) - {*probe.history, points.ALL, "missing", points.TIME}
            for name in sorted(names - {*frame, "event", points.LABEL}):
                hint = suggest(name, map(str, frame))
                raise LakemlError(f"the trace has no column {name!r}: {hint}")
            used |= names
    columns = [_table_column(frame, probe, str(name)) for name in frame if name in used]
    identities = [column.identity for column in columns if column.identity not in used]
    columns += [Column(name) for name in identities if name]
    return Program(probe, [EventType("event", tuple(column.name for column in columns))], columns)


def _table_column(frame: pd.DataFrame, probe: ProbeConfig, name: str) -> Column:
    values, categories = frame[name], tuple(probe.categories.get(name, ()))
    is_text = not categories and not pd.api.types.is_numeric_dtype(values)
    has_fractions = pd.api.types.is_float_dtype(values) and (values.dropna() % 1).any()
    decimals = probe.decimals.get(name, _FLOAT_DECIMALS if has_fractions else 0)
    has_identity = points.identity_column(name) in {*frame} - {*probe.fields}
    identity = points.identity_column(name) if has_identity else None
    return Column(name, decimals, categories, is_text, identity)
