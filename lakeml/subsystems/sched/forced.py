"""The labels of the forced-migration thesis, its protocol, and its tables."""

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
# Its table 5.3, and dst_cpu, which its table 5.7 adds.
ATTRIBUTES = [
    *("pid", "ts_ns", "task_load_avg", "task_util_avg", "task_vruntime_ns", "task_nr_migrations"),
    *("start_runtime_ns", "dst_rq_load", "dst_rq_load_avg", "dst_rq_nr_running", "dst_rq_util_avg"),
    *("src_rq_load", "src_rq_load_avg", "src_rq_nr_running", "src_rq_util_avg", "imbalance"),
    *("sd_cache_nice_tries", "cpu_idle", "cpu_newly_idle", "sd_nr_balance_failed", "delta_ns"),
    "dst_cpu",
]
# The calls about one task and one move, between two of the task's migrations.
_HISTORY = ["pid", "src_cpu", "dst_cpu", "task_nr_migrations"]


def labelled(trace: pd.DataFrame) -> pd.DataFrame:
    """In order of time. `forced_later` is 1 for a forced call and for those that led up to it."""
    for name in sorted({*_HISTORY, "outcome", "ts_ns"} - set(trace.columns)):
        raise LakemlError(f"has no column {name!r}: record it with probe=sched")
    calls = trace.dropna(subset=[*_HISTORY, "outcome"]).sort_values("ts_ns", kind="stable")
    calls = calls.reset_index(drop=True)
    calls = calls.assign(forced_now=(calls.outcome == "forced").astype(np.int64))
    return calls.assign(forced_later=calls[::-1].groupby(_HISTORY).forced_now.cummax())


@reads_columns(*_HISTORY, "outcome", "ts_ns")
def derive(trace: pd.DataFrame, task: TaskConfig) -> pd.DataFrame:
    if task.label == "forced_later" and trace.attrs.get("sample_rate", 1) < 1:
        raise LakemlError("is a sample, and forced_later needs every call: use probe.sample_rate=1")
    if task.label == "forced_later" and trace.attrs.get("lost", 0) > len(trace) / 100:
        raise LakemlError("lost over 1% of its calls, and forced_later needs every call")
    return labelled(trace)


def shuffled(calls: pd.DataFrame, task: TaskConfig, seed: int) -> Dataset | None:
    """The thesis's protocol: its inputs, as many rows of each class, and a random split."""
    count = min((calls[task.label] == each).sum() for each in (0, 1))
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
    """Each attribute's ANOVA F score against the label, by workload. Best mean rank first."""
    # Not above, because every import of a trace loads this file through the catalog.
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
    """For `lakeml bench`: calls of the bundled trace."""
    known = loading.load("task", task, TaskConfig)
    calls = labelled(read_trace(bundled_trace("sched-6.12")))
    rows = calls.iloc[rng.integers(len(calls), size=count)].reset_index(drop=True)
    rows.attrs = {}
    return rows[known.features].assign(label=rows[known.label])
