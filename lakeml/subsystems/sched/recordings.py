"""The recordings of the forced-migration experiment: a training and a test run per workload."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from lakeml import lab
from lakeml.config.schema import TaskConfig, TuningConfig, WorkloadConfig
from lakeml.data.datasets import (
    MIN_ROWS,
    Dataset,
    Split,
    errors_prefixed_with,
    read_parquet_trace,
    split_rows,
)
from lakeml.data.features import features
from lakeml.errors import LakemlError
from lakeml.subsystems.sched import forced
from lakeml.subsystems.sched.params import ForcedConfig
from lakeml.system.files import bundled_trace

__all__ = ["Pair", "pooled_dataset", "read_pairs", "record_pairs", "sets_of_calls"]

# The workload name of the results that cover all workloads.
ALL = "all"
# What a workload's name ends with for its hot refusals alone, and for a run without any tuning.
HOT, STOCK = "-hot", "-stock"
# With fewer rows of a class than this, a score would be noise.
MIN_CLASS = 10


@dataclass(frozen=True)
class Pair:
    """One workload's labelled calls, from two separate runs or from the two ends of one."""

    name: str
    training: pd.DataFrame
    test: pd.DataFrame
    is_separate: bool = True
    # What the name ends with, if these are not all of the calls under the run's tuning.
    suffix: str = ""

    def with_suffix(self, suffix: str) -> "Pair":
        return replace(self, name=self.name + suffix, suffix=self.suffix + suffix)

    def hot_refusals(self) -> "Pair":
        """Return the calls that refuse a cache-hot task, with the labels that all calls gave."""
        training, test = map(forced.hot_refusals, (self.training, self.test))
        return replace(self, training=training, test=test).with_suffix(HOT)


def _read_calls(path: Path, task: TaskConfig, history: Mapping[str, str] | None) -> pd.DataFrame:
    trace = read_parquet_trace(path)
    needed = {*forced.ATTRIBUTES, *task.features, *task.options.get("thesis_features", [])}
    with errors_prefixed_with(path):
        forced.require_columns(trace, {*needed, "migration_cost_ns"})
        calls = forced.derive(trace, task)
        if history:
            # What follows from the results stays out of the history's reach.
            labels = {
                name: calls.pop(name) for name in ("forced_now", "forced_later", "refused_hot")
            }
            calls = features(calls, history=dict(history)).assign(**labels)
        return calls.dropna(subset=sorted(needed))


def read_pair(
    first: Path, second: Path | None, task: TaskConfig, history: Mapping[str, str] | None = None
) -> Pair:
    """Read a training and a test recording. Without ``second``, test on the end of ``first``."""
    training = _read_calls(first, task, history)
    name = training.attrs["workload"] or first.stem
    if second:
        if first.read_bytes() == second.read_bytes():
            raise LakemlError(f"{second}: is the training run itself: record another")
        return Pair(name, training, _read_calls(second, task, history))
    cut = int(len(training) * (1 - task.test_share))
    # The training rows are labelled again, so that no label depends on a call in the test rows.
    return Pair(name, forced.labelled(training[:cut]), training[cut:], is_separate=False)


def _read(run: lab.Run, first: Path, second: Path | None, stock: bool) -> Pair:
    history = run.params("forced", ForcedConfig).history if run.task.foresees else None
    return read_pair(first, second, run.task, history).with_suffix(STOCK * stock)


def _folder(run_folder: Path, stock: bool) -> Path:
    return run_folder / ("traces/stock" if stock else "traces")


def read_pairs(run: lab.Run, stock: bool = False) -> list[Pair]:
    """Read ``trace=`` and ``test_trace=``, or with ``target=none`` the bundled traces.

    ``trace=`` may be an earlier run's folder. Return an empty list if the run has to record.
    With ``stock``, read the recordings without any tuning, which a single trace does not have.
    """
    trace, test_trace, task = run.config.trace, run.config.test_trace, run.task
    if task.label not in ("migration", "forced_now", "forced_later") or task.where:
        raise LakemlError(f"task {task.name} is not the thesis's: choose {', '.join(forced.TASKS)}")
    if not trace:
        run.refuse("test_trace", because="it goes with trace=")
        if run.has_kernel:
            return []
        if stock:
            return [_read(run, bundled_trace("sched-stock"), None, stock)]
        return [_read(run, bundled_trace("sched-6.12"), bundled_trace("sched-6.1"), stock)]
    if not Path(trace).is_dir():
        if stock:
            return []
        if not test_trace:
            lab.note("With no test_trace=, the end of the trace stands in for a separate run")
        return [_read(run, Path(trace), Path(test_trace) if test_trace else None, stock)]
    run.refuse("test_trace", because="the folder of trace= has its own test runs")
    paths = sorted(_folder(Path(trace), stock).glob("*-training.parquet"))
    if not paths and not stock:
        raise LakemlError(f"{trace}: is a folder without the traces of a run: name a trace")
    tests = (path.with_stem(f"{path.stem.removesuffix('training')}test") for path in paths)
    return [_read(run, *both, stock) for both in zip(paths, tests, strict=True)]


