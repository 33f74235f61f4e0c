"""Corrects block traces whose clock is too coarse, and refuses those that have no clock."""

import numpy as np

from lakeml.data.trace import TraceInfo
from lakeml.errors import LakemlError
from lakeml.models.arrays import Ints
from lakeml.system.files import PathLike
from lakeml.ui.progress import note

_COARSE_NS = 10_000
_TIED_SHARE = 0.05


def require_times(path: PathLike, info: TraceInfo) -> None:
    """Raise if the trace gives only the order of its requests."""
    if not info.has_times:
        raise LakemlError(
            f"{path}: has only the order of its requests, and replaying them on a drive needs "
            "their times: use a trace with timestamps"
        )


def _tick_ns(times: Ints) -> int:
    """Return the clock's resolution if many times are equal, and otherwise 0."""
    gaps = np.diff(np.sort(times))
    return int(np.gcd.reduce(gaps)) if np.sum(gaps == 0) > _TIED_SHARE * len(times) else 0


def spread_over_ticks(submit: Ints, latency: Ints | None = None) -> Ints:
    """Return the submit times, each moved at random within its tick if the clock is coarse.

    Otherwise a tick's requests would arrive as one burst. In a log that was written at completion
    they would also arrive in order of latency, which gives the latency away.
    """
    tick = _tick_ns(submit)
    if latency is not None:
        tick = max(tick, _tick_ns((submit + latency)[latency > 0]))
    if tick < _COARSE_NS:
        return submit
    note(
        f"The trace's clock ticks every {tick / 1000:,.0f} µs, so requests are spread at random "
        "over each tick: whatever happened faster than that is lost"
    )
    return submit + np.random.default_rng(0).integers(tick, size=len(submit))
