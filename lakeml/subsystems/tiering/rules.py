"""The policies that train nothing."""

import numpy as np

from lakeml.subsystems.tiering.accesses import Accesses
from lakeml.subsystems.tiering.epoch import Epoch, padded
from lakeml.subsystems.tiering.simulator import Policy


class FirstTouch(Policy):
    def predict(self, epoch: Epoch) -> np.ndarray:
        return np.zeros(len(epoch.pages))


class Lru(Policy):
    def predict(self, epoch: Epoch) -> np.ndarray:
        return np.asarray(epoch.last + 1)


class History(Policy):
    def predict(self, epoch: Epoch) -> np.ndarray:
        return epoch.counts


class MovingAverage(Policy):
    def __init__(self, weight: float = 0.2) -> None:
        self._weight, self._average = weight, np.zeros(0)

    def predict(self, epoch: Epoch) -> np.ndarray:
        old = padded(self._average, len(epoch.pages))
        self._average = (1 - self._weight) * old + self._weight * epoch.counts
        return np.asarray(self._average)


class Oracle(Policy):
    """Knows the next epoch's counts, also of pages that nothing has pointed to yet."""

    def __init__(self, accesses: Accesses) -> None:
        self._ahead, self._pages = iter(accesses.epochs()), len(accesses.pages)
        next(self._ahead)

    def predict(self, epoch: Epoch) -> np.ndarray:
        return padded(next(self._ahead).counts, self._pages)
