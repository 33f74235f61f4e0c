"""Fits the closed loop's policies to its training requests."""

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
from lakeml.subsystems.blockio.drives import Drives, Policy
from lakeml.subsystems.blockio.hedge_model import fit_hedge_network
from lakeml.subsystems.blockio.hedging import (
    HEDGING_FEATURES,
    ROUTING_FEATURES,
    evenly_spaced,
    first_reads,
)
from lakeml.subsystems.blockio.labels import label_reads
from lakeml.subsystems.blockio.params import (
    CLASSIFIER,
    MIN_ROWS,
    MODELS,
    REPLICAS,
    LabelConfig,
    LoopConfig,
)
from lakeml.subsystems.blockio.rules import Recordings, best_rule
from lakeml.subsystems.blockio.scenarios import Scenario

__all__ = ["Trainer", "choose_policies"]

_TRAIN_SHARE = 0.85
_MAX_EPOCHS = 30
# A race holds less to learn hedging from than routing, since few reads stall.
_HEDGE_EPOCHS_FACTOR = 2


def choose_policies(run: lab.Run, params: LoopConfig, supported: Collection[str]) -> list[str]:
    """Return the baseline, and those of ``loop.policies`` that the drives support."""
    names = dict.fromkeys(["baseline", *params.policies])
    if unsupported := [name for name in names if name not in supported]:
        lab.note(f"This target cannot run {', '.join(unsupported)}")
    return [name for name in names if name in supported]


def _labelled_reads(trace: pd.DataFrame, max_rows: int) -> pd.DataFrame | None:
    """Return a drive's features, ``latency_ns``, ``slow`` and ``is_training``; None if too few."""
    chosen = evenly_spaced(trace.is_read.to_numpy(bool), max_rows)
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
    """Tunes the named policies on a scenario, and then fits them for each seed.

    Every routing model gets as many rows and epochs as the others, and four candidates.
    """

    def __init__(
        self, run: lab.Run, drives: Drives, scenario: Scenario, names: Sequence[str]
    ) -> None:
        self._run, self._params = run, run.params("loop", LoopConfig)
        self._workload, self._names = scenario.name, names
        self._recordings = Recordings(run, drives, scenario)
        # By policy: for each drive, or once for all, the function that fits its model for a seed.
        self._fits = {name: self._tune(name) for name in names if name in MODELS}
        self._rules = {name: self._rule(name) for name in names if name not in MODELS}

    def fit_policies(self, scenario: Scenario, seed: int) -> dict[str, Policy]:
        """Fit every policy for a seed, and save its models in the folder ``WORKLOAD``."""
        return {name: self._rules.get(name) or self._fit(name, seed) for name in self._names}

    def _rule(self, name: str) -> Policy:
        if name == lab.BEST_RULE:
            return best_rule(self._run, self._recordings)
        if name == "hedge":
            return self._recordings.plain_hedging
        return Policy() if name == "baseline" else Policy(name)

    def _fit(self, name: str, seed: int) -> Policy:
        models = [fit(seed) if fit else None for fit in self._fits[name]]
        policy = Policy(models=models)
        if name == "lakeml":
            policy = self._with_hedging(Policy(models=models * REPLICAS), seed)
        # A seed's models run together, so they share the score that picks the best seed.
        trial = self._recordings.validate(policy)
        scores = {"mean_latency_us": trial.mean_us, "extra_reads": trial.extra_reads}
        parts = {f"drive{drive}": model for drive, model in enumerate(policy.models)}
        for part, model in (parts | {"hedge": policy.hedge_model}).items():
            if model:
                model.provenance["validation"] = scores | {"score": -trial.mean_us}
                self._run.save_model(model, seed, f"{self._workload}/{name}-{part}")
        return policy

    def _with_hedging(self, policy: Policy, seed: int) -> Policy:
        """Add a model of the hedging delay, which keeps to the budget under this routing."""
        config, races, budget = self._run.config, self._recordings.races, self._recordings.budget
        epochs = self._epochs(len(races.features) / REPLICAS) * _HEDGE_EPOCHS_FACTOR
        with lab.step(f"Training the hedging delay on {len(races.features):,} rows, seed {seed}"):
            network = fit_hedge_network(races, config.model.hidden, epochs, budget, seed)
            draft = replace(policy, hedge_model=network.quantized("int16"))
            trace = self._recordings.validate(draft).trace
            reads = evenly_spaced(first_reads(trace), REPLICAS * self._params.rows)
            rows = tracker.features(trace, HEDGING_FEATURES, reads)
            if len(rows):
                network = network.within(budget, rows, trace.latency_ns[rows.index].to_numpy(float))
            model = network.quantized(config.quantize.precision)
        model.provenance["training"] = {"hidden": list(config.model.hidden), "epochs": epochs}
        model.provenance["training"] |= {
            "rows": len(races.features),
            "seed": seed,
            "budget": budget,
        }
        return replace(policy, hedge_model=model)

    @cached_property
    def _reads_by_drive(self) -> list[pd.DataFrame | None]:
        whole = self._recordings.baseline
        traces = (whole[whole.device == str(drive)] for drive in range(REPLICAS))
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
        if name == "lakeml":
            # One regression serves all drives, so that its predictions for them can be compared.
            return [self._tune_regression()]
        drives = self._reads_by_drive
        return [None if rows is None else self._tune_classifier(name, rows) for rows in drives]

    def _epochs(self, rows: float) -> int:
        """Return enough epochs for as many training steps as a drive with ``loop.rows`` gets."""
        epochs = round(self._params.epochs * self._params.rows * _TRAIN_SHARE / rows)
        return max(self._params.epochs, min(epochs, _MAX_EPOCHS))

    def _dataset(
        self, task: str, rows: pd.DataFrame, features: list[str], label: str, classes: int
    ) -> Dataset:
        parts = rows[rows.is_training], rows[~rows.is_training]
        splits = [Split(part[features], part[label].to_numpy()) for part in parts]
        info = TraceInfo(schema.KIND, workload=self._workload)
        return Dataset.from_splits(task, *splits, classes=classes, trace_info=info)

    def _tune_classifier(self, name: str, rows: pd.DataFrame) -> Callable[[int], Model]:
        task = "lakeml" if name == CLASSIFIER else name
        data = self._dataset(task, rows, predictors.FEATURES[task], "slow", classes=2)
        epochs = self._epochs(len(data.train))
        return predictors.tune(data, rows.latency_ns, self._run.config, epochs)[0].refit

    def _tune_regression(self) -> Callable[[int], Model]:
        config, rows = self._run.config, self._recordings.routing_rows()
        rows["is_training"] = np.arange(len(rows)) < _TRAIN_SHARE * len(rows)
        data = self._dataset("lakeml", rows, ROUTING_FEATURES, "relative_latency", classes=0)
        model = replace(config.model, max_epochs=self._epochs(len(data.train) / REPLICAS))
        # A shape that the user has chosen is kept, and gets two more learning rates instead.
        if "model.hidden" in config.overridden:
            grid = [(model.hidden, factor) for factor in (1, 3, 0.3, 10)]
        else:
            deeper = [2 * width for width in model.hidden[:1]] + model.hidden
            grid = [(hidden, factor) for hidden in (model.hidden, deeper) for factor in (1, 3)]
        shapes = (replace(model, hidden=h, learning_rate=model.learning_rate * f) for h, f in grid)
        candidates = [predictors.try_network(data, shape, config) for shape in shapes]
        return max(candidates, key=lambda candidate: candidate.validation_score).refit
