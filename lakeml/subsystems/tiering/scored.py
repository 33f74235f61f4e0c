"""A quantized model as a policy."""

import numpy as np

from lakeml.models.model import Model
from lakeml.subsystems.tiering.epoch import Epoch
from lakeml.subsystems.tiering.simulator import Policy
from lakeml.subsystems.tiering.tracker import FEATURES, Tracker


def model_scores(model: Model, rows: np.ndarray) -> np.ndarray:
    """The engine's own integers, which the module ranks by too. Whole features need no scaling."""
    if model.features != FEATURES:
        rows = rows.take([FEATURES.index(name) for name in model.features], axis=1)
    return np.asarray(model.engine.infer(rows)[:, 0])


class Scored(Policy):
    """A quantized model of the tracker's features. It may be kept to pages that have been used."""

    def __init__(self, model: Model, only_touched: bool = False) -> None:
        self._model, self._only_touched, self._tracker = model, only_touched, Tracker()

    def predict(self, epoch: Epoch) -> np.ndarray:
        scores = model_scores(self._model, self._tracker.features(epoch))
        return np.where(epoch.last < 0, 0, scores) if self._only_touched else scores
