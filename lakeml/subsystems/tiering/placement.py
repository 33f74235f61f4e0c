"""Fast tiers whose pages are placed by the module's own C code."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np

from lakeml.engine.buffers import pointer
from lakeml.subsystems.tiering._native import ffi, lib
from lakeml.subsystems.tiering.epoch import padded
from lakeml.subsystems.tiering.params import TieringParameters


@dataclass(frozen=True)
class Settings:
    """How scores become moves. Each field is the module's parameter of the same name.

    The defaults are Kleio's placement: the pages with the best scores are fast, whatever it costs.
    """

    move_cost: int = 0
    horizon: int = 1
    headroom: int = 0
    estimate_epochs: int = 0

    @classmethod
    def of(cls, provenance: Mapping[str, Any]) -> "Settings":
        """Return the settings that a push of the model with this provenance gives the module."""
        texts = TieringParameters.sysfs_from(provenance)
        values = {
            field.name: int(texts[TieringParameters.path(field.name)]) for field in fields(cls)
        }
        TieringParameters(**values).check()  # type: ignore[arg-type]
        return cls(**values)

    def record_in(self, provenance: dict[str, Any]) -> None:
        """Store the settings with a model."""
        TieringParameters(**asdict(self)).record_in(provenance)

    def __str__(self) -> str:
        return f"horizon {self.horizon}, headroom {self.headroom}"


FREE_MOVES = Settings()


@dataclass(frozen=True)
class Offer:
    """The pages that may move when an epoch has ended. The arrays after ``ids`` go by page id.

    Attributes:
        ids: Those pages, in the order of their addresses.
        recency: A number that is higher for a page that was used later. It breaks ties.
        counts: The accesses in the epoch.
        arrivals: The number of pages that are new in the epoch.
        most_moves: The limit on the migrations.
    """

    ids: np.ndarray
    recency: np.ndarray
    counts: np.ndarray
    arrivals: int = 0
    most_moves: int = 1 << 62


class Tiers:
    """Fast tiers side by side, each with a capacity and settings, that all get the same scores.

    Attributes:
        fast: For each tier and page, whether the page is in it.
        hits: For each epoch, each tier's hits.
        migrations: For each epoch, the pages that each tier has moved just before it.
        inferences: For each epoch, the scores that each tier has asked for just before it.
    """

    def __init__(self, pages: int, tiers: Sequence[tuple[int, Settings]]) -> None:
        self.fast = np.zeros((len(tiers), pages), bool)
        self.hits: list[np.ndarray] = []
        self.migrations = [np.zeros(len(tiers), np.int64)]
        self.inferences = [np.zeros(len(tiers), np.int64)]
        self._tiers = ffi.new(
            "struct lakeml_tier[]", [{"capacity": size, **asdict(given)} for size, given in tiers]
        )
        for tier, fast in zip(self._tiers, self.fast, strict=True):
            tier.fast = pointer(fast)
        on_demand = [tier for tier in self._tiers if tier.move_cost and tier.estimate_epochs]
        self._estimates = np.zeros((len(on_demand), pages), np.int64)
        self._signs = {tier.move_cost: np.zeros(pages, np.uint8) for tier in on_demand}
        for tier, estimates in zip(on_demand, self._estimates, strict=True):
            tier.estimates, tier.signs = pointer(estimates), pointer(self._signs[tier.move_cost])

    def start_from(self, fast: np.ndarray) -> None:
        """Put these pages, given as a mask, into every tier."""
        self.fast[:] = fast
        for tier in self._tiers:
            tier.held = np.count_nonzero(fast)

    def serve(self, counts: np.ndarray, fresh: np.ndarray) -> None:
        """Count an epoch's hits. While there is room, a page is fast from its first use."""
        used, hits = np.flatnonzero(counts), np.zeros(len(self.fast), np.int64)
        lib.lakeml_tiers_serve(
            *(self._tiers, len(hits), pointer(fresh), len(fresh)),
            *(pointer(used), pointer(counts), len(used), pointer(hits)),
        )
        self.hits.append(hits)

    def place(
        self, scores: np.ndarray, offer: Offer, signs: Callable[[int], np.ndarray] | None = None
    ) -> None:
        """Make the moves that the scores justify. On-demand scoring needs a tracker's ``signs``."""
        for move_cost, stored in self._signs.items():
            if signs is None:
                raise ValueError("only a policy with a tracker can be scored on demand")
            stored[:] = padded(signs(move_cost), len(stored))
        scores = np.ascontiguousarray(scores, np.float64)
        ids, *arrays = map(pointer, (offer.ids, scores, offer.recency, offer.counts))
        pages = [ids, len(offer.ids), *arrays, offer.arrivals, offer.most_moves]
        moves, inferences = np.zeros((2, len(self.fast)), np.int64)
        if lib.lakeml_tiers_place(
            *(self._tiers, len(moves), ffi.new("struct lakeml_scored *", pages)),
            *(pointer(moves), pointer(inferences)),
        ):
            raise MemoryError
        self.migrations.append(moves)
        self.inferences.append(inferences)
