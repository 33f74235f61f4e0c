"""Prepares a task on a probe with history or a later label: its rows, its label and its kind."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lakeml.config.schema import ProbeConfig, TaskConfig
from lakeml.data import probe_task
from lakeml.data.default_features import default_features
from lakeml.data.features import features
from lakeml.errors import LakemlError
from lakeml.history import points
from lakeml.history.points import LABEL, LABEL_TIME, PREVIOUS_LABEL, SCORED, TIME
from lakeml.history.program import Program
from lakeml.history.terms import DECIMALS
from lakeml.kernel.abi import CLASSES
from lakeml.kernel.hook_definition import PROBE_KEYS, recorded_probe
from lakeml.ui.progress import note


def is_of_events(attrs: Mapping[Any, Any]) -> bool:
    """Return whether a probe with events or history defines the columns of such a trace."""
    probe = recorded_probe(attrs)
    return bool(probe and probe.has_events)


def compiled(probe: ProbeConfig) -> Program:
    """Compile a probe's history and label, as far as that is possible without a trace."""
    return Program(probe, points.event_types(probe), points.columns_of(probe))


def feature_rows(trace: pd.DataFrame, task: TaskConfig, probe: ProbeConfig | None) -> pd.DataFrame:
    """Return the rows that a task learns from: a trace of events needs its features computed."""
    recorded = recorded_probe(trace.attrs)
    keys = PROBE_KEYS.keys() - {"name", "settings", "watch_only"}
    is_same = all(getattr(probe, key, None) == getattr(recorded, key, None) for key in keys)
    if probe and is_same and not probe.has_events:
        # There is nothing to compute, so the trace may be a sample of the calls.
        return trace
    if "history" in trace.attrs:
        if probe and not is_same:
            raise LakemlError(
                f"holds features, and probe {probe.name} defines others: give the recorded trace"
            )
        return trace
    if not probe:
        has_columns = task.features and all(name in trace for name in (*task.features, task.label))
        # Such a label is no field, so the user has worked it out from the events.
        if not (recorded and recorded.has_events) or (
            has_columns and not points.definitions(recorded, task.label)
        ):
            return trace
        if recorded.label and LABEL in trace:
            raise LakemlError(f"the probe's label would replace the column {LABEL!r}: rename that")
    return features(trace, probe)


def _numbers(values: "pd.Series[Any]") -> NDArray[np.float64]:
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = values.cat.codes.where(values.notna())
    return values.to_numpy(np.float64, na_value=np.nan)


def _limit(task: TaskConfig, probe: ProbeConfig, seen: NDArray[np.float64]) -> str | None:
    """Return the threshold that the task gives or asks for, as a constant of an expression."""
    pattern = rf"\({re.escape(probe.label)}\) > (-?\d{{1,19}}(\.\d{{1,{DECIMALS}}})?)"
    if given := re.fullmatch(pattern, task.live_label or ""):
        return given[1]
    if task.live_label == probe.label or not len(seen):
        return None
    places = DECIMALS if (seen % 1).any() else 0
    limit = probe_task.threshold(np.round(seen * 10**places), task.percentile)
    return f"{limit / 10**places:.{places}f}"


def _split_at(
    limit: str, trace: pd.DataFrame, rows: pd.DataFrame, probe: ProbeConfig
) -> pd.DataFrame:
    """Return the rows with the label `(LABEL) > LIMIT`, exactly as a hook would compute it."""
    split = replace(probe, label=f"({probe.label}) > {limit}")
    if compiled(split).deadline_ns == compiled(probe).deadline_ns:
        numbers = {name: _numbers(rows[name]) for name in (LABEL, PREVIOUS_LABEL) if name in rows}
        return rows.assign(
            **{name: np.where(np.isnan(x), x, x > float(limit)) for name, x in numbers.items()}
        )
    # The comparison sets a deadline, which decides rows whose outcome never came.
    if "history" in trace.attrs:
        raise LakemlError(
            "a threshold on a time labels rows that these features leave open: give the recorded "
            f"trace, or compute the features with label={split.label!r}"
        )
    again = features(trace, split)
    again.attrs["config"] = rows.attrs["config"]
    return again


def _with_probe_label(
    task: TaskConfig, trace: pd.DataFrame, rows: pd.DataFrame, probe: ProbeConfig
) -> tuple[TaskConfig, pd.DataFrame]:
    """Decide whether the probe's label is learned as classes, as a number, or split in two."""
    probe_task.check_has_label(probe)
    if LABEL not in rows:
        raise LakemlError(f"has no column {LABEL!r}: keep it when you select columns")
    rows = rows.assign(**{LABEL: (values := _numbers(rows[LABEL]))})
    where = task.where or (SCORED if probe.scored != "1" and SCORED in rows else None)
    if where and where in rows:
        values = values[(rows[where] != 0).fillna(False).to_numpy(bool)]
    values = values[~np.isnan(values)]
    is_class = np.isin(values, np.arange(CLASSES)).all()
    has_limit = bool(task.live_label and task.live_label != probe.label)
    regression = task.regression
    if regression is None:
        regression = not (is_class or has_limit or task.percentile)
    task = replace(task, label=LABEL, where=where, regression=regression)
    asks_for_split = task.percentile and values.max(initial=0) > 1
    if regression or (is_class and not (has_limit or asks_for_split)):
        return task, rows
    seen = values[: int(len(values) * (1 - task.test_share - task.validation_share))]
    if not (limit := _limit(task, probe, seen)):
        return task, rows
    note(f"Class 1 is ({probe.label}) > {limit}")
    task = replace(task, live_label=f"({probe.label}) > {limit}")
    return task, _split_at(limit, trace, rows, probe)


def completed(
    task: TaskConfig, trace: pd.DataFrame, rows: pd.DataFrame
) -> tuple[TaskConfig, pd.DataFrame]:
    """Fill in what a task leaves to the probe. ``rows`` are the features of ``trace``."""
    probe = recorded_probe(rows.attrs)
    assert probe
    if not task.label or (task.label == LABEL and (probe.label or LABEL not in rows)):
        task, rows = _with_probe_label(task, trace, rows, probe)
    if not task.features:
        known = default_features(probe, rows, task.label)
        task = replace(task, features=probe_task.mostly_present(known, rows, probe, task))
    return task, rows


def decision_times(rows: pd.DataFrame, task: TaskConfig) -> NDArray[np.int64] | None:
    """Return when each row's later label counts as decided, or -1 if it does not count.

    With a deadline, that is never before it. Otherwise the rows with an early outcome would be
    the only ones to stay at the end of a split. A label that is known at once gives None.
    """
    history, probe = rows.attrs.get("history"), recorded_probe(rows.attrs)
    if not history or LABEL_TIME not in rows or TIME not in rows:
        return None
    if task.label in history["fields"] or (probe and points.definitions(probe, task.label)):
        return None
    known = rows[LABEL_TIME].to_numpy(np.int64, na_value=-1)
    due = rows[TIME].to_numpy(np.int64) + history["deadline_ns"]
    return np.where((known < 0) | (due > history["end_ns"]), -1, np.maximum(known, due))
