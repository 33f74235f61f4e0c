"""Turns the scored connections of the experiment `tcp` into results, with a link as the unit."""

import numpy as np
import pandas as pd

from lakeml import lab
from lakeml.subsystems.tcp.params import ALGORITHMS

__all__ = ["add_estimates", "add_live", "with_hindsight"]

WORKLOAD = "links"
# How much more reward `lakeml` earns than a policy on the same links.
LEAD = "lakeml_difference"
REWARD_UNIT = "log2"
# The BPF program reports thousandths.
_REWARD_SCALE = 1000
_UNITS = {"goodput": "kbit/s", "queueing_delay": "ms", "retransmitted": "fraction"}


def with_hindsight(connections: pd.DataFrame) -> pd.DataFrame:
    """Add the rows of `hindsight`, which has the best fixed algorithm for each link.

    A connection's algorithm is chosen by the link's other connections. Choosing by the scored
    connection too would count its luck as skill.
    """
    fixed = connections[connections.policy.isin(ALGORITHMS)]
    of_others = fixed.groupby(["link", "policy"]).outcome.transform("sum") - fixed.outcome
    chosen = of_others.groupby([fixed.link, fixed.connection]).idxmax()
    return pd.concat([connections, fixed.loc[chosen].assign(policy="hindsight")], ignore_index=True)


def add_live(results: lab.Results, connections: pd.DataFrame, source: str) -> None:
    """Add each link's means as one sample, so that the intervals are over links."""
    rewarded = connections.assign(reward=connections.outcome / _REWARD_SCALE)
    by_link = rewarded.groupby(["policy", "link"], sort=False)[["reward", *_UNITS]].mean()
    for policy in connections.policy.unique():
        links = by_link.loc[policy].sort_index()
        units = {"reward": REWARD_UNIT, **_UNITS}
        if policy != "lakeml":
            links[LEAD], units[LEAD] = by_link.reward["lakeml"] - links.reward, REWARD_UNIT
        for link in links.to_dict("records"):
            metrics = (lab.Metric(name, link[name], unit) for name, unit in units.items())
            results.add_metrics(WORKLOAD, policy, metrics, source)
    lowest = {"control_utilization": connections.control_utilization.min()}
    results.add(WORKLOAD, "control", lowest, "fraction", source)


def add_estimates(
    results: lab.Results, rewards: pd.DataFrame, leads: pd.DataFrame, source: str
) -> None:
    """Add off-policy estimates of the rewards, and of the gains against `lakeml`.

    Each finite bound of their intervals becomes a metric of its own.
    """
    for policy, row in rewards.iterrows():
        values = {"reward": row.reward, "reward_low": row.low, "reward_high": row.high}
        if policy != "lakeml":
            lead, low, high = -leads[["gain", "gain_high", "gain_low"]].loc[str(policy)].to_numpy()
            values |= {LEAD: lead, f"{LEAD}_low": low, f"{LEAD}_high": high}
        finite = {f"estimated_{k}": x / _REWARD_SCALE for k, x in values.items() if np.isfinite(x)}
        results.add(WORKLOAD, str(policy), finite, REWARD_UNIT, source)
