"""`lakeml evaluate`: scores a model on other traces, and measures how well it transfers."""

from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from hydra.core.config_store import ConfigStore
from matplotlib.figure import Figure

from lakeml.config import loading
from lakeml.config.overrides import refuse
from lakeml.config.schema import ModelConfig, ProbeConfig, QuantizeConfig, TaskConfig
from lakeml.data.datasets import Dataset, Split, check_parquet, compact_dataset
from lakeml.data.trace import open_trace
from lakeml.errors import LakemlError
from lakeml.kernel.hook_definition import HookDefinition, recorded_probe
from lakeml.lab.learning import add_scores
from lakeml.models.baselines import LastLabel, best_constant
from lakeml.models.model import Model
from lakeml.models.scoring import score_split
from lakeml.report.page import Page, Section
from lakeml.report.plots import figure
from lakeml.report.results import Results
from lakeml.report.runs import finish
from lakeml.ui.progress import note
from lakeml.workbench.evaluate_policy import evaluate_policy

# The prefix of the policies that --matrix trains, before the name of the training trace.
_FROM = "from "


def _known_keys(values: dict[str, Any], kind: Any) -> dict[str, Any]:
    return {field.name: values[field.name] for field in fields(kind) if field.name in values}


def task_of(model: Model, overrides: Sequence[str], config_dir: Path | None) -> TaskConfig:
    """Return the task that the overrides name, or else the one that the model was trained for."""
    if not any(override.startswith("task=") for override in overrides):
        overrides = [f"task={_stored_task(model, config_dir)}", *overrides]
    config = loading.compose(overrides, config_dir)
    refuse(config, ["task.features", "task.may_be_missing"], "the model sets the features")
    task = loading.need(config.task, "task")
    hook = HookDefinition.from_provenance(model.provenance)
    is_probes = not task.label or bool(
        task.label == "label" and hook.probe and hook.probe.has_events
    )
    if task.regression is None and is_probes:
        task = replace(task, regression=model.head == "regression")
    if bool(task.regression) != (model.head == "regression"):
        kinds = ["a classification", "a regression"][:: 1 if task.regression else -1]
        raise LakemlError(f"model {model.id} is {kinds[0]}, and task {task.name} is {kinds[1]}")
    if is_probes and not task.live_label:
        # Split a numeric label at the model's threshold, and not at each trace's own percentile.
        task = replace(task, live_label=hook.label or (hook.probe.label if hook.probe else None))
    return replace(task, features=model.features, may_be_missing=model.may_be_missing)


def _stored_task(model: Model, config_dir: Path | None) -> str:
    """Register the task that a model has stored with Hydra, and return its name there."""
    name, keys = model.provenance.get("task"), model.provenance.get("task_keys")
    path = loading.files("task", config_dir).get(str(name))
    # A model file is not trusted to name code, so `derive` must be that of the task's own file.
    derive = loading.load("task", path, TaskConfig).derive if path else None
    if isinstance(keys, dict) and keys.get("derive") in (None, derive) and "${" not in str(keys):
        ConfigStore.instance().store("_own", _known_keys(keys, TaskConfig), "task")
        return "_own"
    if not path:
        raise LakemlError(f"model {model.id} is of no task that lakeml has: add task=NAME")
    note(f"The model does not record its task's keys, so those of task {name} are used")
    return str(name)


def _probe_for(model: Model, task: TaskConfig, path: Path) -> ProbeConfig | None:
    """Return the model's probe, if its history or its label must be computed over a trace."""
    probe = HookDefinition.from_provenance(model.provenance).probe
    if not probe or probe.has_events:
        return probe
    check_parquet(path)
    with open_trace(path) as (_, attrs):
        recorded = recorded_probe(attrs)
    is_other = recorded and (recorded.label, recorded.scored) != (probe.label, probe.scored)
    return probe if is_other and not task.label else None


def _score(model: Model, data: Dataset, all_rows: bool) -> dict[str, dict[str, float]]:
    """Return the scores of the model, and of the baselines that need no fitting, by policy."""
    splits = [data.train, data.validation, data.test] if all_rows else [data.test]
    weights = [split.weights for split in splits if split.weights is not None]
    labels = np.concatenate([split.y for split in splits])
    # Joining the features too would double the memory that a long trace takes.
    rows = Split(pd.DataFrame(), labels, np.concatenate(weights) if weights else None)
    predictions = np.concatenate([split.predict_in_chunks(model.predict) for split in splits])
    baseline, constant = best_constant(data)
    policies = {"lakeml": model.to_label_units(predictions), baseline: np.full(len(rows), constant)}
    if LastLabel.applies_to(data):
        policies["last"] = np.concatenate([*map(LastLabel(data).predict_split, splits)])
    return {policy: score_split(data, values, rows) for policy, values in policies.items()}


