"""Learns from races: reads that were sent to two drives at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from lakeml.models.arrays import Floats, Ints
from lakeml.subsystems.blockio import tracker
from lakeml.subsystems.blockio._native import lib
from lakeml.subsystems.blockio.params import WAKE_NS, HedgeRule

MIB = 1 << 20
# The delay in ns that each action of a hedging model stands for. The first action never hedges.
DELAYS = np.array([lib.lakeml_loop_action_delay(i) for i in range(lib.lakeml_loop_actions)], float)
DELAYS[DELAYS < 0] = np.inf
# The inputs of lakeml's two models describe the last millisecond or so of a drive. Slower averages
# depend on the policy that was recorded, and mislead a model once it decides itself.
ROUTING_FEATURES = [
    *("size_bytes", "reads_in_flight", "read_pages_in_flight", "oldest_read_age_ns"),
    *("mean_read_age_ns", "since_read_issue_ns", "since_read_completion_ns", "read_load_short"),
    *("last_read_latency_ns", "writes_in_flight", "write_pages_in_flight", "write_load_short"),
    "since_write_issue_ns",
]
HEDGING_FEATURES = [
    *ROUTING_FEATURES,
    *("write_load_medium", "oldest_write_age_ns", "since_write_completion_ns", "read2_latency_ns"),
    *("last_write_latency_ns", "write_latency_fast_ns", "read_latency_fast_ns"),
]
# A negative slope hedges large reads sooner, because they are the likeliest to meet a stall.
_US_PER_MIB = (0, 100, 200, 400, 800, -100, -200, -400, -600, -800, -1200, -1600, -3200)


def hedged_pairs(trace: pd.DataFrame) -> tuple[Ints, Ints]:
    """Return the row numbers of the first and of the second copy of each hedged read.

    A second copy reads the same bytes from another drive, and starts before the first has finished.
    """
    reads = np.flatnonzero(trace.is_read)
    reads = reads[np.argsort(trace.offset_bytes.to_numpy()[reads], kind="stable")]
    offset, size, start, latency = (
        trace[name].to_numpy()[reads]
        for name in ("offset_bytes", "size_bytes", "submit_ns", "latency_ns")
    )
    drive = pd.factorize(trace.device)[0][reads]
    is_pair = (np.diff(offset) == 0) & (np.diff(size) == 0) & (np.diff(drive) != 0)
    is_pair &= np.diff(start) <= latency[:-1]
    is_pair[1:] &= ~is_pair[:-1]
    return reads[:-1][is_pair], reads[1:][is_pair]


def first_reads(trace: pd.DataFrame) -> np.ndarray:
    """Return a mask of the reads that are not a second copy."""
    mask = trace.is_read.to_numpy(bool, copy=True)
    mask[hedged_pairs(trace)[1]] = False
    return mask


def evenly_spaced(mask: np.ndarray, most: int) -> np.ndarray:
    """Return the mask with at most that many rows left in it."""
    rows, kept = np.flatnonzero(mask), np.zeros(len(mask), bool)
    kept[rows[np.linspace(0, len(rows), min(len(rows), most), False, dtype=int)]] = True
    return kept


def relative_latencies(trace: pd.DataFrame, max_rows: int) -> pd.DataFrame:
    """Return the routing features of both copies of each race, and their ``relative_latency``.

    That is a copy's latency over the mean of the two. Mirrored writes stall all drives together,
    which no routing can avoid, and a model of plain latency would learn little else.
    """
    first, second = hedged_pairs(trace)
    kept = evenly_spaced(np.ones(len(first), bool), max_rows // 2)
    pairs = np.column_stack([first, second])[np.argsort(first)][kept]
    latency = trace.latency_ns.to_numpy(float)[pairs].clip(min=1)
    relative = np.full(len(trace), np.nan)
    relative[pairs] = latency / latency.mean(axis=1, keepdims=True)
    rows = tracker.features(trace, ROUTING_FEATURES, ~np.isnan(relative))
    return rows.assign(relative_latency=pd.Series(relative, trace.index)[rows.index])


@dataclass(frozen=True)
class Races:
    """Reads that went to two drives at once. They show what any hedging delay would have gained."""

    # The feature vector of each read on its first drive.
    features: pd.DataFrame
    first_ns: Floats
    second_ns: Floats
    copy_mbps: int

    @classmethod
    def of(cls, trace: pd.DataFrame, max_rows: int, copy_mbps: int) -> "Races":
        """Find the races in the trace of a replay that hedged every read at once."""
        first, second = hedged_pairs(trace)
        other_ns = np.full(len(trace), np.nan)
        other_ns[first] = trace.latency_ns.to_numpy()[second]
        # A policy hedges few reads, so the features must not show the load of all second copies.
        own = trace.assign(other_ns=other_ns).drop(trace.index[second])
        rows = tracker.features(
            own, HEDGING_FEATURES, evenly_spaced(own.other_ns.notna().to_numpy(), max_rows)
        )
        own = own.loc[rows.index]
        return cls(rows, own.latency_ns.to_numpy(float), own.other_ns.to_numpy(), copy_mbps)

    @cached_property
    def sizes(self) -> Floats:
        return self.features.size_bytes.to_numpy(float)

    @cached_property
    def _unstalled_ns(self) -> Floats:
        """What a read of each one's size takes on a drive that is not busy."""
        groups = np.log2(self.sizes).astype(int)
        fastest = pd.Series(np.minimum(self.first_ns, self.second_ns))
        return fastest.groupby(groups).transform("median").to_numpy()

    def latency_ns(self, delay_ns: float | Floats) -> Floats:
        """Estimate each read's latency with this hedging delay, which may be infinite."""
        # A stall of the second drive ends when it did, however late the hedge joins it.
        late = np.maximum(self.second_ns, delay_ns + WAKE_NS + self._unstalled_ns)
        hedged = np.minimum(self.first_ns, np.where(delay_ns == 0, self.second_ns, late))
        copy_ns = self.sizes * 1000 / self.copy_mbps
        copy_ns += WAKE_NS * (self.sizes > lib.lakeml_loop_inline_copy_bytes)
        return np.asarray(np.where(np.isinf(delay_ns), self.first_ns, hedged + copy_ns))


def rule_within(budget: float, us_per_mib: int, latency_ns: Floats, sizes: Floats) -> HedgeRule:
    """Return the soonest rule of this slope that hedges no more than ``budget`` of these reads."""
    after_us = np.quantile((latency_ns - WAKE_NS) / 1000 - us_per_mib * sizes / MIB, 1 - budget)
    return HedgeRule(int(np.ceil(after_us)), us_per_mib)


def ranked_slopes(races: Races, budget: float) -> Sequence[int]:
    """Return the slopes that a rule may have, from the one with the lowest estimated latency."""

    def latency(us_per_mib: int) -> float:
        rule = rule_within(budget, us_per_mib, races.first_ns, races.sizes)
        delay_us = np.maximum(rule.after_us + us_per_mib * races.sizes / MIB, 0)
        return float(races.latency_ns(1000 * delay_us).mean())

    return sorted(_US_PER_MIB, key=latency)
