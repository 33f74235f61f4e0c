"""The workloads that are forests."""

from collections.abc import Callable
from importlib.util import find_spec

import numpy as np
import pandas as pd
from sklearn.datasets import make_classification

from lakeml.bench.workloads import Workload
from lakeml.models.arrays import as_floats, columns_of
from lakeml.models.model import Model
from lakeml.models.quantizer import quantize

# Returns a forest, the rows that it was fitted on, and other rows to time it on.
FitForest = Callable[[], tuple[Model, pd.DataFrame, pd.DataFrame]]

BOOSTED = "forest"
_ROWS, _FEATURES, _TREES, _LEAVES = 32768, 24, 100, 31


def can_fit_boosted() -> bool:
    """Return whether the packages that ``fit_boosted`` needs are installed."""
    return all(map(find_spec, ("lightgbm", "treelite")))


def fit_boosted() -> tuple[Model, pd.DataFrame, pd.DataFrame]:
    """Fit a LightGBM classifier of that library's default size, on synthetic counts."""
    import lightgbm

    x, y = make_classification(_ROWS, _FEATURES, n_informative=16, random_state=0)
    rows = pd.DataFrame(np.round(1000 * np.exp(x / x.std(axis=0))).astype(np.int64)).add_prefix("x")
    fitted, timed = rows[: _ROWS // 2], rows[_ROWS // 2 :]
    options = {"objective": "binary", "num_leaves": _LEAVES, "num_threads": 1, "verbose": -1}
    booster = lightgbm.train(options, lightgbm.Dataset(fitted, y[: len(fitted)]), _TREES)
    return quantize(booster, fitted), fitted, timed


def fitted_forest(name: str, fit: FitForest) -> Workload:
    """Fit a forest, and return it as a workload."""
    model, *frames = fit()
    allowed = np.isin(model.features, model.may_be_missing)
    calibration, timed = (columns_of(frame, model.features, allowed) for frame in frames)
    return Workload(name, {model.precision: model}, timed, as_floats(calibration))
