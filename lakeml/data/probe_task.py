"""Derives a task's defaults, and its hook's definition, from the probe that recorded its trace."""

import fnmatch
import glob
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from lakeml.config.schema import ProbeConfig, TaskConfig
from lakeml.errors import LakemlError
from lakeml.history import points
from lakeml.kernel.abi import CLASSES
from lakeml.kernel.hook_definition import HookDefinition, recorded_probe
from lakeml.ui.progress import note


def check_has_label(probe: ProbeConfig) -> None:
    """Raise if a probe does not say what to learn."""
    if not probe.label:
        raise LakemlError(
            f"probe {probe.name} has no label to learn: add `label: EXPRESSION` to its file and "
            "train with probe=FILE.yaml, or use lakeml.features(trace, label=EXPRESSION)"
        )


def mostly_present(
    fields: list[str], rows: pd.DataFrame, probe: ProbeConfig, task: TaskConfig
) -> list[str]:
    """Return the fields that may be missing, or that half of the rows have. Raise if none does."""
    needed = [name for name in fields if name not in task.may_be_missing]
    if gaps := [name for name in needed if rows[name].isna().mean() > 0.5]:
        note(f"Leaving out {', '.join(gaps)}: missing in most rows")
    if len(gaps) == len(fields):
        raise LakemlError(f"probe {probe.name} has no field to learn from: add some")
    return [name for name in fields if name not in gaps]


def _recorded(probe: ProbeConfig) -> list[str]:
    sections = [probe.fields | probe.returned]
    sections += [point.fields | point.returned for point in probe.points.values()]
    return [name for texts in sections for name in texts if not name.startswith("_")]


def _label_and_filter(probe: ProbeConfig) -> tuple[str, str]:
    """Return the columns that hold the probe's `label` and its `scored`."""
    recorded = _recorded(probe)
    label = probe.label if probe.label in recorded else "label"
    return label, probe.scored if probe.scored in recorded else "scored"


def _default_features(probe: ProbeConfig) -> list[str]:
    """Return the fields that are known at the call, without clocks, categories and the label."""
    clocks = [name for name, text in probe.fields.items() if points.is_clock(text)]
    others = {*clocks, *probe.categories, _label_and_filter(probe)[0]}
    return [name for name in _recorded(probe) if name in probe.fields and name not in others]


def columns(task: TaskConfig, attrs: Mapping[str, Any]) -> tuple[list[str], list[str]]:
    """Return the features, and the other columns, that ``completed`` reads from such a trace."""
    if not (probe := recorded_probe(attrs)):
        return [], []
    return task.features or _default_features(probe), [*_label_and_filter(probe)]


def threshold(values: np.ndarray, percentile: float | None) -> int:
    """Return the value nearest to a percentile or the median, among those with rows above them."""
    levels, counts = np.unique(values, return_counts=True)
    shares = np.cumsum(counts)[: max(len(levels) - 1, 1)] / len(values)
    return int(levels[np.abs(shares - (percentile or 50) / 100).argmin()])


def completed(task: TaskConfig, trace: pd.DataFrame) -> tuple[TaskConfig, pd.DataFrame]:
    """Give a task without a label the label of a probe of calls and, by default, its fields.

    To classify, a number is split at the percentile, unless live_label is `(LABEL) > LIMIT`.
    """
    probe = recorded_probe(trace.attrs)
    if not probe:
        raise LakemlError(
            f"no probe on a function recorded it, so task {task.name} needs a label: "
            "name its column with task.label"
        )
    check_has_label(probe)
    label, scored = _label_and_filter(probe)
    has_filter = scored in trace and probe.scored != "1"
    rows = trace[(trace[scored] != 0).fillna(False)] if has_filter else trace
    values = rows[label]
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = values.cat.codes.where(values.notna())
    if not task.regression:
        values = (values * 10 ** probe.decimals.get(label, 0)).round()

    live_label = probe.label
    every = values.dropna().to_numpy(np.int64)
    seen = every[: int(len(every) * (1 - task.test_share - task.validation_share))]
    given = re.fullmatch(rf"\({re.escape(live_label)}\) > (-?\d{{1,19}})", task.live_label or "")
    is_number = len(seen) and (given or not 0 <= every.min() <= every.max() < CLASSES)
    if is_number and not task.regression:
        limit = int(given[1]) if given else threshold(seen, task.percentile)
        live_label = f"({probe.label}) > {limit}"
        values = (values > limit).astype(float).where(values.notna())
        note(f"Class 1 is {live_label}: {np.mean(seen > limit):.0%} of the training rows")

    features = task.features or mostly_present(_default_features(probe), rows, probe, task)
    done = replace(task, features=features, label=label, time="_row")
    done = replace(done, live_where=probe.scored, live_label=live_label)
    return done, rows.assign(**{label: values}).assign(_row=np.arange(len(rows)))


def hook_of(task: TaskConfig, trace: pd.DataFrame) -> HookDefinition:
    """Return what a hook needs to feed and to score a model of this task."""
    if not (probe := recorded_probe(trace.attrs)):
        return HookDefinition()
    recorded = [*_recorded(probe), *trace.attrs.get("history", {}).get("fields", ())]
    label = task.live_label or (task.label if task.label in recorded else None)
    scored = task.live_where or (task.where if task.where in recorded else None)
    if not (task.where or task.live_where):
        scored = "1"
    return HookDefinition(
        probe,
        None if label == probe.label else label,
        None if scored == probe.scored else scored,
        task.foresees,
        _settings_of(task, trace, probe),
    )


def _settings_of(task: TaskConfig, trace: pd.DataFrame, probe: ProbeConfig) -> dict[str, str]:
    """Return the kernel settings of a recording that a model of this task depends on."""
    settings = trace.attrs.get("settings", {}) | trace.attrs["config"].get("kernel_settings", {})
    # A hook applies its probe's own settings by itself.
    ignored = [*map(glob.escape, probe.settings), *task.independent_of]
    return {
        path: value
        for path, value in settings.items()
        if not any(fnmatch.fnmatch(path, pattern) for pattern in ignored)
    }
