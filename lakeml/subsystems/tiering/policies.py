"""Policies that read the epochs themselves, and the policy that scores pages by a model."""

from typing import TYPE_CHECKING

import numpy as np

from lakeml.errors import LakemlError
from lakeml.kernel.abi import MISSING
from lakeml.models.model import Model
from lakeml.subsystems.tiering.epoch import Epoch, padded
from lakeml.subsystems.tiering.placement import Settings
from lakeml.subsystems.tiering.simulator import Policy
from lakeml.subsystems.tiering.tracker import FEATURES, Tracker

if TYPE_CHECKING:
    from lakeml.subsystems.tiering.accesses import Accesses


class FirstTouch(Policy):
    """Never moves a page."""

    def predict(self, epoch: Epoch) -> np.ndarray:
        return np.zeros(len(epoch.pages))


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


class Clairvoyant(Policy):
    """Ranks pages by their counts in the next epoch, including pages that are not yet known."""

    def __init__(self, accesses: "Accesses") -> None:
        self._ahead, self._pages = iter(accesses.epochs()), len(accesses.pages)
        next(self._ahead)

    def predict(self, epoch: Epoch) -> np.ndarray:
        return padded(next(self._ahead).counts, self._pages)


def _decisions(model: Model, rows: np.ndarray) -> np.ndarray:
    if model.features != FEATURES:
        rows = rows.take([FEATURES.index(name) for name in model.features], axis=1)
    decisions = np.asarray(model.engine.infer(rows)[:, 0])
    if (decisions == MISSING).any():
        raise LakemlError(
            "a page has a feature whose value the model's embedding lacks, so the pages cannot be "
            "ranked: give the embedding a row for every value"
        )
    return decisions


def predicted_counts(model: Model, rows: np.ndarray) -> np.ndarray:
    """Return the accesses per epoch that the quantized model predicts for each feature vector."""
    unit = model.parts.score_unit if model.head == "regression" else 1
    return model.to_label_units(_decisions(model, rows) * unit)


class Scored(Policy):
    """Scores pages by a model as the module does: by its counts, or else by its raw scores."""

    def __init__(self, model: Model) -> None:
        self._model, self._tracker = model, Tracker()
        self._predict = predicted_counts if Settings.of(model.provenance).move_cost else _decisions

    def predict(self, epoch: Epoch) -> np.ndarray:
        return self._predict(self._model, self._tracker.features(epoch))

    def page_signs(self, move_cost: int) -> np.ndarray:
        """Return the signs by which the module chooses the pages to run the model on."""
        return self._tracker.signs(move_cost)
