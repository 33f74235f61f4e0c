"""The three rules that label a read as slow: a percentile, LinnOS's knee, Heimdall's periods."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lakeml.models.arrays import Floats
from lakeml.subsystems.blockio.params import LabelConfig

# A slow period starts when throughput drops by this factor, and ends at this many good reads.
_THROUGHPUT_DROP = 1.7
_RECOVERY_READS = 3
_MIN_PERIOD_READS = 4


def knee(values: Floats) -> float:
    """Return LinnOS's inflection point: where the CDF (up to p97) is most above its diagonal."""
    kept = np.sort(values[values <= np.percentile(values, 97)])
    heights = np.arange(1, len(kept) + 1) / len(kept) - kept / (kept[-1] or 1)
    return float(kept[heights.argmax()])


def slow_periods(
    latency: Floats, throughput: Floats, slow: float, low: float, median: float
) -> NDArray[np.bool_]:
    """Return which of one device's reads are in one of Heimdall's slow periods.

    ``slow`` is the knee of latency, ``low`` the knee of throughput, and ``median`` its median.
    """
    count = len(latency)
    dropped = np.r_[False, throughput[:-1] >= _THROUGHPUT_DROP * throughput[1:]]
    opens = (latency >= slow) & (throughput <= low) & dropped
    good = np.r_[throughput >= median, np.zeros(_RECOVERY_READS, bool)]
    closes = np.all([good[ahead : ahead + count] for ahead in range(_RECOVERY_READS)], axis=0)
    opened, closed = (np.maximum.accumulate(at * np.arange(1, count + 1)) for at in (opens, closes))
    inside = opened >= np.maximum(closed, 1)
    period = np.cumsum(~inside)
    return np.asarray(inside & (np.bincount(period, inside)[period] >= _MIN_PERIOD_READS))


def _throughput(reads: pd.DataFrame) -> Floats:
    return np.asarray(reads.size_bytes / reads.latency_ns.clip(lower=1), np.float64)


def label_reads(
    reads: pd.DataFrame, training: pd.DataFrame, config: LabelConfig
) -> tuple[NDArray[np.bool_], float]:
    """Return which of the time-ordered reads are slow, and the threshold, set on ``training``."""
    latency, seen = (rows.latency_ns.to_numpy(np.float64) for rows in (reads, training))
    if config.label == "percentile":
        limit = float(np.percentile(seen, config.percentile))
        return latency > limit, limit
    limit = knee(seen)
    if config.label == "knee":
        return latency >= limit, limit
    throughput, usual = _throughput(reads), _throughput(training)
    limits = (limit, knee(usual), float(np.median(usual)))
    slow = np.empty(len(reads), bool)
    for rows in pd.Series(slow).groupby(pd.factorize(reads.device)[0]).indices.values():
        slow[rows] = slow_periods(latency[rows], throughput[rows], *limits)
    return slow, limit
