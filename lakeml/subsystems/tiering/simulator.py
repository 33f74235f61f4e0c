"""Simulates two tiers of memory: a policy scores the pages, and the module's code places them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from lakeml.errors import LakemlError
from lakeml.subsystems.tiering.epoch import Epoch, padded
from lakeml.subsystems.tiering.params import TiersConfig
from lakeml.subsystems.tiering.placement import FREE_MOVES, Offer, Settings, Tiers

# The memory agent imports this module, and should start without pandas.
if TYPE_CHECKING:
    from lakeml.subsystems.tiering.accesses import Accesses, Epochs


class Policy:
    """Scores pages for placement. Each run makes a new one, which never sees the placement."""

    def fit(self, epochs: Iterable[Epoch], seed: int) -> None:
        """Learn from the training epochs."""

    def predict(self, epoch: Epoch) -> np.ndarray:
        """Return a score for each known page. This is called after every epoch, in order."""
        raise NotImplementedError


def _scores(policy: Policy, epoch: Epoch, most: int) -> np.ndarray:
    """Return the policy's scores. Raise unless each known page, or each of ``most``, has one."""
    scores = np.asarray(policy.predict(epoch), np.float64)
    if scores.shape not in (epoch.pages.shape, (most,)) or np.isnan(scores).any():
        raise LakemlError(
            f"{type(policy).__name__}.predict must give a number for each of the "
            f"{len(epoch.pages):,} pages, and no NaN; after epoch {epoch.number} it did not"
        )
    return scores


def replay(
    epochs: "Epochs",
    policies: Sequence[Policy],
    tiers: Sequence[tuple[int, Settings]],
    promote_untouched: bool = False,
) -> list[Tiers]:
    """Replay epochs under each policy, with each of the given capacities and settings."""
    pages = epochs.accesses.pages
    placed = [Tiers(len(pages), tiers) for _ in policies]
    by_address, recency = np.argsort(pages), np.full(len(pages), -1)
    # The module knows in which epoch a page was last used. Kleio's placement knows the very access.
    knows_access = all(settings == FREE_MOVES for _, settings in tiers)
    for epoch, fresh in epochs.accesses.replay(len(epochs)):
        for tier in placed:
            tier.serve(epoch.counts, fresh)
        if epoch.number + 1 == len(epochs):
            break
        used = np.flatnonzero(epoch.counts)
        recency[used] = epoch.last[used] if knows_access else epoch.number
        # A policy may change what it is given, so the offer has a copy.
        counts = padded(epoch.counts, len(pages)).copy()
        offer = Offer(by_address[recency[by_address] >= 0], recency, counts, len(fresh))
        for policy, tier in zip(policies, placed, strict=True):
            scores = _scores(policy, epoch, len(pages))
            if promote_untouched:
                offer = replace(offer, ids=by_address[by_address < len(scores)])
            tier.place(scores, offer, getattr(policy, "page_signs", None))
    return placed


def simulate(
    accesses: "Accesses",
    policy: Policy,
    capacities: Sequence[int],
    settings: Settings = FREE_MOVES,
    promote_untouched: bool = False,
) -> Tiers:
    """Replay a whole trace under a policy, with a fast tier of each capacity."""
    tiers = [(capacity, settings) for capacity in capacities]
    return replay(accesses.epochs(), [policy], tiers, promote_untouched)[0]


def run_ns(tiers: Tiers, accesses: "Accesses", first: int, options: TiersConfig) -> np.ndarray:
    """Return each tier's time for the accesses, migrations and epochs from ``first`` on."""
    hits, end = np.sum(tiers.hits[first:], axis=0), len(tiers.hits)
    misses = accesses.bounds[end] - accesses.bounds[first] - hits
    moving = np.sum(tiers.migrations[first:], axis=0) * options.migration_ns
    fixed = (end - first) * options.epoch_ns
    return np.asarray(hits * options.fast_ns + misses * options.slow_ns + moving + fixed, float)
