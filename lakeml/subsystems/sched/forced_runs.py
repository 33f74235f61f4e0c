"""The runs that the forced-migration experiment learns from, and those that it scores on."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from lakeml.config import loading
from lakeml.config.schema import Config, TaskConfig, WorkloadConfig
from lakeml.data.datasets import Dataset, Split, about, read_source, split_rows
from lakeml.data.trace import TraceInfo
from lakeml.errors import LakemlError
from lakeml.lab.run import Run
from lakeml.subsystems.sched import forced
from lakeml.target.kernel import Kernel
from lakeml.ui.progress import note


@dataclass
class ForcedConfig:
    workloads: list[str] = field(default_factory=list)
    seconds: float | None = None
    ab: bool = True


@dataclass(frozen=True)
class Pair:
    """One workload's labelled calls."""

    name: str
    training: pd.DataFrame
    test: pd.DataFrame
    is_separate: bool = True

    @property
    def source(self) -> str:
        return TraceInfo.of(self.test).results_source


def workloads(settings: Config, options: ForcedConfig) -> list[WorkloadConfig]:
    if settings.workload:
        return [replace(settings.workload, seconds=options.seconds or settings.workload.seconds)]
    if not options.workloads:
        raise LakemlError("forced.workloads is empty: name some, or add workload=NAME")
    named = [loading.load("workload", name, WorkloadConfig) for name in options.workloads]
    return [replace(each, seconds=options.seconds or each.seconds) for each in named]


def _calls(path: Path, task: TaskConfig) -> pd.DataFrame:
    trace = read_source(path)
    with about(path):
        needed = {*forced.ATTRIBUTES, *task.features, *task.options.get("thesis_features", [])}
        for name in sorted(needed - set(trace.columns)):
            raise LakemlError(f"has no column {name!r}: record it with probe=sched")
        return forced.derive(trace, task).dropna(subset=sorted(needed))


def read_pair(first: Path, second: Path | None, task: TaskConfig) -> Pair:
    training = _calls(first, task)
    name = training.attrs["workload"] or first.stem
    if second:
        if first.read_bytes() == second.read_bytes():
            raise LakemlError(f"{second}: is the training run itself: record another")
        return Pair(name, training, _calls(second, task))
    note("With no test_trace=, the end of the trace stands in for a separate run")
    cut = int(len(training) * (1 - task.test_share))
    # Labelled afresh, so that no training label tells of a call in the test rows.
    return Pair(name, forced.labelled(training[:cut]), training[cut:], is_separate=False)


def read_folder(folder: Path, task: TaskConfig) -> list[Pair]:
    """The recordings in an earlier run's folder."""
    firsts = sorted(folder.glob("traces/*-training.parquet"))
    if not firsts:
        raise LakemlError(f"{folder}: is a folder without the traces of a run: name a trace")
    seconds = (
        path.with_name(f"{path.stem.removesuffix('training')}test.parquet") for path in firsts
    )
    return [read_pair(*paths, task) for paths in zip(firsts, seconds, strict=True)]


def record_pairs(kernel: Kernel, run: Run, chosen: list[WorkloadConfig]) -> list[Pair]:
    """Every training run comes before any test run."""
    paths, settings, folder = {}, run.config, run.folder
    for part in ("training", "test"):
        for workload in chosen:
            paths[workload.name, part] = folder / "traces" / f"{workload.name}-{part}.parquet"
            run.record(kernel, paths[workload.name, part], replace(settings, workload=workload))
    task = loading.need(settings.task, "task")
    return [read_pair(paths[w.name, "training"], paths[w.name, "test"], task) for w in chosen]


def honest(pairs: list[Pair], task: TaskConfig) -> Dataset:
    """All the training runs, with the end of each as validation, and all the test runs."""
    calls = pd.concat(
        each.training.assign(_part=np.linspace(0, 1, len(each.training))) for each in pairs
    ).sort_values("_part", kind="stable")
    calls.attrs = pairs[0].training.attrs | {"workload": ", ".join(each.name for each in pairs)}
    with about("the training runs"):
        shares = {
            "validation_share": task.validation_share / 2,
            "test_share": task.validation_share / 2,
        }
        data = split_rows(calls, replace(task, time="_part", **shares))  # type: ignore[arg-type]
    held = (data.validation, data.test)
    validation = Split(
        pd.concat(each.x for each in held), np.concatenate([each.y for each in held])
    )
    test = pd.concat(each.test for each in pairs)
    return replace(
        data,
        validation=validation,
        test=Split(test[task.features], test[task.label].to_numpy(np.int64)),
    )
