"""The policies that need no model, and the tuning of the best of them."""

import math
from functools import cached_property

import numpy as np
import pandas as pd

from lakeml import lab
from lakeml.errors import LakemlError
from lakeml.subsystems.blockio.drives import Drives, Policy, Trial
from lakeml.subsystems.blockio.hedging import Races, ranked_slopes, relative_latencies, rule_within
from lakeml.subsystems.blockio.params import HEURISTICS, MIN_ROWS, REPLICAS, HedgeRule, LoopConfig
from lakeml.subsystems.blockio.scenarios import Scenario

_HEDGE_PERCENTILE = 95
# Policies are tuned to this share of plain hedging's extra reads, so that they stay under it on
# other requests too.
_BUDGET_SHARE = 0.9
# As many as a model has candidates.
_SLOPES = 4


def _racing(heuristic: str) -> Policy:
    """Return the policy that sends every read to two drives at once."""
    return Policy(heuristic, hedge=HedgeRule(0), hedge_percent=100)


class Recordings:
    """A scenario's training replays, each made when it is first needed, and the hedging budget."""

    def __init__(self, run: lab.Run, drives: Drives, scenario: Scenario) -> None:
        self._drives, self.scenario, self._seed = drives, scenario, run.config.seed
        self._params = run.params("loop", LoopConfig)

    def _record(self, policy: Policy, how: str) -> pd.DataFrame:
        with lab.step(f"Recording {self.scenario.name} {how}"):
            return self._drives.record(self.scenario, policy, self._seed)

    def validate(self, policy: Policy) -> Trial:
        """Replay the validation requests, which nothing is fitted to or scored on."""
        return self._drives.validate(self.scenario, policy, self._seed)

    @cached_property
    def baseline(self) -> pd.DataFrame:
        """The block trace of the training requests without rerouting or hedging."""
        return self._record(Policy(), "without rerouting")

    def _check_enough(self, rows: pd.DataFrame) -> None:
        if len(rows) < MIN_ROWS:
            raise LakemlError(
                f"{self.scenario.name}: has {len(rows)} reads to learn from, and needs "
                f"{MIN_ROWS}: replay more requests"
            )

    def routing_rows(self) -> pd.DataFrame:
        """Send each training read to two drives at random, and return ``relative_latencies``."""
        trace = self._record(_racing("random"), "to learn routing")
        self._check_enough(rows := relative_latencies(trace, REPLICAS * self._params.rows))
        return rows

    @cached_property
    def races(self) -> Races:
        """The training reads, each sent to the two least busy drives, as a good policy would."""
        trace = self._record(_racing("least-pending"), "to learn hedging")
        races = Races.of(trace, REPLICAS * self._params.rows, self._params.copy_mbps)
        self._check_enough(races.features)
        return races

    @cached_property
    def plain_hedging(self) -> Policy:
        """Reads go home, and are hedged once they are slower than 95% of the training reads."""
        latency = self.baseline.latency_ns[self.baseline.is_read]
        if latency.empty:
            raise LakemlError(
                f"{self.scenario.name}: has no reads to learn from: raise loop.seconds"
            )
        return Policy(hedge=HedgeRule(round(np.percentile(latency, _HEDGE_PERCENTILE) / 1000)))

    @cached_property
    def plain_extra_reads(self) -> float:
        return self.validate(self.plain_hedging).extra_reads

    @property
    def budget(self) -> float:
        """The share of reads that the best rule and the model are each tuned to hedge."""
        return _BUDGET_SHARE * self.plain_extra_reads


def best_rule(run: lab.Run, recordings: Recordings) -> Policy:
    """Return the heuristic and hedging rule with the lowest mean latency in validation.

    A rule that sends more extra reads than plain hedging is left out, as the model may not either.
    """
    slopes = ranked_slopes(recordings.races, recordings.budget)[:_SLOPES]
    rules, costs = {}, {}

    def attempt(policy: Policy) -> Trial:
        trial = recordings.validate(policy)
        rules[", ".join(map(str, filter(None, (policy.routing, policy.hedge))))] = policy
        is_allowed = trial.extra_reads <= recordings.plain_extra_reads
        costs[policy] = trial.mean_us if is_allowed else math.nan
        return trial

    with lab.step(f"Tuning the rules on {recordings.scenario.name}") as show:
        attempt(recordings.plain_hedging)
        for heuristic in HEURISTICS:
            show(heuristic)
            trace = attempt(Policy(heuristic)).trace
            reads = trace.loc[trace.is_read, ["latency_ns", "size_bytes"]].to_numpy(float).T
            for slope in slopes:
                attempt(Policy(heuristic, hedge=rule_within(recordings.budget, slope, *reads)))
    return lab.best_rule(run, recordings.scenario.name, rules, costs.__getitem__)
