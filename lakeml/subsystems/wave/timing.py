"""What is timed natively: the queue, a decision, a tick, a prediction, and SOL's loop."""

import time
from collections.abc import Sequence

import numpy as np

from lakeml.engine.buffers import pointer
from lakeml.models.model import Model
from lakeml.subsystems.tiering.epoch import Epoch
from lakeml.subsystems.tiering.sol import Sol
from lakeml.subsystems.wave._native import ffi, lib
from lakeml.subsystems.wave.policies import FEATURES, Scheduler

_DECISIONS, _MESSAGES, _TICK_WATCH_NS = 5000, 100_000, 300_000_000


def _check(result: int) -> None:
    if result:
        raise MemoryError


def decision_ns(prestage: bool, link: Sequence[int], count: int = _DECISIONS) -> float:
    ns, scheduler = np.zeros(count, np.int64), Scheduler("fifo", 0, prestage)
    costs = ffi.new("struct lakeml_link_costs *", list(link))
    _check(lib.wave_time_decisions(scheduler.c, costs, count, pointer(ns)))
    return float(np.median(ns))


def message_ns(dma: bool, link: Sequence[int], count: int = _MESSAGES) -> float:
    each, costs = ffi.new("double *"), ffi.new("struct lakeml_link_costs *", list(link))
    _check(lib.wave_time_queue(costs, dma, count, each))
    return float(each[0])


def tick_ns() -> float:
    """The median interruption of a spinning thread; 0 on a CPU that has no tick."""
    ns = np.zeros(1 << 16, np.int64)
    count = lib.wave_time_ticks(_TICK_WATCH_NS, len(ns), pointer(ns))
    return float(np.median(ns[:count])) if count else 0


def prediction_ns(model: Model, tags: np.ndarray) -> int:
    rows = np.ascontiguousarray(tags[:, [FEATURES.index(name) for name in model.features]])
    began = time.thread_time_ns()
    model.engine.infer(rows)
    return round((time.thread_time_ns() - began) / len(rows))


def sol_loop_ms(pages: int, seed: int) -> float:
    """One round of sampling and classifying, with a fifth of the pages in use."""
    rng, sol = np.random.default_rng(seed), Sol()
    counts = (np.arange(pages) < pages // 5).astype(np.int64)
    slots = rng.integers(0, 2**63, pages).astype(np.uint64) * counts.astype(np.uint64)
    epoch = Epoch(0, np.arange(pages, dtype=np.uint64), counts, np.zeros(pages, np.int64), slots)
    sol.fit((), seed)
    sol.predict(epoch)
    began = time.thread_time_ns()
    sol.predict(epoch)
    return (time.thread_time_ns() - began) / 1e6
