"""Computes a probe's history features and its labels over a recorded trace."""

import os
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from lakeml.config import loading
from lakeml.config.schema import ProbeConfig
from lakeml.data.trace import read_trace
from lakeml.data.trace_program import chosen_probe, label_is_result, matched_probe, program_for
from lakeml.errors import LakemlError, suggest
from lakeml.history import points
from lakeml.history.points import Column
from lakeml.history.program import Program
from lakeml.history.replay import Ints, replay
from lakeml.history.syntax import text_value
from lakeml.kernel.abi import MISSING
from lakeml.kernel.events_abi import FIRST_COLUMN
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
    chosen = chosen_probe(probe, recorded, keys)
    with loading.located(probe if isinstance(probe, str | os.PathLike) and not keys else None):
        chosen = matched_probe(chosen, recorded) if recorded else chosen
        if frame.attrs.get("sample_rate", 1) < 1:
            raise LakemlError(
                "the trace holds a sample of the calls, and history needs all: record again"
            )
        program = program_for(frame, chosen, recorded)
    table, history = _replayed(frame, program)
    if recorded and not recorded.has_events:
        table = _with_recorded_label(table, chosen, program)
    config = frame.attrs.get("config", {})
    if chosen.points or not chosen.script:
        config = config | {"probe": asdict(chosen)}
    table.attrs = {**frame.attrs, "config": config, "history": history}
    for caveat in history_caveats(table.attrs):
        note(caveat)
    return table


def _integers(values: "pd.Series[Any]", column: Column) -> Ints:
    """Return a column as the integers that the kernel has read."""
    if values.dtype == np.int64 and not column.decimals:
        return values.to_numpy()
    if not pd.api.types.is_numeric_dtype(values):
        codes, names = pd.factorize(values)
        numbers = [
            column.categories.index(name)
            if name in column.categories
            else text_value(str(name), is_task_name=False)
            for name in names
        ]
        return np.array([*numbers, MISSING], np.int64)[codes]
    if pd.api.types.is_float_dtype(values) or column.decimals:
        scaled = np.round(values.to_numpy(np.float64, na_value=np.nan) * 10**column.decimals)
        if (np.abs(scaled) >= 2.0**63).any():
            raise LakemlError(
                f"the column {column.name} does not fit 64 bits with {column.decimals} decimals: "
                "round it, or scale it down"
            )
        return np.where(np.isnan(scaled), MISSING, scaled).astype(np.int64)
    if pd.api.types.is_unsigned_integer_dtype(values):
        return values.astype("UInt64").to_numpy(np.uint64, na_value=2**63).view(np.int64)
    return values.to_numpy(np.int64, na_value=MISSING)


def _values(raw: Ints, column: Column) -> Any:
    """Return the kernel's integers as a column of a frame."""
    missing = raw == MISSING
    if column.decimals:
        return np.where(missing, np.nan, raw / 10**column.decimals)
    return pd.arrays.IntegerArray(raw, missing) if missing.any() else raw


def _times(frame: pd.DataFrame, probe: ProbeConfig) -> Ints:
    clocks = [name for name, text in probe.fields.items() if points.is_clock(text)]
    name = next((name for name in (points.TIME, *clocks) if name in frame), None)
    if not name:
        raise LakemlError(
            f"history needs each row's time in nanoseconds: add a column {points.TIME}"
        )
    if not pd.api.types.is_numeric_dtype(frame[name]) or frame[name].hasnans:
        raise LakemlError(f"the column {name} must have a number of nanoseconds in every row")
    return _integers(frame[name], Column(name))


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


