"""The recordings of the forced-migration experiment: a training and a test run per workload."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from lakeml import lab
from lakeml.config.schema import TaskConfig, WorkloadConfig
from lakeml.data.datasets import (
    Dataset,
    Split,
    errors_prefixed_with,
    read_parquet_trace,
    split_rows,
)
from lakeml.errors import LakemlError
from lakeml.subsystems.sched import forced
from lakeml.system.files import bundled_trace

__all__ = ["Pair", "pooled_dataset", "read_pairs", "record_pairs"]


@dataclass(frozen=True)
class Pair:
    """One workload's labelled calls, from two separate runs or from the two ends of one."""

    name: str
    training: pd.DataFrame
    test: pd.DataFrame
    is_separate: bool = True


def _read_calls(path: Path, task: TaskConfig) -> pd.DataFrame:
    trace = read_parquet_trace(path)
    needed = {*forced.ATTRIBUTES, *task.features, *task.options.get("thesis_features", [])}
    with errors_prefixed_with(path):
        forced.require_columns(trace, needed)
        return forced.derive(trace, task).dropna(subset=sorted(needed))


def read_pair(first: Path, second: Path | None, task: TaskConfig) -> Pair:
    """Read a training and a test recording. Without ``second``, test on the end of ``first``."""
    training = _read_calls(first, task)
    name = training.attrs["workload"] or first.stem
    if second:
        if first.read_bytes() == second.read_bytes():
            raise LakemlError(f"{second}: is the training run itself: record another")
        return Pair(name, training, _read_calls(second, task))
    lab.note("With no test_trace=, the end of the trace stands in for a separate run")
    cut = int(len(training) * (1 - task.test_share))
    # The training rows are labelled again, so that no label depends on a call in the test rows.
    return Pair(name, forced.labelled(training[:cut]), training[cut:], is_separate=False)


def read_pairs(run: lab.Run) -> list[Pair]:
    """Read ``trace=`` and ``test_trace=``, or with ``target=none`` the bundled traces.

    ``trace=`` may be an earlier run's folder. Return an empty list if the run has to record.
    """
    trace, test_trace, task = run.config.trace, run.config.test_trace, run.task
    if task.label not in ("migration", "forced_now", "forced_later") or task.where:
        raise LakemlError(f"task {task.name} is not the thesis's: choose {', '.join(forced.TASKS)}")
    if not trace:
        run.refuse("test_trace", because="it goes with trace=")
        bundled = bundled_trace("sched-6.12"), bundled_trace("sched-6.1")
        return [] if run.has_kernel else [read_pair(*bundled, task)]
    if not Path(trace).is_dir():
        return [read_pair(Path(trace), Path(test_trace) if test_trace else None, task)]
    run.refuse("test_trace", because="the folder of trace= has its own test runs")
    if not (paths := sorted(Path(trace).glob("traces/*-training.parquet"))):
        raise LakemlError(f"{trace}: is a folder without the traces of a run: name a trace")
    tests = (path.with_stem(f"{path.stem.removesuffix('training')}test") for path in paths)
    return [read_pair(*both, task) for both in zip(paths, tests, strict=True)]


def record_pairs(run: lab.Run, kernel: lab.Kernel, workloads: list[WorkloadConfig]) -> list[Pair]:
    """Record each workload for training, and after that each one again for the test."""
    paths: dict[str, list[Path]] = {workload.name: [] for workload in workloads}
    for part in ("training", "test"):
        for workload in workloads:
            paths[workload.name].append(
                path := run.folder / f"traces/{workload.name}-{part}.parquet"
            )
            run.record(kernel, path, replace(run.config, workload=workload))
    return [read_pair(both[0], both[-1], run.task) for both in paths.values()]


def pooled_dataset(pairs: list[Pair], task: TaskConfig) -> Dataset:
    """Pool the training runs of all workloads, with the end of each run as validation rows."""
    calls = pd.concat(
        pair.training.assign(_part=np.linspace(0, 1, len(pair.training))) for pair in pairs
    ).sort_values("_part", kind="stable")
    calls.attrs = pairs[0].training.attrs | {"workload": ", ".join(pair.name for pair in pairs)}
    # The test rows come from the other runs, so both held-out parts of these are for validation.
    half = task.validation_share / 2
    with errors_prefixed_with("the training runs"):
        data = split_rows(
            calls, replace(task, time="_part", validation_share=half, test_share=half)
        )
    first, second, test = data.validation, data.test, pd.concat(pair.test for pair in pairs)
    return replace(
        data,
        validation=Split(pd.concat([first.x, second.x]), np.concatenate([first.y, second.y])),
        test=Split(test[task.features], test[task.label].to_numpy(np.int64)),
    )
