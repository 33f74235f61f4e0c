"""The closed loop's figures: the metrics of each replay, and what LAKE published."""

from collections import defaultdict

import numpy as np
import pandas as pd
from scipy.special import expit

from lakeml.errors import LakemlError
from lakeml.models.arrays import Floats, Ints
from lakeml.report.results import Results
from lakeml.subsystems.blockio.rig import Replay

# The shares of reads at which a distribution is kept: closest together in its two tails.
SHARES = expit(np.linspace(-9.3, 9.3, 373))
# Mean read latency in us (Fingler et al., ASPLOS 2023, figure 7): unrouted, and LinnOS on the CPU.
_LAKE = {
    "azure": (103, 122),
    "bing": (113, 142),
    "cosmos": (1136, 1281),
    "mixed": (306, 207),
    "mixed3x": (782, 553),
}


def quantiles_us(latency_ns: Ints) -> Floats:
    return np.asarray(np.quantile(latency_ns, SHARES) / 1000)


class Scores:
    def __init__(self, results: Results, source: str) -> None:
        self.results, self.source = results, source
        # By workload and policy, the read latencies at SHARES for each seed.
        self.quantiles: defaultdict[tuple[str, str], list[Floats]] = defaultdict(list)

    def add(self, workload: str, policy: str, requests: pd.DataFrame, replay: Replay) -> None:
        reads = replay.latency_ns[requests.is_read.to_numpy(bool)]
        if not len(reads):
            raise LakemlError(f"{workload}: has no reads to score: raise loop.seconds")
        times = {"mean_latency": reads.mean(), "p99_latency": np.percentile(reads, 99)}
        if replay.inference_ns is not None:
            times["inference_time"] = replay.inference_ns
        micros = {metric: float(ns) / 1000 for metric, ns in times.items()}
        self.results.add(workload, policy, {**micros, **replay.lateness_us}, "us", self.source)
        moved = {"rerouted": replay.rerouted / len(reads)}
        if replay.worker_share is not None:
            moved["worker_share"] = replay.worker_share
        self.results.add(workload, policy, moved, "fraction", self.source)
        self.quantiles[workload, policy].append(quantiles_us(reads))

    def add_published(self, workload: str) -> None:
        for policy, mean in zip(("baseline-lake", "linnos-lake"), _LAKE[workload], strict=True):
            self.results.add(workload, policy, {"mean_latency": mean}, "us", "published")

    def compare(self, workload: str, metric: str, one: str, other: str) -> str:
        """Where ``one`` lies: "below" or "above" ``other`` beyond the seeds' spread, or "level"."""
        low, high = self.results.difference(workload, metric, one, other)
        return "below" if high < 0 else "above" if low > 0 else "level"
