"""`lakeml evaluate`: a model on other traces, and how its kind of model transfers among them."""

from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pandas as pd
from hydra.core.config_store import ConfigStore
from matplotlib.figure import Figure

from lakeml.config import loading
from lakeml.config.schema import ModelConfig, QuantizeConfig, TaskConfig
from lakeml.data.datasets import Dataset, compact_dataset
from lakeml.errors import LakemlError
from lakeml.kernel.hook_definition import HookDefinition
from lakeml.models.baselines import balanced_accuracy, classification_metrics
from lakeml.models.model import Model
from lakeml.report.page import Page, Section
from lakeml.report.plots import figure
from lakeml.report.results import Results
from lakeml.ui.progress import note

HEADLINE = ["accuracy", "balanced_accuracy", "precision", "recall"]
OWN, MAJORITY, FROM = "lakeml", "majority", "from "


def task_of(model: Model, overrides: Sequence[str], config_dir: Path | None) -> TaskConfig:
    """The one that the overrides name, or else the one that the model was trained for."""
    if model.head == "regression":
        raise LakemlError(f"model {model.id} is a regression, and a task's labels are classes")
    if not any(each.startswith("task=") for each in overrides):
        overrides = [f"task={_own_task(model, config_dir)}", *overrides]
    task = loading.need(loading.compose(overrides, config_dir).task, "task")
    if not task.label and not task.live_label:
        # A number must be split where it was for the model, and not at each trace's own percentile.
        task = replace(task, live_label=HookDefinition.from_provenance(model.provenance).label)
    return replace(task, features=model.features)


def _own_task(model: Model, config_dir: Path | None) -> str:
    """A model file is not trusted to name code, so `derive` must be that of a task at hand."""
    name, keys = model.provenance.get("task"), model.provenance.get("task_keys")
    path = loading.files("task", config_dir).get(str(name))
    derive = loading.load("task", path, TaskConfig).derive if path else None
    if isinstance(keys, dict) and keys.get("derive") in (None, derive) and "${" not in str(keys):
        keys = {it.name: keys[it.name] for it in fields(TaskConfig) if it.name in keys}
        ConfigStore.instance().store("_own", keys, "task")
        return "_own"
    if not path:
        raise LakemlError(f"model {model.id} is of no task that lakeml has: add task=NAME")
    note(f"The model does not say how its task was set, so {name} is taken as it stands")
    return str(name)


def datasets(traces: Sequence[Path], task: TaskConfig) -> dict[str, Dataset]:
    paths = list(dict.fromkeys(traces))
    stems = [path.stem for path in paths]
    names = stems if len(set(stems)) == len(stems) else list(map(str, paths))
    return {name: compact_dataset(path, task) for name, path in zip(names, paths, strict=True)}


def _add(
    results: Results, name: str, data: Dataset, policy: str, y: np.ndarray, said: np.ndarray
) -> None:
    scores = classification_metrics(y, said) | {"balanced_accuracy": balanced_accuracy(y, said)}
    results.add(name, policy, scores, "fraction", data.trace_info.results_source)


def score(model: Model, found: dict[str, Dataset], all_rows: bool, results: Results) -> None:
    for name, data in found.items():
        splits = (data.train, data.validation, data.test) if all_rows else (data.test,)
        labels = np.concatenate([split.y for split in splits])
        decisions = np.concatenate([split.predict_in_chunks(model.predict) for split in splits])
        commonest = np.full(len(labels), np.bincount(data.train.y).argmax())
        for policy, said in {OWN: decisions, MAJORITY: commonest}.items():
            _add(results, name, data, policy, labels, said)


def recipe(model: Model) -> ModelConfig:
    if not isinstance(training := model.provenance.get("training"), dict):
        raise LakemlError(f"model {model.id} was not trained by lakeml, so --matrix cannot redo it")
    known = {it.name: training[it.name] for it in fields(ModelConfig) if it.name in training}
    return replace(ModelConfig(**known), device="cpu")


def transfer(model: Model, found: dict[str, Dataset], seeds: range, results: Results) -> None:
    """Train as the model was trained, on each trace, and score on every trace's test rows."""
    from lakeml.models.training import train

    for origin, known in found.items():
        for seed in seeds:
            fitted = train(known, recipe(model), QuantizeConfig(model.precision), seed)
            for name, data in found.items():
                decisions = data.test.predict_in_chunks(fitted.predict)
                _add(results, name, data, FROM + origin, data.test.y, decisions)


def _matrix(frame: pd.DataFrame) -> Figure:
    grid = frame.pivot_table("value", "policy", "workload", sort=False)
    side = 3.4 + 0.7 * len(grid)
    drawing = figure(side + 1, side, ", ".join(frame.source.unique()))
    panel = drawing.subplots()
    panel.imshow(grid, cmap="Blues", vmin=min(0.5, frame.value.min()), vmax=1.4)
    for (row, column), value in np.ndenumerate(grid.to_numpy()):
        panel.text(column, row, f"{value:.3f}", ha="center", va="center")
    origins = grid.index.str.removeprefix(FROM)
    panel.set_xticks(range(len(grid)), grid.columns, rotation=30, ha="right", parse_math=False)
    panel.set_yticks(range(len(grid)), origins, parse_math=False)
    panel.set(xlabel="tested on", ylabel="trained on", title="balanced accuracy")
    return drawing


def page(model: Model, task: TaskConfig, all_rows: bool, results: Results) -> Page:
    frame = results.frame().query("metric == 'balanced_accuracy'")
    own, moved = frame[frame.policy == OWN], frame[frame.policy.str.startswith(FROM)]
    rows = "all rows" if all_rows else f"the latest {task.test_share:.0%} of the rows"
    verdict = [
        f"On {rows} of each trace, model {model.id} has a balanced accuracy of "
        f"{own.value.min():.3f} at worst, on {own.workload.iloc[own.value.argmin()]}."
    ]
    sections = [Section("The model", table=results.table(HEADLINE, [OWN, MAJORITY]))]
    if len(moved):
        home = moved.policy == FROM + moved.workload
        verdict.append(
            f"Trained afresh, such a model has a mean of {moved.value[home].mean():.3f} on its own "
            f"trace, and {moved.value[~home].mean():.3f} on the others."
        )
        table = results.table(HEADLINE, list(moved.policy))
        sections.append(Section("Transfer", table=table, figures={"transfer": _matrix(moved)}))
    sections.append(Section("Setting", facts=model.summary()))
    return Page(f"Task {task.name} on other traces", verdict, sections)
