"""Fits the closed loop's routing policies to the trace of a run without rerouting."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from lakeml import lab
from lakeml.data.datasets import Dataset, Split
from lakeml.data.trace import TraceInfo
from lakeml.errors import LakemlError
from lakeml.models.model import Model
from lakeml.subsystems.blockio import predictors, schema, tracker
from lakeml.subsystems.blockio.drives import Policy
from lakeml.subsystems.blockio.labels import label_reads
from lakeml.subsystems.blockio.params import (
    CLASSIFIER,
    LINNOS,
    MIN_ROWS,
    MODELS,
    REPLICAS,
    LabelConfig,
    LoopConfig,
)
from lakeml.subsystems.blockio.scenarios import Scenario

__all__ = ["Trainer", "choose_policies"]

_HEDGE_PERCENTILE = 95
_TRAIN_SHARE = 0.85
_MAX_EPOCHS = 30


def choose_policies(run: lab.Run, params: LoopConfig, supported: Collection[str]) -> list[str]:
    """Return the baseline, and those of ``loop.policies`` that the drives support."""
    names = dict.fromkeys(["baseline", *params.policies])
    if unsupported := [name for name in names if name not in supported]:
        lab.note(f"This target cannot run {', '.join(unsupported)}")
    return [name for name in names if name in supported]


def _labelled_reads(trace: pd.DataFrame, max_rows: int) -> pd.DataFrame | None:
    """Return a drive's features, ``latency_ns``, ``slow`` and ``is_training``; None if too few."""
    reads, chosen = np.flatnonzero(trace.is_read), np.zeros(len(trace), bool)
    chosen[reads[np.linspace(0, len(reads), min(len(reads), max_rows), False, dtype=int)]] = True
    rows = tracker.features(trace, mask=chosen).join(trace.latency_ns.clip(lower=1))
    if len(rows) < MIN_ROWS:
        return None
    split = int(len(rows) * _TRAIN_SHARE)
    slow, _ = label_reads(rows, rows.iloc[:split], LabelConfig())
    # Slow reads come in bursts. The validation rows reach back until they hold both classes.
    split = min(split, np.flatnonzero(slow != slow[-1]).max(initial=0))
    if len(set(slow[:split])) < 2:
        return None
    return rows.assign(slow=slow.astype(np.int64), is_training=np.arange(len(rows)) < split)


class Trainer:
    """Tunes the named policies on a trace, and then fits them for each seed.

    Every model gets the same rows, the same number of epochs, and four candidates.
    """

    def __init__(
        self, run: lab.Run, scenario: Scenario, trace: pd.DataFrame, names: Sequence[str]
    ) -> None:
        self._run, self._params = run, run.params("loop", LoopConfig)
        self._workload, self._trace, self._names = scenario.name, trace, names
        # By policy: for each drive, or once for all, the function that fits its model for a seed.
        self._fits = {name: self._tune(name) for name in names if name in MODELS}

    def fit_policies(self, scenario: Scenario, seed: int) -> dict[str, Policy]:
        """Fit every policy for a seed, and save the models as ``WORKLOAD/POLICY-driveN``."""
        policies = {}
        for name in self._names:
            models = [fit(seed) if fit else None for fit in self._fits.get(name, ())]
            models *= REPLICAS if name == "lakeml" else 1
            for drive, model in enumerate(models):
                if model:
                    self._run.save_model(model, seed, f"{scenario.name}/{name}-drive{drive}")
            policies[name] = Policy(name, models, self._hedge_delays() if name == "hedge" else ())
        return policies

    def _hedge_delays(self) -> list[int]:
        reads = self._trace[self._trace.is_read]
        if reads.empty:
            raise LakemlError(f"{self._workload}: has no reads to learn from: raise loop.seconds")
        by_drive = (reads[reads.device == str(drive)] for drive in range(REPLICAS))
        samples = ((own if len(own) else reads).latency_ns for own in by_drive)
        return [int(np.percentile(sample, _HEDGE_PERCENTILE)) for sample in samples]

    @cached_property
    def _reads_by_drive(self) -> list[pd.DataFrame | None]:
        traces = (self._trace[self._trace.device == str(drive)] for drive in range(REPLICAS))
        drives = [_labelled_reads(trace, self._params.rows) for trace in traces]
        unfit = [drive for drive, rows in enumerate(drives) if rows is None]
        if len(unfit) == REPLICAS:
            raise LakemlError(
                f"{self._workload}: no drive has {MIN_ROWS} reads, both fast and slow, to learn "
                "from: replay more requests"
            )
        for drive in unfit:
            lab.note(f"Drive {drive} has too few reads to learn from, so it gets no classifier")
        return drives

    def _tune(self, name: str) -> list[Callable[[int], Model] | None]:
        drives = self._reads_by_drive
        if name in (*LINNOS, CLASSIFIER):
            return [None if rows is None else self._tune_classifier(name, rows) for rows in drives]
        # One regression serves all drives, so that its predictions for them can be compared.
        return [self._tune_regression([rows for rows in drives if rows is not None])]

    def _epochs(self, rows: float) -> int:
        """Return enough epochs for as many training steps as a drive with ``loop.rows`` gets."""
        epochs = round(self._params.epochs * self._params.rows * _TRAIN_SHARE / rows)
        return max(self._params.epochs, min(epochs, _MAX_EPOCHS))

    def _dataset(self, task: str, rows: pd.DataFrame, label: str, classes: int) -> Dataset:
        parts = rows[rows.is_training], rows[~rows.is_training]
        splits = [Split(part[predictors.FEATURES[task]], part[label].to_numpy()) for part in parts]
        info = TraceInfo(schema.KIND, workload=self._workload)
        return Dataset.from_splits(task, *splits, classes=classes, trace_info=info)

    def _tune_classifier(self, name: str, rows: pd.DataFrame) -> Callable[[int], Model]:
        data = self._dataset("lakeml" if name == CLASSIFIER else name, rows, "slow", classes=2)
        epochs = self._epochs(len(data.train))
        return predictors.tune(data, rows.latency_ns, self._run.config, epochs)[0].refit

    def _tune_regression(self, drives: Sequence[pd.DataFrame]) -> Callable[[int], Model]:
        config = self._run.config
        data = self._dataset("lakeml", pd.concat(drives), "latency_ns", classes=0)
        model = replace(config.model, max_epochs=self._epochs(len(data.train) / len(drives)))
        # A shape that the user has chosen is kept, and gets two more learning rates instead.
        if "model.hidden" in config.overridden:
            grid = [(model.hidden, factor) for factor in (1, 3, 0.3, 10)]
        else:
            deeper = [2 * width for width in model.hidden[:1]] + model.hidden
            grid = [(hidden, factor) for hidden in (model.hidden, deeper) for factor in (1, 3)]
        shapes = (replace(model, hidden=h, learning_rate=model.learning_rate * f) for h, f in grid)
        candidates = [predictors.try_network(data, shape, config) for shape in shapes]
        return max(candidates, key=lambda candidate: candidate.validation_score).refit
