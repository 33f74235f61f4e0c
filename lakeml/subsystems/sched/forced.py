"""The labels of the forced-migration thesis, its way to split rows, and its attribute ranking."""

from dataclasses import replace

import numpy as np
import pandas as pd

from lakeml.config import loading
from lakeml.config.schema import TaskConfig
from lakeml.data.datasets import MIN_ROWS, Dataset, split_rows
from lakeml.data.task_columns import reads_columns
from lakeml.data.trace import read_trace
from lakeml.errors import LakemlError
from lakeml.system.files import bundled_trace

TASKS = ("decision", "forced_now", "forced_later")
# The attributes of the thesis's table 5.3, and dst_cpu, which its table 5.7 adds.
ATTRIBUTES = [
    *("pid", "ts_ns", "task_load_avg", "task_util_avg", "task_vruntime_ns", "task_nr_migrations"),
    *("start_runtime_ns", "dst_rq_load", "dst_rq_load_avg", "dst_rq_nr_running", "dst_rq_util_avg"),
    *("src_rq_load", "src_rq_load_avg", "src_rq_nr_running", "src_rq_util_avg", "imbalance"),
    *("sd_cache_nice_tries", "cpu_idle", "cpu_newly_idle", "sd_nr_balance_failed", "delta_ns"),
    "dst_cpu",
]
# Calls that agree in these columns try the same move of one task, between two of its migrations.
_HISTORY = ["pid", "src_cpu", "dst_cpu", "task_nr_migrations"]


def require_columns(trace: pd.DataFrame, names: set[str]) -> None:
    for name in sorted(names - set(trace.columns)):
        raise LakemlError(f"has no column {name!r}: record it with probe=sched")


def labelled(trace: pd.DataFrame) -> pd.DataFrame:
    """Sort calls by time, and label those that force a move, or that lead up to a forced one."""
    require_columns(trace, {*_HISTORY, "outcome", "ts_ns"})
    calls = trace.dropna(subset=[*_HISTORY, "outcome"]).sort_values("ts_ns", kind="stable")
    calls = calls.reset_index(drop=True)
    calls = calls.assign(forced_now=(calls.outcome == "forced").astype(np.int64))
    calls = calls.assign(refused_hot=calls.outcome == "refused_hot")
    return calls.assign(forced_later=calls[::-1].groupby(_HISTORY).forced_now.cummax())


def hot_refusals(calls: pd.DataFrame) -> pd.DataFrame:
    """Return the calls that refuse a cache-hot task: a model can change only those into moves."""
    return calls[calls.refused_hot]


@reads_columns(*_HISTORY, "outcome", "ts_ns")
def derive(trace: pd.DataFrame, task: TaskConfig) -> pd.DataFrame:
    """Add `forced_now`, `forced_later` and `refused_hot`. Raise if too many calls are missing."""
    if task.label == "forced_later" and trace.attrs.get("sample_rate", 1) < 1:
        raise LakemlError("is a sample, and forced_later needs every call: use probe.sample_rate=1")
    if task.label == "forced_later" and trace.attrs.get("lost", 0) > len(trace) / 100:
        raise LakemlError("lost over 1% of its calls, and forced_later needs every call")
    return labelled(trace)


def shuffled(calls: pd.DataFrame, task: TaskConfig, seed: int) -> Dataset | None:
    """Split at random as the thesis does, with its features and equally many rows of each class."""
    count = min((calls[task.label] == label).sum() for label in (0, 1))
    if 2 * count < MIN_ROWS:
        return None
    rows = (
        calls.groupby(task.label).sample(count, random_state=seed).sample(frac=1, random_state=seed)
    )
    inputs = list(task.options.get("thesis_features", task.features))
    return split_rows(
        rows.assign(_row=range(len(rows))), replace(task, features=inputs, time="_row")
    )


def ranking(runs: dict[str, pd.DataFrame], label: str) -> pd.DataFrame:
    """Return each attribute's ANOVA F score against the label by workload, best mean rank first."""
    # Imported late, because every command that reads a trace loads this file through the plugin.
    from sklearn.feature_selection import f_classif

    scores = {}
    for name, calls in runs.items():
        x = calls[ATTRIBUTES].dropna().astype(float)
        x, y = (x - x.mean()).loc[:, x.nunique() > 1], calls[label][x.index]
        if y.nunique() > 1:
            scores[name] = pd.Series(f_classif(x, y)[0], x.columns)
    table = pd.DataFrame(scores, ATTRIBUTES).fillna(0)
    return table.loc[table.rank(ascending=False).mean(axis=1).sort_values(kind="stable").index]


def sample(task: str, count: int, rng: np.random.Generator) -> pd.DataFrame:
    """Draw random calls from the bundled trace, as rows for `lakeml bench`."""
    known = loading.load("task", task, TaskConfig)
    calls = labelled(read_trace(bundled_trace("sched-6.12")))
    rows = calls.iloc[rng.integers(len(calls), size=count)].reset_index(drop=True)
    rows.attrs = {}
    return rows[known.features].assign(label=rows[known.label])
