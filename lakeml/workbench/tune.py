"""`lakeml tune`: an Optuna search for the best model within a budget of inference time."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import optuna
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from lakeml.bench.stopwatch import PortableRuntime, TimingPlan
from lakeml.config.overrides import check_model_overrides, refuse
from lakeml.config.schema import Config, ModelConfig, check_names, check_range
from lakeml.data.datasets import Dataset
from lakeml.errors import LakemlError
from lakeml.kernel.abi import Subject
from lakeml.lab.learning import add_scores
from lakeml.models.model import Model
from lakeml.models.scoring import score_split
from lakeml.models.training import train
from lakeml.report.page import Page, Section
from lakeml.report.plots import OTHERS, OURS, PALETTE, figure
from lakeml.report.results import Results, save_frame
from lakeml.report.runs import finish
from lakeml.target.slots import Slots
from lakeml.ui.progress import note

_KINDS = ("network", "trees")
_SEARCHED = ("hidden", "learning_rate", "balanced", "trees", "max_depth", "bootstrap")
_TIMED_ROWS, _SAMPLES = 256, 15


@dataclass
class TuneConfig:
    """The keys ``tune.*``, which conf/tune/default.yaml explains."""

    budget_ns: float | None = None
    trials: int = 30
    metric: str | None = None
    kinds: list[str] = field(default_factory=lambda: list(_KINDS))
    max_layers: int = 3
    max_width: int = 256
    max_trees: int = 32

    def __post_init__(self) -> None:
        if self.budget_ns is None:
            raise LakemlError(
                "give the time that one inference may take: add tune.budget_ns=NUMBER"
            )
        check_range("tune.budget_ns", self.budget_ns, 1, 10**9)
        check_range("tune.trials", self.trials, 1, 10_000)
        check_names("tune.kinds", self.kinds, _KINDS)
        check_range("tune.max_layers", self.max_layers, 0, 15)
        check_range("tune.max_width", self.max_width, 2, 1024)
        check_range("tune.max_trees", self.max_trees, 1, 1000)


class Candidate(NamedTuple):
    """A trained model, its validation score, and its inference time for one row."""

    model: Model
    quality: float
    ns: float


class Search:
    """A hyperparameter search. ``slots`` is the target on which the models are timed."""

    def __init__(self, data: Dataset, config: Config, options: TuneConfig, slots: Slots) -> None:
        self._data, self._config, self._options, self._slots = data, config, options, slots
        if data.is_bandit:
            raise LakemlError("`lakeml tune` needs labels: train a bandit with `lakeml train`")
        self._budget_ns = options.budget_ns or 0
        self._metrics = ["r2"] if data.is_regression else ["balanced_accuracy", "accuracy"]
        self._metric = options.metric or self._metrics[0]
        check_names("tune.metric", [self._metric], self._metrics)
        refuse(
            config, [f"model.{key}" for key in _SEARCHED], "`lakeml tune` searches for its value"
        )
        self._kinds = list(dict.fromkeys(options.kinds))
        if config.model.kind != "network" or "model.kind" in config.overridden:
            refuse(config, ["tune.kinds"], f"model.kind is {config.model.kind}")
            self._kinds = ["network" if config.model.kind == "network" else "trees"]
        elif "network" not in self._kinds:
            check_model_overrides(replace(config, model=replace(config.model, kind="forest")))
        self._trials: list[dict[str, object]] = []
        self._best: Candidate | None = None

    def _suggest(self, trial: optuna.Trial) -> ModelConfig:
        """Return the hyperparameters of a trial's model."""
        options, keys = self._options, dict[str, Any]()
        if trial.suggest_categorical("kind", self._kinds) == "network":
            layers = range(trial.suggest_int("layers", 0, options.max_layers))
            widths = [
                trial.suggest_int(f"width{n}", 2, options.max_width, log=True) for n in layers
            ]
            rate = trial.suggest_float("learning_rate", 1e-3, 3e-2, log=True)
            keys.update(hidden=widths, learning_rate=rate)
        else:
            most = 1 if self._config.model.kind == "tree" else options.max_trees
            trees = trial.suggest_int("trees", 1, most, log=True)
            depth = trial.suggest_int("depth", 1, 12)
            keys.update(kind="forest" if trees > 1 else "tree", trees=trees, max_depth=depth)
        if not self._data.is_regression:
            keys["balanced"] = trial.suggest_categorical("balanced", [False, True])
        return replace(self._config.model, **keys)

    def _time(self, model: Model) -> float:
        """Return a model's median inference time for one row, in nanoseconds."""
        rows = model.fixed_point(self._data.validation.x.head(_TIMED_ROWS))
        plan = TimingPlan(np.arange(len(rows)), calls=len(rows), samples=_SAMPLES)
        laps = PortableRuntime(self._slots, Subject.ENGINE, rows, model.image).time(plan)
        return float(np.median(laps)) / len(rows)

    def _run_trial(self, trial: optuna.Trial, folder: Path) -> float:
        data, best = self._data, self._best
        model = train(data, self._suggest(trial), self._config.quantize, self._config.seed)
        quality, ns = score_split(data, model, data.validation)[self._metric], self._time(model)
        trial.set_constraint("budget", ns / self._budget_ns - 1)
        shape = repr(model).partition(": ")[2].rpartition(",")[0]
        note(f"Trial {trial.number}: {shape}: {quality:.4f} in {ns:,.0f} ns")
        row = {"trial": trial.number, "model": shape, "quality": quality, "ns": ns}
        self._trials.append(row | trial.params)
        save_frame(pd.DataFrame(self._trials), folder / "trials.csv")
        if ns <= self._budget_ns and (not best or (quality, -ns) > (best.quality, -best.ns)):
            self._best = Candidate(model, quality, ns)
            model.save(folder / "model.safetensors")
        return quality

    def run(self, folder: Path) -> None:
        """Run the trials. After each, ``folder`` has the trials and the best model so far."""
        optuna.logging.set_verbosity(optuna.logging.CRITICAL)
        sampler = optuna.samplers.TPESampler(seed=self._config.seed)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        study.optimize(lambda trial: self._run_trial(trial, folder), self._options.trials)

    def _draw(self, trials: pd.DataFrame, source: str) -> Figure:
        caption = (
            "Each point is one trial. The line is the best score that is reached in that time."
        )
        drawing = figure(7, 4, source, caption)
        panel = drawing.subplots()
        for (kind, rows), marker in zip(trials.groupby("kind"), "o^", strict=False):
            panel.scatter(rows.ns, rows.quality, color=OTHERS, marker=marker, label=kind)
        ordered = trials.sort_values("ns")
        panel.step(ordered.ns, ordered.quality.cummax(), where="post", label="Pareto front")
        panel.axvline(self._budget_ns, color=PALETTE[3], linestyle="--", label="budget")
        if self._best:
            panel.scatter(self._best.ns, self._best.quality, 160, OURS, marker="*", label="chosen")
        ylabel = f"{self._metric.replace('_', ' ')} on the validation rows"
        panel.set(xscale="log", xlabel="inference time per row (ns)", ylabel=ylabel)
        panel.xaxis.set_minor_formatter(NullFormatter())
        if np.ptp(np.log10(panel.get_xlim())) < 2.5:
            panel.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            panel.xaxis.set_major_formatter("{x:,.0f}")
        drawing.legend(loc="outside right upper", frameon=False)
        return drawing

    def report(self, folder: Path, source: str) -> None:
        """Score the best model on the test rows, and write a report. ``source`` labels timings."""
        trials, data, best = pd.DataFrame(self._trials), self._data, self._best
        table = trials.sort_values(["quality", "ns"], ascending=[False, True])
        table = table[["trial", "model", "quality", "ns"]].round({"quality": 4, "ns": 1})
        table = table.rename(columns={"quality": self._metric, "ns": "inference time (ns)"})
        plot = Section("Score against time", figures={"tuning": self._draw(trials, source)})
        page = Page(f"Tuning task {data.task}", [], [plot, Section("Trials", table=table)])
        within = f"within {self._budget_ns:,.0f} ns"
        if not best:
            fastest = f"the fastest takes {trials.ns.min():,.0f} ns"
            page.verdict = [f"None of {len(trials)} models is {within}: {fastest}."]
            raise LakemlError(f"{page.verdict[0]} Raise tune.budget_ns; see {page.save(folder)}")
        results, scores = Results("tune"), score_split(data, best.model)
        name = data.trace_info.workload or data.task
        add_scores(results, data, "lakeml", scores)
        results.add(name, "lakeml", {"ns_batch1": best.ns}, "ns", source)
        page.verdict = [
            f"Of {len(trials)} models, the best {within} is {best.model.summary()['model']}, which "
            f"takes {best.ns:,.0f} ns. Its {self._metric} is {best.quality:.4f} on the validation "
            f"rows, by which it was chosen, and {scores[self._metric]:.4f} on the test rows."
        ]
        print("", *page.verdict, f"Model: {folder / 'model.safetensors'}", sep="\n")
        finish(folder, results, page, [*self._metrics, "ns_batch1"], seeds=[self._config.seed])
