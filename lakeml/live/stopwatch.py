"""Times the calls of a kernel function, with a histogram that lakeml.ko keeps."""

import math
from dataclasses import dataclass, field

import numpy as np

from lakeml.kernel import abi
from lakeml.kernel.abi import Ioctl
from lakeml.models.arrays import Ints
from lakeml.target.kernel import Kernel

# The start of each bucket of the histogram, and the end of the last one.
EDGES_NS = np.array([b if b < 16 else (8 + b % 8) << (b // 8 - 1) for b in range(abi.BUCKETS + 1)])


@dataclass(frozen=True)
class Durations:
    """A histogram of call latencies. ``skipped`` counts the calls that could not be timed."""

    total_ns: int = 0
    skipped: int = 0
    buckets: Ints = field(default_factory=lambda: np.zeros(abi.BUCKETS, np.int64))

    def __add__(self, other: "Durations") -> "Durations":
        return Durations(
            self.total_ns + other.total_ns,
            self.skipped + other.skipped,
            self.buckets + other.buckets,
        )

    @property
    def timed(self) -> int:
        return int(self.buckets.sum())

    @property
    def calls(self) -> int:
        return self.timed + self.skipped

    @property
    def mean_ns(self) -> float:
        return self.total_ns / self.timed if self.timed else math.nan

    def quantile_ns(self, share: float) -> float:
        """Return a quantile of the latency, to within a bucket's width: an eighth of its value."""
        if not self.timed:
            return math.nan
        below = np.cumsum(self.buckets)
        index = int(np.searchsorted(below, share * self.timed))
        inside = 1 - (below[index] - share * self.timed) / self.buckets[index]
        return float(EDGES_NS[index] + inside * (EDGES_NS[index + 1] - EDGES_NS[index]))


class Stopwatch:
    """Times a kernel function's calls until ``stop``, including any hook already attached to it."""

    def __init__(self, kernel: Kernel, name: str, function: str) -> None:
        self._kernel, self._name = kernel, name
        kernel.slots.ioctl(Ioctl.STOPWATCH, name, function.encode(), undo=0)

    def stop(self) -> Durations:
        slots = self._kernel.slots
        _, packed = slots.ioctl(Ioctl.STOPWATCH, self._name, out_size=abi.DURATIONS.size)
        total_ns, skipped, *buckets = abi.DURATIONS.unpack(packed)
        return Durations(total_ns, skipped, np.array(buckets))


def probe_cost_ns(kernel: Kernel) -> int:
    """Measure the time that a kretprobe with empty handlers adds to a call."""
    return kernel.slots.ioctl(Ioctl.PROBE_COST, "scratch")[0]
