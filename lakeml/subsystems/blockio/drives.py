"""What the simulated and the live drives share: policies, replays and their metrics."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from lakeml.errors import LakemlError
from lakeml.models.arrays import Floats, Ints
from lakeml.models.model import Model
from lakeml.report.results import Metric, metrics
from lakeml.subsystems.blockio._native import lib
from lakeml.subsystems.blockio.params import HedgeRule
from lakeml.subsystems.blockio.scenarios import VALIDATION_SEEDS, Scenario

__all__ = ["Drives", "Outcome"]

# The quantiles at which a latency distribution is kept. They are densest in its two tails.
QUANTILES = expit(np.linspace(-9.3, 9.3, 373))


@dataclass(frozen=True)
class Policy:
    """A way to route and to hedge reads. By default they go home, and are not hedged."""

    # One of HEURISTICS or REFERENCES, for the reads whose home drive has no model.
    routing: str = "home"
    # Empty, or an entry for each drive.
    models: Sequence[Model | None] = ()
    hedge: HedgeRule | None = None
    # It chooses each read's delay, in place of that rule.
    hedge_model: Model | None = None
    # The most reads that either may hedge, beyond a burst. The default is the module's.
    hedge_percent: int = lib.lakeml_loop_hedge_percent


@dataclass(frozen=True)
class Replay:
    """Everything that one replay of requests has produced."""

    # Each request's latency, from when it was due.
    latency_ns: Ints
    # The block trace that the drives saw. Its devices are "0", "1" and "2".
    trace: pd.DataFrame
    # The shares of the reads that went first to a drive other than their home, and to a second
    # drive too. A read counts once for each MiB or part of one, as the mirror splits it so.
    rerouted: float
    extra_reads: float
    # The metrics that only this kind of drives has.
    extra_metrics: Sequence[Metric] = ()


@dataclass(frozen=True)
class Trial:
    """How a policy has done on the validation requests."""

    mean_us: float
    extra_reads: float
    trace: pd.DataFrame


@dataclass(frozen=True)
class Outcome:
    """The metrics of a scored replay, and its read latencies at ``QUANTILES``."""

    values: list[Metric]
    quantiles_us: Floats

    def metrics(self) -> list[Metric]:
        """Return the values for results.csv."""
        return self.values


def _read_latencies(scenario: Scenario, requests: pd.DataFrame, replay: Replay) -> Ints:
    reads_ns: Ints = replay.latency_ns[requests.is_read.to_numpy(bool)]
    if not len(reads_ns):
        raise LakemlError(f"{scenario.name}: has no reads to score: raise loop.seconds")
    return reads_ns


class Drives(ABC):
    """Three drives with the same data, as a backend on which ``lab.compare`` runs policies."""

    source: str
    # The policies that these drives can run.
    policies: Collection[str]
    capacity_bytes: int
    # The longest replay, unless loop.seconds is set.
    max_seconds: float = math.inf

    @abstractmethod
    def replay(self, requests: pd.DataFrame, policy: Policy, seed: int) -> Replay:
        """Run requests such as ``generate.workload`` makes, starting on idle drives."""

    def record(self, scenario: Scenario, policy: Policy, seed: int) -> pd.DataFrame:
        """Replay a scenario's training requests, and return the block trace."""
        # Training has the even seeds and scoring the odd ones, so they never share a drive state.
        return self.replay(scenario.training_requests(seed), policy, 2 * seed).trace

    def validate(self, scenario: Scenario, policy: Policy, seed: int) -> Trial:
        """Replay a scenario's validation requests, by which policies are tuned and chosen."""
        requests = scenario.validation_requests(seed)
        replay = self.replay(requests, policy, 2 * (seed + VALIDATION_SEEDS))
        reads_ns = _read_latencies(scenario, requests, replay)
        return Trial(float(reads_ns.mean()) / 1000, replay.extra_reads, replay.trace)

    def run(self, scenario: Scenario, policy: Policy, seed: int) -> Outcome:
        """Replay a scenario's test requests under a policy, and score the reads."""
        requests = scenario.test_requests(seed)
        replay = self.replay(requests, policy, 2 * seed + 1)
        reads_ns = _read_latencies(scenario, requests, replay)
        p99 = float(np.percentile(reads_ns, 99)) / 1000
        values = metrics("us", mean_latency=reads_ns.mean() / 1000, p99_latency=p99)
        values += metrics("fraction", extra_reads=replay.extra_reads, rerouted=replay.rerouted)
        return Outcome([*values, *replay.extra_metrics], np.quantile(reads_ns, QUANTILES) / 1000)
