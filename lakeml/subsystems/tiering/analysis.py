"""Functions for studying a memory trace in a notebook."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from lakeml.config.schema import check_range
from lakeml.errors import LakemlError
from lakeml.subsystems.tiering.accesses import PAGE_SHIFT, load
from lakeml.subsystems.tiering.epoch import Epoch, padded
from lakeml.subsystems.tiering.params import TiersConfig
from lakeml.subsystems.tiering.policies import Clairvoyant, FirstTouch, History, MovingAverage
from lakeml.subsystems.tiering.simulator import simulate
from lakeml.system.files import PathLike

__all__ = ["Epoch", "counts", "hit_rates"]

_MAX_CELLS = 1 << 28
_RULES: dict[str, Callable[[], Any]] = {
    "first-touch": FirstTouch,
    "history": History,
    "moving-average": MovingAverage,
}


def counts(trace: pd.DataFrame | PathLike, epochs: int = 200) -> pd.DataFrame:
    """Return the access counts, with a row for each epoch and a column for each touched page."""
    check_range("epochs", epochs, 1, 100_000)
    accesses = load(trace, epochs)
    if epochs * len(accesses.pages) > _MAX_CELLS:
        raise LakemlError(f"the table would have over {_MAX_CELLS:,} cells: ask for fewer epochs")
    rows = np.stack([padded(epoch.counts, len(accesses.pages)) for epoch in accesses.epochs()])
    table = pd.DataFrame(rows, columns=accesses.pages << np.uint64(PAGE_SHIFT))
    return table.take(np.flatnonzero(rows.any(axis=0)), axis=1).sort_index(axis=1)


def hit_rates(
    trace: pd.DataFrame | PathLike,
    policies: Mapping[str, Callable[[], Any]],
    fast_shares: Sequence[float] = (0.2,),
    epochs: int = 200,
) -> pd.DataFrame:
    """Return the simulated hit rate of your policies and of the rules, by the fast tier's size.

    ``policies`` maps names to classes with a method ``predict(epoch)``. ``fast_shares`` are shares
    of the trace's pages. The hit rates are those of the last 30% of the epochs. Moves are free
    here, and `oracle`, which knows the next epoch's counts, has the highest hit rate that there is.
    """
    options = TiersConfig(epochs, fast_sweep=list(fast_shares), custom=dict(policies))
    accesses, first, rates = load(trace, epochs), options.training_epochs, {}
    makers = {**policies, **_RULES}
    makers["oracle"] = partial(Clairvoyant, accesses)
    for name, make in makers.items():
        if hasattr(policy := make(), "fit"):
            policy.fit(accesses.epochs(first), 0)
        capacities = [*map(accesses.capacity, fast_shares)]
        hits = simulate(accesses, policy, capacities, promote_untouched=True).hits[first:]
        rates[name] = np.sum(hits, axis=0) / (accesses.bounds[-1] - accesses.bounds[first])
    return pd.DataFrame(rates, pd.Index(fast_shares, name="fast_share"))
