"""Computes a probe's history features and its labels over a recorded trace."""

import os
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd

from lakeml.config import loading
from lakeml.config.schema import ProbeConfig
from lakeml.data.trace import read_trace
from lakeml.errors import LakemlError, suggest
from lakeml.history import points
from lakeml.history.points import Column, EventType
from lakeml.history.program import Program
from lakeml.history.replay import Ints, replay
from lakeml.history.syntax import ProbeError, errors_of, names_in, text_value
from lakeml.kernel.abi import MISSING
from lakeml.kernel.hook_definition import recorded_probe
from lakeml.system.files import PathLike
from lakeml.ui.progress import note

# The share of lost events, or of evicted keys among the events, above which history is unreliable.
_TOLERATED = 0.001


def features(
    trace: pd.DataFrame | PathLike,
    probe: PathLike | ProbeConfig | Mapping[str, Any] | None = None,
    **keys: Any,
) -> pd.DataFrame:
    """Return a row of features for each event at which a model predicts, with its label.

    The kernel module computes them with the same code, so a model of these rows can be pushed.

    ``probe`` is a probe's name, the path of its YAML file, or a dict of its keys. By default it is
    the one that recorded the trace. Keywords replace its keys, as in
    ``features(trace, history={"gap_ns": "inode.since()"}, label="inode.within(100ms)")``.

    The rows have the event's own fields, and one column for each history field, which is -1 while
    the key has no such history. With a label they also have ``label``, which is null if the
    outcome was still open when the recording ended; ``label_ns``, the time at which it became
    known; and ``previous_label``, the key's last known label. ``attrs["history"]`` describes them.
    """
    frame = trace if isinstance(trace, pd.DataFrame) else read_trace(trace)
    if "history" in frame.attrs:
        raise LakemlError("these rows are features already: pass the recorded trace")
    recorded = recorded_probe(frame.attrs)
    chosen = _chosen_probe(probe, recorded, keys)
    with loading.located(probe if isinstance(probe, str | os.PathLike) and not keys else None):
        if recorded:
            _check_same_points(chosen, recorded)
        return _replayed(frame, chosen, recorded)


def _chosen_probe(
    probe: PathLike | ProbeConfig | Mapping[str, Any] | None,
    recorded: ProbeConfig | None,
    keys: Mapping[str, Any],
) -> ProbeConfig:
    if isinstance(probe, str | os.PathLike):
        probe = loading.load("probe", probe, ProbeConfig)
    # A table that no probe has recorded gets one that names no function, and so cannot be pushed.
    base = asdict(recorded) if recorded else {"name": "table", "script": "none"}
    given = asdict(probe) if isinstance(probe, ProbeConfig) else base | dict(probe or {})
    return loading.typed(given | dict(keys), ProbeConfig, "probe")


def _check_same_points(probe: ProbeConfig, recorded: ProbeConfig) -> None:
    """Raise if a hook would read other events or values with this probe than the trace holds."""
    known = {point.name: point for point in points.points_of(recorded)}
    again = "record again, or change only history, label, scored, predict_at and table_size"
    for name in known.keys() - {point.name for point in points.points_of(probe)}:
        raise ProbeError(probe.name, ("points",), f"the trace has the point {name} too: {again}")
    for point in points.points_of(probe):
        if point.name not in known:
            raise ProbeError(probe.name, point.key, f"the trace lacks this point: {again}")
        ours, theirs = asdict(point.config), asdict(known[point.name].config)
        for key in ("function", "tracepoint", "filter"):
            if ours[key] != theirs[key]:
                raise ProbeError(
                    probe.name, (*point.key, key), f"the trace has {theirs[key]!r}: {again}"
                )
        for key in ("fields", "returned"):
            for name in {*ours[key], *theirs[key]}:
                is_implied = (
                    not probe.points and name in ("ret", "duration_ns") and name not in ours[key]
                )
                if ours[key].get(name) != theirs[key].get(name) and not is_implied:
                    was = (
                        f"has {theirs[key][name]!r}" if name in theirs[key] else "lacks this field"
                    )
                    raise ProbeError(
                        probe.name, (*point.key, key, name), f"the trace {was}: {again}"
                    )
    for key in ("decimals", "categories"):
        if getattr(probe, key) != getattr(recorded, key):
            raise ProbeError(probe.name, (key,), f"the trace has others: {again}")


def _integers(values: "pd.Series[Any]", column: Column) -> Ints:
    """Return a column as the integers that the kernel has read."""
    if values.dtype == np.int64 and not column.decimals:
        return values.to_numpy()
    if not pd.api.types.is_numeric_dtype(values):
        codes, names = pd.factorize(values)
        numbers = [
            column.categories.index(name) if name in column.categories else text_value(str(name))
            for name in names
        ]
        return np.array([*numbers, MISSING], np.int64)[codes]
    if pd.api.types.is_float_dtype(values) or column.decimals:
        scaled = np.round(values.to_numpy(np.float64, na_value=np.nan) * 10**column.decimals)
        return np.where(np.abs(scaled) < 2.0**63, scaled, MISSING).astype(np.int64)
    if values.dtype == np.uint64:
        return values.to_numpy().view(np.int64)
    return values.to_numpy(np.int64, na_value=MISSING)


