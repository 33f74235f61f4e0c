"""Logs of explored decisions whose true rewards are known. Run it to measure the coverage."""

import numpy as np
import pandas as pd

import lakeml
from lakeml.models.off_policy import estimate

ACTIONS = 3


def contexts(rng, rows):
    return pd.DataFrame(
        {"rtt_us": np.exp(rng.uniform(6, 12, rows)).astype(int), "loss": rng.integers(0, 100, rows)}
    )


def best_action(rows):
    return np.where(rows["rtt_us"] > 20_000, 2, np.where(rows["loss"] > 50, 1, 0))


def mean_reward(rows, actions):
    return 30 * np.log(rows["rtt_us"].to_numpy()) + 100 * (actions == best_action(rows))


def true_reward(policy, exploration=0.0):
    rows = contexts(np.random.default_rng(1), 400_000)
    own = mean_reward(rows, policy(rows) if callable(policy) else policy).mean()
    at_random = np.mean([mean_reward(rows, action).mean() for action in range(ACTIONS)])
    return (1 - exploration) * own + exploration * at_random


def simulated_log(seed, rows, exploration=1.0, noise="independent", links=0):
    """Return a log whose usual action is 0, with a decision every millisecond."""
    rng = np.random.default_rng(seed)
    log, delay_ms = contexts(rng, rows), 1
    errors = rng.normal(0, 50, rows)
    if noise == "skewed":
        errors = 50 * (1 - rng.exponential(1, rows))
    if noise == "overlapping":
        delay_ms = 20
        errors = np.convolve(rng.normal(0, 25, rows + delay_ms - 1), np.ones(delay_ms), "valid")
    actions = np.where(rng.random(rows) < exploration, rng.integers(0, ACTIONS, rows), 0)
    if links:
        link = rng.integers(0, links, rows)
        log = contexts(rng, links).iloc[link].reset_index(drop=True).assign(link=link)
        errors += rng.normal(0, 40, (links, ACTIONS))[link, actions]
    times = np.arange(rows) * 10**6
    log = log.assign(
        ts_ns=times,
        usual_action=0,
        action=actions,
        probability=exploration / ACTIONS + (1 - exploration) * (actions == 0),
        outcome=mean_reward(log, actions) + errors,
        label_ns=times + delay_ms * 10**6 - 1,
    )
    about = {"slot": "pick", "features": ["rtt_us", "loss"], "outcome": "reward"}
    log.attrs = {"kind": "decisions", "decisions": about | {"actions": ACTIONS}}
    return log


# For each case, the options of the log and the keys of the task.
CASES = {
    "uniform": ({"rows": 200}, {}),
    "skewed noise": ({"rows": 400, "noise": "skewed"}, {}),
    "rare exploration": ({"rows": 2000, "exploration": 0.1}, {}),
    "overlapping rewards": ({"rows": 2000, "exploration": 0.3, "noise": "overlapping"}, {}),
    "links": ({"rows": 400, "links": 24}, {"group": "link"}),
}


def coverage(options, keys, logs):
    """Return how often the bounded intervals of the best policy hold its true reward and gain."""
    reward = true_reward(best_action)
    gain = reward - true_reward(0, options.get("exploration", 1.0))
    datasets = (
        lakeml.dataset(simulated_log(seed, **options), "bandit", **keys) for seed in range(logs)
    )
    rows = pd.DataFrame(estimate(data, {"best": best_action}).loc["best"] for data in datasets)
    rows = rows[np.isfinite(rows.high)]
    return {
        "reward": ((rows.low <= reward) & (reward <= rows.high)).mean(),
        "gain": ((rows.gain_low <= gain) & (gain <= rows.gain_high)).mean(),
        "bounded": len(rows) / logs,
    }


if __name__ == "__main__":
    for name, case in CASES.items():
        print(
            name,
            {key: f"{rate:.1%}" for key, rate in coverage(*case, logs=400).items()},
            flush=True,
        )