def _replayed(frame: pd.DataFrame, program: Program) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Return the predicting events' rows with their history and labels, and attrs["history"]."""
    read = program.fields[FIRST_COLUMN : program.columns_end]
    needed = [column.name for column in read] + [points.POINT] * (len(program.types) > 1)
    for name in (name for name in needed if name not in frame):
        raise LakemlError(f"the trace has no column {name!r}: {suggest(name, map(str, frame))}")
    times = _times(frame, program.probe)
    if (times[1:] < times[:-1]).any():
        order = times.argsort(kind="stable")
        frame, times = frame.iloc[order], times[order]
    types, end_ns = _types(frame, program), int(times[-1]) if len(times) else 0
    inputs = [times, types, *(_integers(frame[column.name], column) for column in read)]
    labels = _label_columns(program)
    replayed = replay(program, inputs, end_ns, [*program.history_fields, *labels])

    results, unlabelled = replayed.columns, replayed.unlabelled
    is_predicting = types == program.predicting
    if points.LABEL in labels and program.label_key and points.LOST in frame:
        lost = frame[points.LOST].to_numpy(np.int64)
        unlabelled += _forget_labels_across_losses(results, program, times, is_predicting, lost)
    rows = {points.TIME: times[is_predicting], **_own_columns(frame, program, is_predicting)}
    for column in program.fields[program.columns_end : program.history_end]:
        raw = results.pop(column.name)
        rows[column.name] = raw / 10**column.decimals if column.decimals else raw
    for name in labels:
        rows[name] = _values(results[name], program.fields[program.register(name)])
    return pd.DataFrame(rows, copy=False), {
        "fields": program.history_fields,
        "keys": [key.name for key in program.keys],
        "deadline_ns": program.deadline_ns,
        "end_ns": end_ns,
        "events": len(frame),
        "evicted": replayed.evicted,
        "unlabelled": unlabelled,
    }


def _label_columns(program: Program) -> list[str]:
    """Return the names of the columns that describe the label."""
    probe = program.probe
    # Where a row is a whole call, the key's last call may not have returned yet.
    may_be_open = not program.event_types[0].point and label_is_result(probe)
    is_shown = {
        points.SCORED: probe.scored != "1",
        points.LABEL: probe.label,
        points.LABEL_TIME: probe.label and program.label_key,
        points.PREVIOUS_LABEL: probe.label and program.keys and not may_be_open,
    }
    return [name for name in is_shown if is_shown[name]]


def _own_columns(
    frame: pd.DataFrame, program: Program, is_predicting: np.ndarray
) -> dict[str, Any]:
    """Return the predicting events' rows, without the columns that only other points have."""
    type, others = program.event_types[program.predicting], {points.TIME, points.LOST}
    for column in program.fields[: program.columns_end] if type.point else ():
        if column.name not in type.columns:
            others.add(column.name)
    others -= {column.identity for column in program.fields if column.name in type.columns}
    own = frame[[name for name in frame if name not in others]]
    own = (own if is_predicting.all() else own[is_predicting]).reset_index(drop=True)
    rows = {}
    for name, values in own.items():
        # These have had nulls only in the rows of other points.
        is_whole = values.dtype == "Int64" and not values.hasnans
        rows[str(name)] = values.astype(np.int64) if is_whole else values
    return rows


def _with_recorded_label(table: pd.DataFrame, probe: ProbeConfig, program: Program) -> pd.DataFrame:
    """Give the features of a trace of calls its recorded label, unless another has replaced it."""
    for name, text, unset in ((points.LABEL, probe.label, ""), (points.SCORED, probe.scored, "1")):
        if text == unset:
            table = table.drop(columns=name, errors="ignore")
        elif getattr(program.probe, name) == unset and text in table:
            # A trace of calls has these under their fields' names, if they are fields.
            table[name] = table[text]
    return table


def _forget_labels_across_losses(
    results: dict[str, Ints], program: Program, times: Ints, is_predicting: np.ndarray, lost: Ints
) -> int:
    """Remove the labels whose outcome may have been among the lost events, and return how many.

    ``lost`` has the number of events that were lost before each row.
    """
    if not len(lost) or lost.min() == lost.max():
        return 0
    if program.deadline_ns:
        # An early outcome must not save a row, or more late ones would go than early ones.
        last = times.searchsorted(times[is_predicting] + program.deadline_ns, "right")
    else:
        last = times.searchsorted(results[points.LABEL_TIME], "right") - 1
    lost = np.maximum.accumulate(lost)
    unsure = lost[np.clip(last, 0, len(lost) - 1)] > lost[is_predicting]
    unsure &= results[points.LABEL] != MISSING
    results[points.LABEL][unsure] = results[points.LABEL_TIME][unsure] = MISSING
    return int(unsure.sum())


def history_caveats(attrs: Mapping[Any, Any]) -> list[str]:
    """Return a sentence for each reason to distrust the history in the rows of features()."""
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
            f"A key's history was evicted {history['evicted']:,} times to make room for another's, "
            "as it will be in the kernel: to keep it, raise probe.table_size"
        )
    return caveats
