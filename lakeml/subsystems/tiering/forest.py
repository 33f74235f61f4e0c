"""Fits trees to access counts, which span more digits than an integer forest's leaves hold."""

import numpy as np
from sklearn.ensemble import RandomForestRegressor

from lakeml.config.schema import ModelConfig
from lakeml.data.datasets import Dataset
from lakeml.models.model import Model
from lakeml.models.objective import Objective
from lakeml.models.quantizer import quantize
from lakeml.models.training import record_provenance
from lakeml.models.trees import LEAF_BITS


def fit_forest(data: Dataset, config: ModelConfig, seed: int) -> Model:
    """Return a quantized forest, or a single tree if that is the config's kind.

    A leaf of idle pages can hold a billionth of a busy page's count, which is too little to affect
    a move. The leaves are rounded to the integer forest's resolution, so it always matches exactly.
    """
    is_forest = config.kind == "forest"
    forest = RandomForestRegressor(
        config.trees if is_forest else 1,
        bootstrap=config.bootstrap and is_forest,
        max_depth=config.max_depth,
        min_samples_leaf=config.min_samples_leaf,
        random_state=seed,
    )
    rows = data.train
    forest.fit(rows.x, rows.y, Objective(data, config).row_weights(rows, np.float64))
    trees = [estimator.tree_ for estimator in forest.estimators_]
    unit = max(tree.value.max() for tree in trees) / 2**LEAF_BITS or 1.0
    for tree in trees:
        tree.value[:] = unit * np.round(tree.value / unit)

    model = quantize(forest, rows.x, precision="exact")
    hyperparameters = {key: getattr(config, key) for key in config.used_keys}
    model.provenance["training"] = hyperparameters | {"rows": len(rows), "seed": seed}
    record_provenance(model, data)
    return model