def _values(raw: Ints, column: Column) -> Any:
    """Return the kernel's integers as a column of a frame."""
    missing = raw == MISSING
    if column.decimals:
        return np.where(missing, np.nan, raw / 10**column.decimals)
    return pd.arrays.IntegerArray(raw, missing) if missing.any() else raw


def _table_columns(frame: pd.DataFrame, probe: ProbeConfig) -> list[Column]:
    """Return those columns of a table with one kind of row that the probe's expressions name."""
    texts = {("history", name): text for name, text in probe.history.items()}
    used: set[str] = set()
    for key, text in (texts | {("label",): probe.label or "0", ("scored",): probe.scored}).items():
        with errors_of(probe.name, *key):
            for name in names_in(text) - {
                *probe.history,
                points.ALL,
                "missing",
                "event",
                points.TIME,
            }:
                if name not in frame:
                    raise LakemlError(
                        f"the trace has no column {name!r}: {suggest(name, map(str, frame))}"
                    )
                used.add(name)
    columns = []
    for name in (str(name) for name in frame if name in used):
        values, categories = frame[name], tuple(probe.categories.get(name, ()))
        is_text = not categories and not pd.api.types.is_numeric_dtype(values)
        has_fractions = pd.api.types.is_float_dtype(values) and (values.dropna() % 1).any()
        identity = points.identity_column(name) if points.identity_column(name) in frame else None
        columns.append(
            Column(
                name,
                probe.decimals.get(name, 6 * bool(has_fractions)),
                categories,
                is_text,
                identity,
            )
        )
        columns += [Column(identity)] if identity and identity not in used else []
    return columns


def _call_program(frame: pd.DataFrame, probe: ProbeConfig, recorded: ProbeConfig) -> Program:
    """Compile a probe for a trace that has one row for each call. It keeps its recorded label."""
    # A hook will run it as a probe of events, so refuse now what a push would refuse.
    Program(probe, points.event_types(probe), points.columns_of(probe))
    label = "" if probe.label == recorded.label else probe.label
    scored = "1" if probe.scored == recorded.scored else probe.scored
    texts = {("history", name): text for name, text in probe.history.items()}
    for key, text in texts.items():
        for field in names_in(text) & {
            *probe.returned,
            "ret",
            "duration_ns",
            points.CALL,
            "event_return",
        }:
            raise ProbeError(
                probe.name,
                key,
                f"this trace does not say when each call returned, so {field} might be read "
                "before it was known: record again, with a probe that has a `history`",
            )
    return _table_program(frame, replace(probe, label=label, scored=scored))


def _table_program(frame: pd.DataFrame, probe: ProbeConfig) -> Program:
    """Compile a probe for a table in which every row is an event of the same kind."""
    columns = _table_columns(frame, probe)
    return Program(probe, [EventType("event", tuple(column.name for column in columns))], columns)


def _event_program(frame: pd.DataFrame, probe: ProbeConfig) -> Program:
    """Compile a probe for a trace of its points' events."""
    types = points.event_types(probe)
    fields = {name for type in types for name in type.columns}
    identities = [name for name in fields if points.identity_column(name) in {*frame} - fields]
    return Program(probe, types, points.columns_of(probe, identities))


def _times(frame: pd.DataFrame, probe: ProbeConfig) -> Ints:
    clocks = [name for name, text in probe.fields.items() if points.is_clock(text)]
    name = next((name for name in (points.TIME, *clocks) if name in frame), None)
    if not name:
        raise LakemlError(
            f"history needs each row's time in nanoseconds: add a column {points.TIME}"
        )
    times = _integers(frame[name], Column(name))
    if not pd.api.types.is_numeric_dtype(frame[name]) or (len(times) and times.min() == MISSING):
        raise LakemlError(f"the column {name} must have a number of nanoseconds in every row")
    return times


def _types(frame: pd.DataFrame, program: Program) -> Ints:
    names = [type.name for type in program.event_types]
    if len(names) == 1:
        return np.zeros(len(frame), np.int64)
    codes, present = pd.factorize(frame[points.POINT])
    for name in (name for name in present if name not in names):
        raise LakemlError(
            f"the trace has rows of an unknown point {name!r}: {suggest(str(name), names)}"
        )
    return np.array([*map(names.index, present), -1], np.int64)[codes]


