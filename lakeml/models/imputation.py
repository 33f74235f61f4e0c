"""Lets the models that cannot learn from missing values train on a dataset that has them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from lakeml.data.datasets import Dataset
from lakeml.errors import LakemlError
from lakeml.models.missing import MissingRules, with_fills
from lakeml.models.model import Model


def medians(data: Dataset) -> dict[str, Any]:
    """Return the median training value of each feature that may be missing."""
    present = {name: data.train.x[name].dropna().sort_values() for name in data.may_be_missing}
    for name in (name for name, values in present.items() if values.empty):
        raise LakemlError(f"feature {name} is missing in every training row: leave it out")
    # It is one of the values, so a feature of integers stays one.
    return {name: values.iloc[len(values) // 2] for name, values in present.items()}


def imputed(data: Dataset, fills: dict[str, Any]) -> Dataset:
    """Return the dataset with these values in place of its features' missing ones."""
    if not fills:
        return data
    train, validation, test = (
        replace(split, x=split.x.fillna(fills))
        for split in (data.train, data.validation, data.test)
    )
    return replace(data, train=train, validation=validation, test=test, may_be_missing=[])


def imputing(network: Model, fills: dict[str, Any]) -> Model:
    """Return the network that puts these values in place of missing ones by itself."""
    if not fills:
        return network
    is_taken = np.isin(network.features, list(fills))
    values = np.array([fills.get(name, np.nan) for name in network.features], np.float64)
    integer = with_fills(network.parts.integer, MissingRules(is_taken, is_taken, values))
    return Model(replace(network.parts, integer=integer))


@dataclass(frozen=True)
class Imputing:
    """A baseline that was fitted on imputed rows, and so gets only such rows."""

    baseline: Any
    fills: dict[str, Any]

    @property
    def name(self) -> str:
        """The name of the baseline, if it is a rule."""
        return str(self.baseline.name)

    def predict(self, rows: pd.DataFrame) -> np.ndarray:
        """Return the baseline's prediction for each row."""
        return np.asarray(self.baseline.predict(rows.fillna(self.fills)))
