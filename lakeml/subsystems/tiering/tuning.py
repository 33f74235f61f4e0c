"""Chooses the placement's settings for any policy, by its run time on the validation epochs."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lakeml.subsystems.tiering.accesses import Epochs
from lakeml.subsystems.tiering.params import MAX_MOVE_COST, TiersConfig
from lakeml.subsystems.tiering.placement import Settings
from lakeml.subsystems.tiering.simulator import Policy, replay, run_ns

# The last part of the training epochs, on which rules, models and settings are chosen.
VALIDATION_SHARE = 0.4
# The first among equals wins. Headroom costs nothing while no new pages come, and pays if they do.
HEADROOMS = (2, 1, 4, 0)
HORIZONS = (1, 2, 4, 8, 16, 32, 64)


@dataclass(frozen=True)
class Tuned:
    """A policy's best settings, and its run time with them on the validation epochs."""

    name: str
    settings: Settings
    validation_ns: float

    def __str__(self) -> str:
        return f"{self.name}, {self.settings}"


def fastest(tries: Iterable[Tuned]) -> Tuned:
    """Return the one with the least validation time, and the first among equals."""
    return min(tries, key=lambda tuned: tuned.validation_ns)


def first_validation_epoch(training_epochs: int) -> int:
    """Return the number of the epoch with which validation starts."""
    return round(training_epochs * (1 - VALIDATION_SHARE))


def _move_cost(options: TiersConfig, horizon: int) -> int:
    """Return the accesses that a page must be expected to have within the horizon, to be moved."""
    saving = options.slow_ns - options.fast_ns
    break_even = options.migration_ns / saving if saving > 0 else math.inf
    return math.ceil(min(max(break_even, options.min_count * horizon), MAX_MOVE_COST))


def tune(
    epochs: Epochs,
    policies: Mapping[str, Policy],
    capacity: int,
    options: TiersConfig,
    estimate_epochs: Sequence[int] = (0,),
    inference_ns: float = 0,
) -> dict[str, Tuned]:
    """Replay the training epochs with every horizon and headroom, and return each policy's best."""
    grid = [
        Settings(_move_cost(options, horizon), horizon, headroom, span)
        for span in estimate_epochs
        for headroom in HEADROOMS
        for horizon in HORIZONS
    ]
    tiers = [(capacity, settings) for settings in grid]
    placed = replay(epochs, [*policies.values()], tiers, options.promote_untouched)
    first, best = first_validation_epoch(len(epochs)), {}
    for name, tier in zip(policies, placed, strict=True):
        times = run_ns(tier, epochs.accesses, first, options)
        times += inference_ns * np.sum(tier.inferences[first:], axis=0)
        best[name] = Tuned(name, grid[times.argmin()], float(times.min()))
    return best
