"""The public functions for memory traces."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from lakeml.config.schema import check_range
from lakeml.errors import LakemlError
from lakeml.report.results import Results
from lakeml.subsystems.tiering.accesses import PAGE_SHIFT, load
from lakeml.subsystems.tiering.epoch import Epoch, padded
from lakeml.subsystems.tiering.params import TiersConfig
from lakeml.subsystems.tiering.simulator import simulate
from lakeml.system.files import PathLike

__all__ = ["Epoch", "counts", "hit_rates"]

_MAX_CELLS = 1 << 28
_RULES = ("first-touch", "history", "moving-average", "oracle")


def counts(trace: pd.DataFrame | PathLike, epochs: int = 200) -> pd.DataFrame:
    """The accesses in each epoch, with a column for each touched page's address."""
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
    """Of these classes and the plain rules, on the last 30% of epochs, by the fast tier's size."""
    from lakeml.subsystems.tiering.study import Study  # It loads torch.

    options = TiersConfig(epochs, fast_sweep=list(fast_shares), custom=dict(policies))
    study = Study("trace", load(trace, epochs), options, Results("kleio"))
    rates = {}
    for name in (*policies, *_RULES):
        _, policy = next(study.policies(name, 0))
        tiers = simulate(study.accesses, policy, [*map(study.capacity, fast_shares)])
        rates[name] = [study.figures(tier, policy)["hit_rate"] for tier in tiers]
    return pd.DataFrame(rates, pd.Index(fast_shares, name="fast_share"))
