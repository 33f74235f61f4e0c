"""Fits the closed loop's policies to the trace of an unrouted run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from lakeml.config.schema import QuantizeConfig
from lakeml.data.datasets import Dataset, Split
from lakeml.data.trace import TraceInfo
from lakeml.errors import LakemlError
from lakeml.models.model import Model
from lakeml.subsystems.blockio import predictors, regression, schema, tracker
from lakeml.subsystems.blockio.labels import Labelling
from lakeml.subsystems.blockio.params import MIN_ROWS, LoopConfig
from lakeml.subsystems.blockio.rig import CLASSIFIER, LINNOS, REPLICAS, Policy
from lakeml.ui.progress import note

_HEDGE_PERCENTILE = 95
_TRAIN_SHARE = 0.85
_MOST_EPOCHS = 30


def save_models(policy: Policy, folder: Path) -> None:
    for drive, model in enumerate(policy.models):
        if model:
            model.save(folder / f"{policy.name}-drive{drive}.safetensors")


@dataclass(frozen=True)
class _Rows:
    """Features, ``latency_ns`` and ``slow``. The validation rows are the later ones."""

    train: pd.DataFrame
    validation: pd.DataFrame


def _rows(trace: pd.DataFrame, most: int) -> _Rows | None:
    """Of one drive. None if it has too few reads, or too few slow ones, to learn from."""
    reads, wanted = np.flatnonzero(trace.is_read), np.zeros(len(trace), bool)
    wanted[reads[np.linspace(0, len(reads), min(len(reads), most), False, dtype=int)]] = True
    rows = tracker.features(trace, wanted=wanted).join(trace.latency_ns)
    if len(rows) < MIN_ROWS:
        return None
    split = int(len(rows) * _TRAIN_SHARE)
    slow, _ = Labelling().slow(rows, rows.iloc[:split])
    # Slow reads come in bursts. The validation rows reach back until they hold both kinds.
    split = min(split, np.flatnonzero(slow != slow[-1]).max(initial=0))
    if len(set(slow[:split])) < 2:
        return None
    rows = rows.assign(slow=slow)
    return _Rows(rows.iloc[:split], rows.iloc[split:])


@dataclass(frozen=True)
class Trainer:
    """Every model gets the same rows, the same limit on passes, and four candidates."""

    workload: str
    trace: pd.DataFrame
    options: LoopConfig
    rounding: QuantizeConfig
    seed: int

    def tuned(self, name: str) -> Callable[[int], Policy]:
        """Choose the policy's settings. What is returned fits it, given a seed."""
        if name in (*LINNOS, CLASSIFIER):
            fits = [rows and self._classifier(name, rows) for rows in self._drives]
            return lambda seed: Policy(name, [fit(seed) if fit else None for fit in fits])
        if name == "lakeml":
            shared = self._regression([rows for rows in self._drives if rows])
            return lambda seed: Policy(name, [shared(seed)] * REPLICAS)
        return lambda _: Policy(name, hedge_after_ns=self._delays() if name == "hedge" else ())

    def _delays(self) -> list[int]:
        reads = self.trace[self.trace.is_read]
        if reads.empty:
            raise LakemlError(f"{self.workload}: has no reads to learn from: raise loop.seconds")
        own = (reads.latency_ns[reads.device == str(drive)] for drive in range(REPLICAS))
        return [
            int(np.percentile(each if len(each) else reads.latency_ns, _HEDGE_PERCENTILE))
            for each in own
        ]

    @cached_property
    def _drives(self) -> list[_Rows | None]:
        drives = [
            _rows(self.trace[self.trace.device == str(drive)], self.options.rows)
            for drive in range(REPLICAS)
        ]
        if not any(drives):
            raise LakemlError(
                f"{self.workload}: no drive has {MIN_ROWS} reads, both fast and slow, to learn "
                "from: replay more requests"
            )
        for drive in (drive for drive, rows in enumerate(drives) if not rows):
            note(f"Drive {drive} has too few reads to learn from, so it gets no classifier")
        return drives

    def _epochs(self, rows: float) -> int:
        """A drive with fewer rows than the cap gets more passes, for as many steps in all."""
        passes = round(self.options.epochs * self.options.rows * _TRAIN_SHARE / rows)
        return max(self.options.epochs, min(passes, _MOST_EPOCHS))

    def _classifier(self, name: str, rows: _Rows) -> Callable[[int], Model]:
        task = "lakeml" if name == CLASSIFIER else name
        features = predictors.FEATURES[task]
        train, validation, no_test = (
            Split(part[features], part.slow.to_numpy(np.int64))
            for part in (rows.train, rows.validation, rows.validation.iloc[:0])
        )
        info = TraceInfo(schema.KIND, workload=self.workload)
        data = Dataset(task, features, 2, train, validation, no_test, info)
        tried = predictors.candidates(
            data, self.trace.latency_ns, self._epochs(len(train)), self.rounding, self.seed
        )
        return max(tried, key=lambda each: each.validation_auc).refit

    def _regression(self, drives: Sequence[_Rows]) -> Callable[[int], Model]:
        """One model for every drive, so that its ratings of them can be compared."""
        train = pd.concat([each.train for each in drives])
        validation = pd.concat([each.validation for each in drives])
        epochs = self._epochs(len(train) / len(drives))
        return regression.tuned(train, validation, epochs, self.rounding, self.seed)
