"""Times the native code: a message, a decision, a timer tick and an inference."""

import time
from collections.abc import Sequence

import numpy as np

from lakeml.engine.buffers import pointer
from lakeml.models.model import Model
from lakeml.subsystems.wave._native import ffi, lib
from lakeml.subsystems.wave.policies import FEATURES, Scheduler

_DECISIONS, _MESSAGES, _TICK_WATCH_NS = 5000, 100_000, 300_000_000


def _check(result: int) -> None:
    if result:
        raise MemoryError


def decision_ns(prestage: bool, link: Sequence[int], count: int = _DECISIONS) -> float:
    """Return the median time that the host spends on a decision, asked for or pre-staged."""
    ns, scheduler = np.zeros(count, np.int64), Scheduler("fifo", 0, prestage)
    costs = ffi.new("struct lakeml_link_costs *", list(link))
    _check(lib.wave_time_decisions(scheduler.c, costs, count, pointer(ns)))
    return float(np.median(ns))


def message_ns(dma: bool, link: Sequence[int], count: int = _MESSAGES) -> float:
    """Return the mean time to pass one message through the queue."""
    ns, costs = ffi.new("double *"), ffi.new("struct lakeml_link_costs *", list(link))
    _check(lib.wave_time_queue(costs, dma, count, ns))
    return float(ns[0])


def tick_ns() -> float:
    """Return the median interruption of a spinning thread, or 0 on a CPU without a tick."""
    ns = np.zeros(1 << 16, np.int64)
    count = lib.wave_time_ticks(_TICK_WATCH_NS, len(ns), pointer(ns))
    return float(np.median(ns[:count])) if count else 0


def prediction_ns(model: Model, tags: np.ndarray) -> int:
    """Return the model's mean inference time on these requests."""
    rows = np.ascontiguousarray(tags[:, [FEATURES.index(name) for name in model.features]])
    began = time.thread_time_ns()
    model.engine.infer(rows)
    return round((time.thread_time_ns() - began) / len(rows))
