"""Simulates two tiers of memory: after each epoch, the pages with the best scores become fast."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from lakeml.engine.buffers import pointer
from lakeml.errors import LakemlError
from lakeml.subsystems.tiering._native import lib
from lakeml.subsystems.tiering.epoch import Epoch, padded

if TYPE_CHECKING:
    from lakeml.subsystems.tiering.accesses import Accesses


class Policy:
    """Scores pages for placement. Each run makes a new one, which never sees the placement."""

    def fit(self, epochs: Iterable[Epoch], seed: int) -> None:
        """Learn from the training epochs."""

    def predict(self, epoch: Epoch) -> np.ndarray:
        """Return a score for each known page. This is called after every epoch, in order."""
        raise NotImplementedError


@dataclass
class Tier:
    """A fast tier, with its hits in each epoch and the migrations just before each."""

    capacity: int
    fast: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))
    hits: list[int] = field(default_factory=list)
    migrations: list[int] = field(default_factory=lambda: [0])

    def serve(self, epoch: Epoch, fresh: np.ndarray) -> None:
        """Count an epoch's hits. While there is room, a page is fast from its first use."""
        self.fast = padded(self.fast, len(epoch.pages))
        room = self.capacity - np.count_nonzero(self.fast)
        self.fast[fresh[~self.fast[fresh]][:room]] = True
        self.hits.append(int(epoch.counts @ self.fast[: len(epoch.counts)]))

    def place(self, scores: np.ndarray, last: np.ndarray) -> None:
        """Fill the tier with the pages that have the best scores, and count the migrations."""
        scores, last = np.ascontiguousarray(scores, np.float64), padded(last, len(scores), -1)
        self.fast, scratch = padded(self.fast, len(scores)), np.empty(len(scores), np.uint32)
        arrays = (pointer(scores), pointer(last), len(scores), pointer(scratch))
        self.migrations.append(lib.lakeml_tier_place(pointer(self.fast), self.capacity, *arrays))


def _scores(policy: Policy, epoch: Epoch, most: int) -> np.ndarray:
    """Return the policy's scores. Raise unless each known page, or each of ``most``, has one."""
    scores = np.asarray(policy.predict(epoch), np.float64)
    if scores.shape not in (epoch.pages.shape, (most,)) or np.isnan(scores).any():
        raise LakemlError(
            f"{type(policy).__name__}.predict must give a number for each of the "
            f"{len(epoch.pages):,} pages, and no NaN; after epoch {epoch.number} it did not"
        )
    return scores


def simulate(accesses: "Accesses", policy: Policy, capacities: Sequence[int]) -> list[Tier]:
    """Replay a trace under a policy, and return a fast tier for each capacity."""
    tiers = [Tier(capacity) for capacity in capacities]
    for epoch, fresh in accesses.replay():
        for tier in tiers:
            tier.serve(epoch, fresh)
        if epoch.number + 1 < len(accesses.known):
            last = epoch.last.copy()  # The policy may change what it is given.
            scores = _scores(policy, epoch, len(accesses.pages))
            for tier in tiers:
                tier.place(scores, last)
    return tiers