def _transfer(model: Model, datasets: dict[str, Dataset], seeds: range, results: Results) -> None:
    """Train with the model's hyperparameters on each trace, and score on all traces' test rows."""
    from lakeml.models.training import train

    if not isinstance(training := model.provenance.get("training"), dict):
        raise LakemlError(f"model {model.id} was not trained by lakeml, so --matrix cannot redo it")
    config = replace(ModelConfig(**_known_keys(training, ModelConfig)), device="cpu")
    for origin, training_data in datasets.items():
        for seed in seeds:
            fitted = train(training_data, config, QuantizeConfig(model.precision), seed)
            for name, data in datasets.items():
                add_scores(results, data, _FROM + origin, score_split(data, fitted), name)


def _draw_matrix(frame: pd.DataFrame, metric: str) -> Figure:
    grid = frame.pivot_table("value", "policy", "workload", sort=False)
    side = 3.4 + 0.7 * len(grid)
    caption = f"The {metric} of a model that is trained on one trace and tested on another."
    drawing = figure(side + 1, side, ", ".join(frame.source.unique()), caption)
    panel = drawing.subplots()
    lowest = min(0.5, frame.value.min())
    image = panel.imshow(grid, cmap="cividis", vmin=lowest, vmax=1)
    drawing.colorbar(image, label=f"{metric}, mean over the seeds", shrink=0.7)
    for (row, column), value in np.ndenumerate(grid.to_numpy()):
        color = "black" if value > (lowest + 1) / 2 else "white"
        panel.text(column, row, f"{value:.3f}", ha="center", va="center", color=color)
    panel.set_xticks(range(len(grid)), grid.columns, rotation=30, ha="right", parse_math=False)
    panel.set_yticks(range(len(grid)), grid.index.str.removeprefix(_FROM), parse_math=False)
    panel.set(xlabel="test trace", ylabel="training trace")
    return drawing


def evaluate(
    model: Model, task: TaskConfig, traces: Sequence[Path], all_rows: bool, seeds: range, out: Path
) -> None:
    """Score a model on each trace, and write a report. With ``seeds``, add the transfer matrix."""
    if task.bandit and seeds:
        raise LakemlError("--matrix needs labels, and a bandit has rewards: leave it out")
    by_name = {path.stem: path for path in traces}
    if len(by_name) < len(set(traces)):
        by_name = {str(path): path for path in traces}
    datasets = {
        name: compact_dataset(path, task, _probe_for(model, task, path))
        for name, path in by_name.items()
    }
    if task.bandit:
        evaluate_policy(model, datasets, all_rows, out)
        return
    results = Results("evaluate")
    for name, data in datasets.items():
        for policy, scores in _score(model, data, all_rows).items():
            add_scores(results, data, policy, scores, name)
    if seeds:
        _transfer(model, datasets, seeds, results)

    headline = ["accuracy", "balanced_accuracy", "precision", "recall"]
    headline = ["rmse", "r2", "mae"] if task.regression else headline
    frame, metric = results.frame(), "R²" if task.regression else "balanced accuracy"
    frame = frame[frame.metric == headline[1]]
    own, retrained = frame[frame.policy == "lakeml"], frame[frame.policy.str.startswith(_FROM)]
    rows = "all rows" if all_rows else f"the latest {task.test_share:.0%} of the rows"
    verdict = [
        f"Model {model.id} was scored on {rows} of each trace. Its lowest {metric} is "
        f"{own.value.min():.3f}, on {own.workload.iloc[own.value.argmin()]}."
    ]
    sections = [
        Section("The model", table=results.table(headline, ["lakeml", "last", "majority", "mean"]))
    ]
    if seeds:
        is_same = retrained.policy == _FROM + retrained.workload
        verdict.append(
            f"Retrained on one trace, it has a mean of {retrained.value[is_same].mean():.3f} on "
            f"that trace, and {retrained.value[~is_same].mean():.3f} on the others."
        )
        table, matrix = (
            results.table(headline, [*retrained.policy]),
            _draw_matrix(retrained, metric),
        )
        sections.append(Section("Transfer", table=table, figures={"transfer": matrix}))
    sections.append(Section("Setting", facts=model.summary()))
    page = Page(f"Task {task.name} on other traces", verdict, sections)
    finish(out, results, page, headline, seeds=[*seeds])
