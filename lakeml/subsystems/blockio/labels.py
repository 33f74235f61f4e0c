"""Which reads were slow."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lakeml.errors import LakemlError, suggest
from lakeml.models.arrays import Floats

RULES = ("percentile", "knee", "periods")
_DROP = 1.7
_RECOVERY = 3
_SHORTEST = 4


def knee(values: Floats) -> float:
    """LinnOS's inflection point: where the CDF of the lower 97% is highest above its diagonal."""
    kept = np.sort(values[values <= np.percentile(values, 97)])
    heights = np.arange(1, len(kept) + 1) / len(kept) - kept / (kept[-1] or 1)
    return float(kept[heights.argmax()])


def periods(
    latency: Floats, throughput: Floats, slow: float, low: float, median: float
) -> NDArray[np.bool_]:
    """Heimdall's slow periods among one device's reads, given the two knees and the median."""
    count = len(latency)
    dropped = np.r_[False, throughput[:-1] >= _DROP * throughput[1:]]
    opens = (latency >= slow) & (throughput <= low) & dropped
    good = np.r_[throughput >= median, np.zeros(_RECOVERY, bool)]
    closes = np.all([good[ahead : ahead + count] for ahead in range(_RECOVERY)], axis=0)
    opened, closed = (np.maximum.accumulate(at * np.arange(1, count + 1)) for at in (opens, closes))
    inside = opened >= np.maximum(closed, 1)
    period = np.cumsum(~inside)
    return np.asarray(inside & (np.bincount(period, inside)[period] >= _SHORTEST))


def _throughput(reads: pd.DataFrame) -> Floats:
    return np.asarray(reads.size_bytes / reads.latency_ns.clip(lower=1), np.float64)


@dataclass
class Labelling:
    label: str = "percentile"
    percentile: float = 90
    device: str | None = None
    # Of more reads than this, a random sample is learned from and scored.
    max_reads: int = 100_000

    def __post_init__(self) -> None:
        if self.label not in RULES:
            raise LakemlError(f"there is no label {self.label!r}: {suggest(self.label, RULES)}")
        if not 0 < self.percentile < 100:
            raise LakemlError(f"the percentile is {self.percentile:g}: choose between 0 and 100")
        if self.max_reads < 1000:
            raise LakemlError(f"max_reads is {self.max_reads}: choose at least 1000")

    def slow(self, reads: pd.DataFrame, training: pd.DataFrame) -> tuple[NDArray[np.bool_], float]:
        """Labels for ``reads``, which are in order of time, and the latency that decides them."""
        latency, seen = (each.latency_ns.to_numpy(np.float64) for each in (reads, training))
        if self.label == "percentile":
            limit = float(np.percentile(seen, self.percentile))
            return latency > limit, limit
        limit = knee(seen)
        if self.label == "knee":
            return latency >= limit, limit
        throughput, usual = _throughput(reads), _throughput(training)
        limits = (limit, knee(usual), float(np.median(usual)))
        slow = np.empty(len(reads), bool)
        for rows in pd.Series(slow).groupby(pd.factorize(reads.device)[0]).indices.values():
            slow[rows] = periods(latency[rows], throughput[rows], *limits)
        return slow, limit
