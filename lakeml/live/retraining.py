"""Trains a live model further on the rows that its hook has captured."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace

import numpy as np
import pandas as pd

from lakeml.config import loading
from lakeml.config.schema import Config, ModelConfig, TaskConfig
from lakeml.data.datasets import Dataset, Split, dataset
from lakeml.errors import LakemlError
from lakeml.history.points import LABEL_TIME, TIME
from lakeml.kernel.hook_definition import HookDefinition
from lakeml.models.model import Model
from lakeml.models.training import train


@dataclass(frozen=True)
class Labels:
    """Where captured rows have their label, and how long after the prediction it becomes known."""

    column: str = "label"
    scored: str | None = "scored"
    is_later: bool = False
    # The longest that a later label takes, or 0 if it has no deadline.
    deadline_ns: int = 0


def captured_dataset(rows: pd.DataFrame, labels: Labels, model: Model) -> Dataset:
    """Split captured rows by time, so that no training label looks into the validation rows."""
    if labels.is_later:
        # A capture holds the outcomes of some period, so its newest predictions all have an early
        # outcome. With a deadline, a split by the outcome's time avoids that bias at a bounded gap.
        rows = rows.sort_values(LABEL_TIME if labels.deadline_ns else TIME, kind="stable")
    rows = rows.reset_index(drop=True).assign(_row=np.arange(len(rows)))
    name = model.provenance.get("task", "live")
    task = TaskConfig(name, model.features, labels.column, labels.scored, "_row", 0.2, 0.01)
    task = replace(task, regression=model.head == "regression", may_be_missing=model.may_be_missing)
    data = dataset(rows, task)
    if not labels.is_later:
        return data
    start = rows[TIME][data.validation.x.index].min()
    is_known = (rows[LABEL_TIME][data.train.x.index] < start).to_numpy(bool)
    if is_known.sum() < len(data.validation):
        raise LakemlError(
            f"only {is_known.sum():,} rows had their label before the validation rows began: "
            "if this persists, raise adapt.window_s or adapt.rows"
        )
    return replace(data, train=Split(data.train.x[is_known], data.train.y[is_known]))


def hyperparameters(config: Config, init: Model) -> ModelConfig:
    """Return the hyperparameters that a model was trained with, except those the user has set."""
    defaults = asdict(loading.load("model", "general", ModelConfig))
    stored = {k: v for k, v in init.provenance.get("training", {}).items() if k in defaults}
    changed = {
        key: value
        for key, value in asdict(config.model).items()
        if value != defaults[key] or f"model.{key}" in config.overridden
    }
    # An imported network records no hyperparameters, so gets small steps and no class weights.
    cautious = asdict(loading.load("model", "mllb", ModelConfig))
    return replace(ModelConfig(**cautious | stored | changed), device=config.model.device)


def retrain(config: Config, data: Dataset, init: Model, settings: Mapping[str, str]) -> Model:
    """Train ``init`` further with its own hyperparameters, except those that the user has set.

    ``settings`` has the present values of the kernel settings that the model depends on.
    """
    hook = replace(HookDefinition.from_provenance(init.provenance), settings=settings)
    # The first model's task says how to label a recorded trace, which `lakeml evaluate` needs.
    data = replace(data, hook=hook, task_keys=init.provenance.get("task_keys") or data.task_keys)
    data = replace(data, slot=init.provenance.get("slot", {}))
    return train(data, hyperparameters(config, init), config.quantize, config.seed, init)
