"""`lakeml tune`: Optuna searches for the best model that the engine runs within a budget."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
from matplotlib.figure import Figure
from sklearn.ensemble import RandomForestClassifier

from lakeml.bench.stopwatch import Plan, Portable
from lakeml.config.schema import Config, check_names, check_range
from lakeml.data.datasets import Dataset
from lakeml.errors import LakemlError
from lakeml.kernel.abi import Subject
from lakeml.models import training
from lakeml.models.baselines import balanced_accuracy
from lakeml.models.model import Model
from lakeml.models.quantizer import quantize
from lakeml.report.page import Page, Section
from lakeml.report.plots import OTHERS, OURS, figure
from lakeml.report.results import Results, save_frame
from lakeml.target.slots import Slots
from lakeml.ui.progress import note

HEADLINE = ["balanced_accuracy", "accuracy", "ns_batch1"]
_KINDS = ("network", "trees")
_TIMED_ROWS, _SAMPLES = 256, 15


@dataclass
class TuneConfig:
    budget_ns: float | None = None
    trials: int = 30
    metric: str = "balanced_accuracy"
    kinds: list[str] = field(default_factory=lambda: list(_KINDS))
    max_layers: int = 3
    max_width: int = 256
    max_trees: int = 32

    def __post_init__(self) -> None:
        if self.budget_ns is None:
            raise LakemlError("give the time that a decision may take: add tune.budget_ns=NUMBER")
        check_range("tune.budget_ns", self.budget_ns, 1, 10**9)
        check_range("tune.trials", self.trials, 1, 10_000)
        check_names("tune.metric", [self.metric], HEADLINE[:2])
        check_names("tune.kinds", self.kinds, _KINDS)
        check_range("tune.max_layers", self.max_layers, 0, 15)
        check_range("tune.max_width", self.max_width, 2, 1024)
        check_range("tune.max_trees", self.max_trees, 1, 1000)


def _scores(model: Model, x: pd.DataFrame, y: np.ndarray) -> dict[str, float]:
    said = model.predict(x)
    return {"balanced_accuracy": balanced_accuracy(y, said), "accuracy": float(np.mean(said == y))}


@dataclass
class Search:
    data: Dataset
    config: Config
    options: TuneConfig
    slots: Slots
    trials: list[dict[str, object]] = field(default_factory=list)
    # Within the budget: the quality, less time to settle a tie, and the model.
    best: tuple[float, float, Model] | None = None

    def _network(self, trial: optuna.Trial) -> Model:
        depth = trial.suggest_int("layers", 0, self.options.max_layers)
        hidden = [
            trial.suggest_int(f"width{index}", 2, self.options.max_width, log=True)
            for index in range(depth)
        ]
        rate = trial.suggest_float("learning_rate", 1e-3, 3e-2, log=True)
        shape = replace(self.config.model, hidden=hidden, learning_rate=rate)
        shape.balanced = trial.suggest_categorical("balanced", [False, True]) is True
        return training.train(self.data, shape, self.config.quantize, self.config.seed)

    def _trees(self, trial: optuna.Trial) -> Model:
        count = trial.suggest_int("trees", 1, self.options.max_trees, log=True)
        balanced = trial.suggest_categorical("balanced", [False, True])
        forest = RandomForestClassifier(
            count,
            max_depth=trial.suggest_int("depth", 1, 12),
            class_weight="balanced" if balanced else None,
            # One tree is an ordinary decision tree.
            bootstrap=count > 1,
            max_features="sqrt" if count > 1 else None,
            random_state=self.config.seed,
        )
        train = self.data.train
        # A decision is an index into the classes seen, so each class gets a row of no weight.
        classes = np.setdiff1d(np.arange(self.data.classes), train.y)
        x = pd.concat([train.x, train.x.iloc[[0] * len(classes)]])
        weights = np.append(np.ones(len(train)), np.zeros(len(classes)))
        forest.fit(x, np.append(train.y, classes), weights)
        model = quantize(forest, train.x, precision="exact", validation=self.data.validation.x)
        training.record_provenance(model, self.data)
        return model

    def _time(self, model: Model) -> float:
        rows = model.fixed_point(self.data.validation.x.head(_TIMED_ROWS))
        plan = Plan(np.arange(len(rows)), calls=len(rows), samples=_SAMPLES)
        laps = Portable(self.slots, Subject.ENGINE, rows, model.image).time(plan)
        return float(np.median(laps)) / len(rows)

    def _try(self, trial: optuna.Trial) -> float:
        kind = trial.suggest_categorical("kind", list(dict.fromkeys(self.options.kinds)))
        model = self._network(trial) if kind == "network" else self._trees(trial)
        validation, ns = self.data.validation, self._time(model)
        quality = _scores(model, validation.x, validation.y)[self.options.metric]
        trial.set_constraint("budget", excess := ns / (self.options.budget_ns or 1) - 1)
        shape = repr(model).partition(": ")[2].rpartition(",")[0]
        note(f"Trial {trial.number}: {shape}: {quality:.4f} in {ns:,.0f} ns")
        row = {"trial": trial.number, "model": shape, "quality": quality, "ns": ns}
        self.trials.append(row | trial.params)
        if excess <= 0 and (not self.best or (quality, -ns) > self.best[:2]):
            self.best = quality, -ns, model
        return quality

    def run(self, folder: Path) -> None:
        """The trials so far, and the best model so far, are always in ``folder``."""

        def keep(*_: object) -> None:
            save_frame(pd.DataFrame(self.trials), folder / "trials.csv")
            if self.best:
                self.best[2].save(folder / "model.safetensors")

        optuna.logging.set_verbosity(optuna.logging.CRITICAL)
        sampler = optuna.samplers.TPESampler(seed=self.config.seed)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        study.optimize(self._try, self.options.trials, callbacks=[keep])


def _plot(trials: pd.DataFrame, search: Search, source: str) -> Figure:
    drawing, options = figure(7, 4, source), search.options
    panel = drawing.subplots()
    for (kind, rows), marker in zip(trials.groupby("kind"), "o^", strict=False):
        panel.scatter(rows.ns, rows.quality, color=OTHERS, marker=marker, label=kind)
    ordered = trials.sort_values("ns")
    panel.step(
        ordered.ns, ordered.quality.cummax(), where="post", color=OURS, label="best so cheap"
    )
    panel.axvline(options.budget_ns or 0, color="#b0503c", linestyle="--", label="budget")
    if search.best:
        panel.scatter(-search.best[1], search.best[0], 160, OURS, marker="*", label="chosen")
    panel.set(xscale="log", xlabel="ns a decision", ylabel=f"{options.metric}, validation rows")
    drawing.legend(loc="outside right upper", frameon=False)
    return drawing


def reported(search: Search, results: Results, source: str) -> Page:
    """Only the chosen model meets the test rows. ``source`` is that of the times."""
    trials, data, options = pd.DataFrame(search.trials), search.data, search.options
    within = f"within {options.budget_ns:,.0f} ns"
    verdict = [
        f"None of {len(trials)} models is {within}: the fastest takes {trials.ns.min():,.0f}."
    ]
    if search.best:
        quality, ns, model = search.best[0], -search.best[1], search.best[2]
        scores, name = (
            _scores(model, data.test.x, data.test.y),
            data.trace_info.workload or data.task,
        )
        results.add(name, "lakeml", scores, "fraction", data.trace_info.results_source)
        results.add(name, "lakeml", {"ns_batch1": ns}, "ns", source)
        verdict = [
            f"Of {len(trials)} models, the best {within} is {model.summary()['model']}, which "
            f"takes {ns:,.0f} ns. Its {options.metric} is {quality:.4f} on the validation rows, "
            f"which chose it, and {scores[options.metric]:.4f} on the test rows."
        ]
    table = trials.sort_values(["quality", "ns"], ascending=[False, True])
    table = table[["trial", "model", "quality", "ns"]].round({"quality": 4, "ns": 1})
    plot = Section("Quality against cost", figures={"tuning": _plot(trials, search, source)})
    return Page(f"Tuning task {data.task}", verdict, [plot, Section("Trials", table=table)])
