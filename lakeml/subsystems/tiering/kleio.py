"""Kleio (Doudali et al., HPDC 2019): an LSTM for each page that the history rule serves worst."""

import copy
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from lakeml.models.training import torch_device
from lakeml.offload.caller import Caller
from lakeml.subsystems.tiering import lstms
from lakeml.subsystems.tiering.accesses import Accesses
from lakeml.subsystems.tiering.epoch import Epoch, padded
from lakeml.subsystems.tiering.placement import FREE_MOVES, Offer, Tiers
from lakeml.subsystems.tiering.policies import Clairvoyant
from lakeml.subsystems.tiering.simulator import Policy

_VALIDATION_SHARE = 0.2
_MODEL = "kleio"
# About the peak of one core with AVX-512, so the LSTMs are charged less than they would take.
_MULTIPLY_ADDS_PER_NS = 32


class Worker(NamedTuple):
    """The worker that runs the LSTMs, and the folder through which it gets their weights."""

    caller: Caller
    folder: Path


def ranked_pages(epochs: Iterable[Epoch], capacity: int) -> np.ndarray:
    """Rank pages by accesses times the number of epochs in which the history rule missed them."""
    pages = max(len(epoch.pages) for epoch in epochs)
    tiers = Tiers(pages, [(capacity, FREE_MOVES)])
    accesses, misplaced = np.zeros((2, pages), np.int64)
    for epoch in epochs:
        # The best placement for an epoch is the one that the history rule gives the next.
        counts, by_history = padded(epoch.counts, pages), tiers.fast[0].copy()
        tiers.place(counts, Offer(np.flatnonzero(epoch.last >= 0), epoch.last, counts))
        accesses += counts
        misplaced += tiers.fast[0] & ~by_history & (counts > 0)
    benefit = accesses * misplaced
    return np.argsort(-benefit, kind="stable")[: np.count_nonzero(benefit)]


def _counts_of(epoch: Epoch, ids: np.ndarray) -> np.ndarray:
    return np.asarray(epoch.counts.take(ids, mode="clip") * (ids < len(epoch.counts)))


class Kleio(Policy):
    """Predicts the counts of the chosen pages by LSTMs, and those of all others by history.

    Without ``validates`` no epochs are held out for validation, as in the paper.
    """

    def __init__(
        self, capacity: int, pages: int, width: int, device: str, validates: bool = True
    ) -> None:
        self._capacity, self._pages, self._width = capacity, pages, width
        self._device, self._validates = torch_device(device), validates
        self._worker: Caller | None = None

    def fit(self, epochs: Iterable[Epoch], seed: int) -> None:
        self.chosen = ranked_pages(epochs, self._capacity)[: self._pages]
        series = np.column_stack([_counts_of(epoch, self.chosen) for epoch in epochs])
        self._scale = series.max(axis=1, initial=1)
        scaled = torch.tensor(
            series / self._scale[:, None], dtype=torch.float32, device=self._device
        )
        held = round(series.shape[1] * _VALIDATION_SHARE) * self._validates
        self._weights = lstms.train(scaled, self._width, held, seed)
        self._recent = np.zeros((len(self.chosen), lstms.STEPS), np.float32)

    def limited_to(self, pages: int, worker: Worker | None, stem: str) -> "Kleio":
        """Return a fresh copy with only the first pages' LSTMs, which run on the worker if any.

        The worker holds one set of weights at a time, and loads it from ``STEM.safetensors``.
        """
        fewer = copy.copy(self)
        fewer.chosen, fewer._scale = self.chosen[:pages], self._scale[:pages]
        fewer._weights = [tensor[:pages] for tensor in self._weights]
        fewer._recent = np.zeros_like(self._recent[:pages])
        if worker and len(fewer.chosen):
            path = worker.folder / f"{stem}.safetensors"
            worker.caller.register(_MODEL, lstms.save(fewer._weights, path))
            fewer._worker = worker.caller
        return fewer

    def inference_ns(self, each_ns: float | None) -> float:
        """Return an epoch's inference time: ``each_ns`` for each LSTM, or by their arithmetic."""
        # Each of the two layers has four gates, which read its input and its hidden units.
        multiply_adds = lstms.STEPS * 4 * self._width * (1 + 3 * self._width)
        least_ns = multiply_adds / _MULTIPLY_ADDS_PER_NS
        return len(self.chosen) * (least_ns if each_ns is None else each_ns)

    def _next_counts(self) -> np.ndarray:
        if self._worker:
            return self._worker.predict(_MODEL, self._recent, outputs=1)
        inputs = torch.tensor(self._recent[:, None], device=self._device)
        return lstms.forward(self._weights, inputs).cpu().numpy()

    def predict(self, epoch: Epoch) -> np.ndarray:
        self._recent = np.roll(self._recent, -1, axis=1)
        self._recent[:, -1] = _counts_of(epoch, self.chosen) / self._scale
        counts = self._next_counts()[:, 0] * self._scale
        scores, known = epoch.counts.astype(float), self.chosen < len(epoch.pages)
        scores[self.chosen[known]] = counts[known].round().clip(0)
        return scores


class Coeus(Clairvoyant):
    """Kleio as its public simulator, Coeus, has it: the chosen pages get their true next counts."""

    def __init__(self, accesses: Accesses, chosen: np.ndarray) -> None:
        super().__init__(accesses)
        self._chosen = chosen

    def predict(self, epoch: Epoch) -> np.ndarray:
        future = super().predict(epoch)
        scores = padded(epoch.counts, len(future)).copy()
        scores[self._chosen] = future[self._chosen]
        return scores
