"""Two tiers of memory. After each epoch a policy scores the pages, and the best become fast."""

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
    """A new one is made for each run. It may not know which pages are fast."""

    def fit(self, epochs: Iterable[Epoch], seed: int) -> None:
        """Learn from the training epochs."""

    def predict(self, epoch: Epoch) -> np.ndarray:
        """A score for each known page. It is called for every epoch in turn, from the first."""
        raise NotImplementedError


@dataclass
class Tier:
    """The lists have an entry for each epoch. Its migrations are those made just before it."""

    capacity: int
    fast: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))
    hits: list[int] = field(default_factory=list)
    migrations: list[int] = field(default_factory=lambda: [0])

    def serve(self, epoch: Epoch, fresh: np.ndarray) -> None:
        """While there is room, a page is fast from its first use."""
        self.fast = padded(self.fast, len(epoch.pages))
        room = self.capacity - np.count_nonzero(self.fast)
        self.fast[fresh[~self.fast[fresh]][:room]] = True
        self.hits.append(int(epoch.counts @ self.fast[: len(epoch.counts)]))

    def place(self, scores: np.ndarray, last: np.ndarray) -> None:
        scores, last = np.ascontiguousarray(scores, np.float64), padded(last, len(scores), -1)
        self.fast, scratch = padded(self.fast, len(scores)), np.empty(len(scores), np.uint32)
        arrays = (pointer(scores), pointer(last), len(scores), pointer(scratch))
        self.migrations.append(lib.lakeml_tier_place(pointer(self.fast), self.capacity, *arrays))


def _scores(policy: Policy, epoch: Epoch, most: int) -> np.ndarray:
    """Only a policy that knows the future has scores for more than the known pages."""
    scores = np.asarray(policy.predict(epoch), np.float64)
    if scores.shape not in (epoch.pages.shape, (most,)) or np.isnan(scores).any():
        raise LakemlError(
            f"{type(policy).__name__}.predict must give a number for each of the "
            f"{len(epoch.pages):,} pages, and no NaN; after epoch {epoch.number} it did not"
        )
    return scores


def simulate(accesses: "Accesses", policy: Policy, capacities: Sequence[int]) -> list[Tier]:
    """A fast tier of each capacity. They all follow the same scores."""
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
