"""The oracle: a lower bound on the run time of every placement policy."""

import numpy as np

from lakeml.engine.buffers import pointer
from lakeml.subsystems.tiering._native import ffi, lib
from lakeml.subsystems.tiering.accesses import Accesses
from lakeml.subsystems.tiering.params import TiersConfig

_STEPS, _STEP_DECAY = 200, 0.97


def least_run_ns(accesses: Accesses, capacity: int, first: int, options: TiersConfig) -> float:
    """Return a time that no policy can beat on the epochs from ``first`` on.

    This is a Lagrangian relaxation. A rent for each epoch replaces the tier's size, and each page
    then gets its best placement by itself, from the start that suits it best. Any rents give a
    bound, and subgradient steps look for the rents that give the tightest one.
    """
    ids, counts = [], []
    is_new = np.zeros(len(accesses.pages), bool)
    for epoch, fresh in accesses.replay():
        if epoch.number >= first:
            ids.append(np.flatnonzero(epoch.counts))
            counts.append(epoch.counts[ids[-1]])
            is_new[fresh] = True
    order = np.argsort(used := np.concatenate(ids), kind="stable")
    pages, starts = np.unique(used[order], return_index=True)
    epochs = np.repeat(np.arange(len(ids)), [*map(len, ids)])[order]
    savings = np.concatenate(counts)[order] * float(options.slow_ns - options.fast_ns)
    arrays = [*map(pointer, (np.append(starts, len(order)), is_new[pages], epochs, savings))]
    uses, scratch = (
        ffi.new("struct lakeml_uses *", [len(pages), *arrays]),
        np.empty_like(order, "u1"),
    )

    rents, most_saved = np.zeros(len(ids)), np.inf
    step = max(float(np.abs(savings).mean()), options.migration_ns) / 4
    for _ in range(_STEPS):
        summed, changes = np.append(0, np.cumsum(rents)), np.zeros(len(ids) + 1, np.int64)
        saved = lib.lakeml_best_saving(
            *(uses, pointer(summed), len(ids), options.migration_ns),
            *(pointer(changes), pointer(scratch)),
        )
        most_saved = min(most_saved, saved + capacity * summed[-1])
        excess = np.cumsum(changes[:-1]) - capacity
        excess[(excess < 0) & (rents == 0)] = 0
        if not excess.any():
            break
        rents = np.maximum(rents + step * excess / np.abs(excess).max(), 0)
        step *= _STEP_DECAY
    total = accesses.bounds[-1] - accesses.bounds[first]
    return float(total * options.slow_ns + len(ids) * options.epoch_ns - most_saved)
