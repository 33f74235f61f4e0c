"""Block traces whose clock is too coarse to tell their requests apart."""

import numpy as np

from lakeml.models.arrays import Ints
from lakeml.ui.progress import note

_COARSE_NS = 10_000
_TIED_SHARE = 0.05


def _tick(times: Ints) -> int:
    gaps = np.diff(np.sort(times))
    return int(np.gcd.reduce(gaps)) if np.sum(gaps == 0) > _TIED_SHARE * len(times) else 0


def spread(submit: Ints, latency: Ints | None = None) -> Ints:
    """Submit times, each at a random place in its tick if submissions or completions are coarse.

    Otherwise a tick's requests would arrive as one burst. In a log that was written at completion
    they would also arrive in order of latency, which gives the latency away.
    """
    tick = _tick(submit)
    if latency is not None:
        tick = max(tick, _tick((submit + latency)[latency > 0]))
    if tick < _COARSE_NS:
        return submit
    note(
        f"The trace's clock ticks every {tick / 1000:,.0f} µs, so requests are spread at random "
        "over each tick: whatever happened faster than that is lost"
    )
    return submit + np.random.default_rng(0).integers(tick, size=len(submit))
