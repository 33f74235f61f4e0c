"""Tunes a policy's settings on the validation rows. Rules and models get the same search."""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lakeml.subsystems.readahead.params import PAGE_KIB
from lakeml.subsystems.readahead.prefetch.params import MAX_TABLE_KIB, MIN_TABLE_KIB
from lakeml.subsystems.readahead.prefetch.policies import Policy, Workload
from lakeml.subsystems.readahead.prefetch.simulator import Simulator

__all__ = ["Tuner"]

NO_PREFETCHING = Policy("none")
_TABLE_SHARES = (0, 0.01, 0.02, 0.04, 0.08, 0.16)
_PRICES = (10, 30, 100, 300, 1000, 10_000)
# Bytes count a little even within the budget, so that none are spent in vain: a fifth more of them
# must save one stall in a hundred.
_BYTE_WEIGHT = 0.05
# About the stalls that it costs to bring a policy back within the budget, for each excess byte.
_EXCESS_WEIGHT = 0.5
_PASSES = 2
_CALIBRATION_STEPS = 4
# Calibration aims this far below the budget, so that its last step lands within it.
_BUDGET_MARGIN = 0.002
# The allowance, in thousandths, that adds about the bytes of `none`. It is below 1,000, because a
# wasted page also evicts one that may be needed again.
_ALLOWANCE_PER_BUDGET = 700

# The values that each setting may take, in order. A setting is a field of a policy, or a dotted
# name such as `rule.depth`.
Grid = Mapping[str, Sequence[int]]


def _setting(policy: Policy, name: str) -> int:
    part, _, member = name.rpartition(".")
    return int(getattr(getattr(policy, part) if part else policy, member))


def _with(policy: Policy, name: str, value: int) -> Policy:
    part, _, member = name.rpartition(".")
    change: dict[str, Any] = {member: value}
    return replace(policy, **{part: getattr(policy, part)._replace(**change)} if part else change)


@dataclass(frozen=True)
class Tuner:
    """Searches for the fewest stalls within a budget, which is a multiple of `none`'s bytes."""

    simulator: Simulator
    workload: Workload
    budget: float

    @property
    def table_sizes(self) -> list[int]:
        """The sizes in KiB from which a policy's tables are chosen."""
        sizes = np.multiply(_TABLE_SHARES, self.workload.cache_pages).round() * PAGE_KIB
        return sorted({int(kib) for kib in sizes.clip(MIN_TABLE_KIB, MAX_TABLE_KIB)})

    def _measure(self, policy: Policy) -> tuple[float, float]:
        """Return a policy's stalls and bytes, relative to those of no prefetching.

        The bytes include two standard errors, from how they vary between blocks of the trace. So a
        policy that keeps to the budget here is likely to keep to it on later rows too.
        """
        ours, base = (
            np.array([[block.stalls, block.device_bytes] for block in blocks], float)
            for blocks in (
                self.simulator.validate(self.workload, one) for one in (policy, NO_PREFETCHING)
            )
        )
        total = base.sum(axis=0).clip(min=1)
        stalls, size = ours.sum(axis=0) / total
        error = np.std(ours[:, 1] - size * base[:, 1], ddof=1) * math.sqrt(len(base)) / total[1]
        return stalls, size + 2 * error

    def _estimated_cost(self, policy: Policy) -> float:
        stalls, size = self._measure(policy)
        return stalls + _BYTE_WEIGHT * size + _EXCESS_WEIGHT * max(size - self.budget, 0)

    def _fits(self, policy: Policy) -> bool:
        return self._measure(policy)[1] <= self.budget

    def cost(self, policy: Policy) -> float:
        """Return what tuning minimizes, or infinity for a policy that exceeds the budget."""
        return self._estimated_cost(policy) if self._fits(policy) else math.inf

    def calibrate(self, policy: Policy) -> Policy:
        """Return the policy with the allowance that has the lowest cost within the budget."""
        most, tried = round(1000 * (self.budget - 1)) * 2, [policy]
        for _ in range(_CALIBRATION_STEPS):
            slack = self.budget - _BUDGET_MARGIN - self._measure(tried[-1])[1]
            allowance = int(np.clip(tried[-1].allowance + slack * _ALLOWANCE_PER_BUDGET, 0, most))
            tried.append(replace(policy, allowance=allowance))
        while not any(map(self._fits, tried)) and tried[-1].allowance:
            tried.append(replace(policy, allowance=tried[-1].allowance * 2 // 3))
        return min(reversed(tried), key=self.cost)

    def _descend(self, policy: Policy, name: str, values: Sequence[int]) -> Policy:
        """Move one setting up or down its values, for as long as that lowers the cost."""
        now = _setting(policy, name)
        for path in ([v for v in values if v > now], [v for v in reversed(values) if v < now]):
            best = policy
            for value in path:
                changed = _with(policy, name, value)
                if self._estimated_cost(changed) > self._estimated_cost(best):
                    break
                best = changed
            if self._estimated_cost(best) < self._estimated_cost(policy):
                return best
        return policy

    def tune(self, policy: Policy, grid: Grid) -> Policy:
        """Search these settings by coordinate descent, and the table size, price and allowance."""
        grid = {"table_kib": self.table_sizes, "price": _PRICES, **grid}
        for _ in range(_PASSES):
            policy = start = self.calibrate(policy)
            for name, values in grid.items():
                policy = self._descend(policy, name, values)
            if policy == start:
                break
        # Tables cost bytes through the cache that they take, so compare sizes at equal bytes too.
        place = bisect_left(self.table_sizes, policy.table_kib)
        sizes = self.table_sizes[max(place - 2, 0) : place + 2]
        return min((self.calibrate(replace(policy, table_kib=kib)) for kib in sizes), key=self.cost)
