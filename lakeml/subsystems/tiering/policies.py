"""The rules for placing pages, and the policy that ranks them by a quantized model."""

from typing import TYPE_CHECKING

import numpy as np

from lakeml.models.model import Model
from lakeml.subsystems.tiering.epoch import Epoch, padded
from lakeml.subsystems.tiering.simulator import Policy
from lakeml.subsystems.tiering.tracker import FEATURES, Tracker

if TYPE_CHECKING:
    from lakeml.subsystems.tiering.accesses import Accesses


class FirstTouch(Policy):
    """Never moves a page."""

    def predict(self, epoch: Epoch) -> np.ndarray:
        return np.zeros(len(epoch.pages))


class Lru(Policy):
    """Prefers the most recently used pages."""

    def predict(self, epoch: Epoch) -> np.ndarray:
        return np.asarray(epoch.last + 1)


class History(Policy):
    """Prefers the pages with the most accesses in the last epoch."""

    def predict(self, epoch: Epoch) -> np.ndarray:
        return epoch.counts


class MovingAverage(Policy):
    """Ranks pages by an exponential moving average of their access counts."""

    def __init__(self, weight: float = 0.2) -> None:
        self._weight, self._average = weight, np.zeros(0)

    def predict(self, epoch: Epoch) -> np.ndarray:
        old = padded(self._average, len(epoch.pages))
        self._average = (1 - self._weight) * old + self._weight * epoch.counts
        return np.asarray(self._average)


class Oracle(Policy):
    """Ranks pages by their counts in the next epoch, including pages that are not yet known."""

    def __init__(self, accesses: "Accesses") -> None:
        self._ahead, self._pages = iter(accesses.epochs()), len(accesses.pages)
        next(self._ahead)

    def predict(self, epoch: Epoch) -> np.ndarray:
        return padded(next(self._ahead).counts, self._pages)


def model_scores(model: Model, rows: np.ndarray) -> np.ndarray:
    """Return the model's integer score for each feature vector, as the module computes it."""
    if model.features != FEATURES:
        rows = rows.take([FEATURES.index(name) for name in model.features], axis=1)
    return np.asarray(model.engine.infer(rows)[:, 0])


class Scored(Policy):
    """Ranks pages by a model's scores. With ``only_touched``, it never promotes an unused page."""

    def __init__(self, model: Model, only_touched: bool = False) -> None:
        self._model, self._only_touched, self._tracker = model, only_touched, Tracker()

    def predict(self, epoch: Epoch) -> np.ndarray:
        scores = model_scores(self._model, self._tracker.features(epoch))
        return np.where(epoch.last < 0, 0, scores) if self._only_touched else scores
