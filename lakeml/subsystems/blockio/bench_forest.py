"""The workload slow_reads of `lakeml bench`."""

import pandas as pd

from lakeml.config.schema import Config
from lakeml.models.model import Model
from lakeml.subsystems.blockio.params import PredictConfig
from lakeml.subsystems.blockio.predictors import load_datasets, tune
from lakeml.system.files import bundled_trace


def fit() -> tuple[Model, pd.DataFrame, pd.DataFrame]:
    """Return the forest of experiment=linnos_predict, with its training and its other rows."""
    config, params = Config(), PredictConfig(policies=["lakeml"])
    reads, datasets = load_datasets(bundled_trace("blockio-6.12"), params, config.seed)
    data = datasets["lakeml"]
    best = tune(data, reads.latency_ns, config, config.model.max_epochs)[0]
    return best.fit(config.seed), data.train.x, pd.concat([data.validation.x, data.test.x])