def _replayed(
    frame: pd.DataFrame, probe: ProbeConfig, recorded: ProbeConfig | None
) -> pd.DataFrame:
    if frame.attrs.get("sample_rate", 1) < 1:
        raise LakemlError(
            "the trace holds a sample of the calls, and history needs all: record again"
        )
    if recorded and not recorded.has_events:
        program = _call_program(frame, probe, recorded)
    else:
        program = (_event_program if recorded or probe.points else _table_program)(frame, probe)
    read = program.fields[2 : program.columns_end]
    needed = [column.name for column in read] + [points.POINT] * (len(program.types) > 1)
    for name in (name for name in needed if name not in frame):
        raise LakemlError(f"the trace has no column {name!r}: {suggest(name, map(str, frame))}")

    times = _times(frame, probe)
    if (times[1:] < times[:-1]).any():
        order = times.argsort(kind="stable")
        frame, times = frame.iloc[order], times[order]
    types = _types(frame, program)
    end_ns = int(times[-1]) if len(times) else 0
    replayed = replay(program, [times, types, *(_integers(frame[c.name], c) for c in read)], end_ns)

    is_predicting = types == program.predicting
    rows = _own_columns(frame, program, is_predicting)
    results = replayed.columns
    if program.label_key and points.LOST in frame:
        _forget_labels_across_losses(
            results, program, times, is_predicting, frame[points.LOST].to_numpy()
        )
    for column in program.fields[program.columns_end : program.history_end]:
        raw = results[column.name]
        rows[column.name] = raw / 10**column.decimals if column.decimals else raw
    if recorded and not recorded.has_events:
        # A trace of calls has these under their fields' names, if they are fields.
        for name, text in ((points.LABEL, probe.label), (points.SCORED, probe.scored)):
            rows |= {name: rows[text]} if text in rows else {}
    shown = [points.SCORED] * (program.probe.scored != "1") + [points.LABEL] * bool(
        program.probe.label
    )
    shown += [points.LABEL_TIME] * bool(program.label_key)
    shown += [points.PREVIOUS_LABEL] * bool(program.probe.label and program.keys)
    for name in shown:
        rows[name] = _values(results[name], program.fields[program.register(name)])
    rows[points.TIME] = times if is_predicting.all() else times[is_predicting]

    table = pd.DataFrame({points.TIME: rows[points.TIME]} | rows, copy=False)
    config = frame.attrs.get("config", {}) | (
        {"probe": asdict(probe)} if probe.points or not probe.script else {}
    )
    history = {
        "fields": program.history_fields,
        "keys": [key.name for key in program.keys],
        "deadline_ns": program.deadline_ns,
        "end_ns": end_ns,
        "events": len(frame),
        "evicted": replayed.evicted,
        "unlabelled": replayed.unlabelled,
    }
    table.attrs = {**frame.attrs, "config": config, "history": history}
    for caveat in history_caveats(table.attrs):
        note(caveat)
    return table


def _own_columns(
    frame: pd.DataFrame, program: Program, is_predicting: np.ndarray
) -> dict[str, Any]:
    """Return the predicting events' rows, without the columns that only other points have."""
    others = {column.name for column in program.fields[: program.columns_end]} | {points.LOST}
    for column in program.fields[: program.columns_end]:
        if column.name in program.event_types[program.predicting].columns:
            others -= {column.name, column.identity}
    rows, keeps_all = {}, is_predicting.all()
    for name in (name for name in frame if name not in others):
        values = frame[name].array if keeps_all else frame[name].array[is_predicting]
        is_whole = isinstance(values, pd.arrays.IntegerArray) and not values.isna().any()
        rows[str(name)] = values.to_numpy(np.int64) if is_whole else values
    return rows


def _forget_labels_across_losses(
    results: dict[str, Ints], program: Program, times: Ints, is_predicting: np.ndarray, lost: Ints
) -> None:
    """Remove the label of each row whose outcome may have been among the events that were lost."""
    if not len(lost) or lost[0] == lost[-1]:
        return
    # With a deadline, an early outcome must not save a row, or more late ones would go than early.
    began = times[is_predicting]
    until = began + program.deadline_ns if program.deadline_ns else results[points.LABEL_TIME]
    after = np.minimum(times.searchsorted(until, "left"), len(times) - 1)
    unsure = np.maximum.accumulate(lost)[after] > lost[is_predicting]
    results[points.LABEL][unsure] = results[points.LABEL_TIME][unsure] = MISSING


def history_caveats(attrs: Mapping[Any, Any]) -> list[str]:
    """Return a sentence for each reason to distrust the history of what ``features`` has returned."""
    history, lost = attrs["history"], attrs.get("lost", 0)
    caveats = []
    if lost > _TOLERATED * history["events"]:
        caveats.append(
            f"The history is unreliable: the recording lost {lost:,} events, and kept "
            f"{history['events']:,}. Counts are too low and gaps too long, which they will not be "
            "in the kernel: raise probe.buffer_mib, or add a filter"
        )
    if history["evicted"] > _TOLERATED * history["events"]:
        caveats.append(
            f"The history of {history['evicted']:,} keys was evicted to make room for others, as "
            "it will be in the kernel: to keep it, raise probe.table_size"
        )
    return caveats