def record_pairs(
    run: lab.Run, kernel: lab.Kernel, workloads: list[WorkloadConfig], stock: bool = False
) -> list[Pair]:
    """Record each workload for training, and after that each one again for the test.

    With ``stock``, leave the scheduler's settings as they are, whatever the run's tuning.
    """
    config = replace(run.config, tuning=TuningConfig("none")) if stock else run.config
    paths: dict[str, list[Path]] = {workload.name: [] for workload in workloads}
    for part in ("training", "test"):
        for workload in workloads:
            path = _folder(run.folder, stock) / f"{workload.name}-{part}.parquet"
            paths[workload.name].append(path)
            run.record(kernel, path, replace(config, workload=workload))
    return [_read(run, both[0], both[-1], stock) for both in paths.values()]


def _can_train(pairs: list[Pair], task: TaskConfig) -> bool:
    """Return whether there are enough training calls of each class, and say so if not."""
    parts = [pair.training[task.label].to_numpy(np.int64) for pair in pairs]
    labels = np.concatenate(
        [part[: int(len(part) * (1 - task.validation_share))] for part in parts]
    )
    if len(labels) >= MIN_ROWS and np.bincount(labels, minlength=2).min() >= MIN_CLASS:
        return True
    lab.note(
        f"Leaving out {', '.join(pair.name for pair in pairs)}: {len(labels):,} training calls, "
        f"of which {labels.sum():,} lead to a forced move, are too few. Record for longer"
    )
    return False


def sets_of_calls(pairs: list[Pair], stock: list[Pair], task: TaskConfig) -> list[list[Pair]]:
    """Return the sets of calls that the policies are each fitted to anew, the main one first.

    For a task that foresees forced moves, those are the hot refusals and then all calls, under the
    run's tuning and then under none. One with too few calls is left out.
    """
    if not task.foresees:
        return [pairs]
    hot, stock_hot = ([pair.hot_refusals() for pair in runs] for runs in (pairs, stock))
    sets = [hot, pairs, stock_hot, stock]
    return [calls for calls in sets if calls is pairs or (calls and _can_train(calls, task))]


def pooled_test_calls(pairs: list[Pair]) -> dict[str, pd.DataFrame]:
    """Return each workload's test calls, and last, if there are several, all of them together."""
    calls = {pair.name: pair.test for pair in pairs}
    if len(calls) > 1:
        calls[ALL + pairs[0].suffix] = pd.concat(calls.values(), ignore_index=True)
    return calls


def pooled_dataset(pairs: list[Pair], task: TaskConfig, with_history: bool = True) -> Dataset:
    """Pool the training runs of all workloads, with the end of each run as validation rows.

    The features are the task's and, ``with_history``, any history features that the calls have.
    """
    calls = pd.concat(
        pair.training.assign(_part=np.linspace(0, 1, len(pair.training))) for pair in pairs
    ).sort_values("_part", kind="stable")
    calls.attrs = pairs[0].training.attrs | {"workload": ", ".join(pair.name for pair in pairs)}
    if "history" in calls.attrs and with_history:
        task = replace(task, features=[*task.features, *calls.attrs["history"]["fields"]])
    elif calls.attrs.pop("history", None):
        # A model carries its probe, whose history would cost time in the hook even if unused.
        config = calls.attrs["config"]
        calls.attrs["config"] = config | {"probe": config.get("probe", {}) | {"history": {}}}
    # The test rows come from the other runs, so both held-out parts of these are for validation.
    half = task.validation_share / 2
    with errors_prefixed_with("the training runs"):
        data = split_rows(
            calls, replace(task, time="_part", validation_share=half, test_share=half)
        )
    is_hot = pairs[0].suffix.endswith(HOT)
    first, second, test = data.validation, data.test, pd.concat(pair.test for pair in pairs)
    return replace(
        data,
        # With these keys, `lakeml evaluate` scores a model on the kind of calls that it is for.
        task_keys=asdict(replace(task, where="refused_hot" if is_hot else task.where)),
        validation=Split(pd.concat([first.x, second.x]), np.concatenate([first.y, second.y])),
        test=Split(test[task.features], test[task.label].to_numpy(np.int64)),
    )
