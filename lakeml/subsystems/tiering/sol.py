"""SOL (Wang et al., ASPLOS 2022), with the batches and the five scan rates that Wave gives it."""

import time
from collections.abc import Iterable

import numpy as np

from lakeml.subsystems.tiering.epoch import Epoch, padded
from lakeml.subsystems.tiering.simulator import Policy

__all__ = ["SAMPLING", "loop_ms", "page_out_shares"]

BATCH_PAGES = 64
# For a live run: the time between scans in ms, and the scans per epoch, one for each slot.
SAMPLING = (10, 64)
# The scan periods, in 64ths of an epoch. The paper has 0.6 to 9.6 s, in epochs of 38.4 s.
PERIODS = np.array([1, 2, 4, 8, 16])
# The share of used pages' bits that a scan should find set. Fewer waste scans; more saturate them.
_WELL_SAMPLED = (0.3, 0.8)
# A batch's evidence decays by this factor in each epoch, so that its scan period can change.
_DECAY = 0.9
_FIRST_SLOTS = np.array([sum(1 << i for i in range(0, 64, p)) for p in PERIODS.tolist()], np.uint64)


def bits_seen(slots: np.ndarray, arms: np.ndarray) -> np.ndarray:
    """Return how many of the epoch's scans find each page's accessed bit set."""
    for arm, period in enumerate(PERIODS[:-1].tolist()):
        slots = np.where(arms > arm, slots | slots >> np.uint64(period), slots)
    return np.asarray(np.bitwise_count(slots & _FIRST_SLOTS[arms]), np.int64)


class Sol(Policy):
    """Scores a page by the accessed bits that scans find in its batch, on average.

    Thompson sampling chooses each batch's scan period. The periods are the bandit's arms.
    """

    def __init__(self) -> None:
        self.scans: list[int] = []
        self._batch = np.empty(0, np.int64)
        self._numbers: dict[int, int] = {}
        self._planned: np.ndarray | None = None
        # For each batch and period, how often it sampled well, and how often not.
        self._evidence = np.empty((0, len(PERIODS), 2))

    def fit(self, epochs: Iterable[Epoch], seed: int) -> None:
        self._rng = np.random.default_rng(seed)

    def _add_pages(self, pages: np.ndarray) -> None:
        numbers, first, batch = np.unique(
            pages[len(self._batch) :] // BATCH_PAGES, return_index=True, return_inverse=True
        )
        if len(numbers):
            for number in numbers[np.argsort(first)].tolist():
                self._numbers.setdefault(number, len(self._numbers))
            places = np.array([self._numbers[number] for number in numbers.tolist()])
            self._batch = np.append(self._batch, places[batch])
            self._evidence = padded(self._evidence, len(self._numbers))

    def _draw(self) -> np.ndarray:
        return np.asarray(
            self._rng.beta(1 + self._evidence[..., 0], 1 + self._evidence[..., 1]).argmax(axis=1)
        )

    def plan(self) -> np.ndarray:
        """Choose the next epoch's scan periods now, and return the log2 of each page's period."""
        self._planned = self._draw()
        return np.asarray(self._planned[self._batch])

    def predict(self, epoch: Epoch) -> np.ndarray:
        self._add_pages(epoch.pages)
        count, exists = len(self._numbers), epoch.last >= 0
        arms = self._draw() if self._planned is None else padded(self._planned, count)
        used = np.flatnonzero(epoch.counts)
        batch = self._batch[used]
        bits = np.bincount(batch, bits_seen(epoch.slots[used], arms[batch]), count)
        scans, sizes = 64 // PERIODS[arms], np.bincount(self._batch, exists, count)
        self.scans.append(int(scans @ (sizes > 0)))

        share = bits / (scans * np.maximum(np.bincount(batch, minlength=count), 1))
        too_often = (share < _WELL_SAMPLED[0]) & (arms < len(PERIODS) - 1)
        too_seldom = (share > _WELL_SAMPLED[1]) & (arms > 0)
        self._evidence *= _DECAY
        self._evidence[np.arange(count), arms, (too_often | too_seldom).astype(int)] += 1
        return np.asarray((bits / np.maximum(sizes, 1))[self._batch] * exists)


def loop_ms(pages: int, seed: int) -> float:
    """Time one round of SOL's sampling and classification, with a fifth of the pages in use."""
    rng, sol = np.random.default_rng(seed), Sol()
    counts = (np.arange(pages) < pages // 5).astype(np.int64)
    slots = rng.integers(0, 2**63, pages).astype(np.uint64) * counts.astype(np.uint64)
    epoch = Epoch(0, np.arange(pages, dtype=np.uint64), counts, np.zeros(pages, np.int64), slots)
    sol.fit((), seed)
    sol.predict(epoch)
    began = time.thread_time_ns()
    sol.predict(epoch)
    return (time.thread_time_ns() - began) / 1e6


def page_out_shares(epochs: Iterable[Epoch], seed: int) -> dict[str, float]:
    """Return the mean shares of pages that SOL would page out, and that would fault in again."""
    sol, cold, outs, faults = Sol(), np.zeros(0, bool), [], []
    sol.fit((), seed)
    for epoch in epochs:
        exists = epoch.last >= 0
        faults.append(np.count_nonzero(epoch.counts[: len(cold)][cold]) / exists.sum())
        cold = exists & (sol.predict(epoch) <= 0)
        outs.append(cold.sum() / exists.sum())
    return {"paged_out": float(np.mean(outs[2:])), "faulted_in": float(np.mean(faults[3:]))}
