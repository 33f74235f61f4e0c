"""The BPF program of the experiment `tcp`, and the rules that its model has to beat."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from lakeml.data.datasets import Dataset, Split
from lakeml.errors import LakemlError
from lakeml.models.arrays import Ints
from lakeml.models.off_policy import cross_fitted
from lakeml.subsystems.tcp.params import ALGORITHMS

__all__ = ["FIXED", "PROGRAM", "SLOT", "Rule", "best_rule", "check_features"]

# The BPF program, and the slot that it declares.
PROGRAM = Path(__file__).with_name("congestion.bpf.c")
SLOT = "tcp_congestion"
# In the order of the program's declaration, without `peer`.
FEATURES = (
    *("handshake_rtt_us", "earlier_connections", "min_rtt_us", "peak_rate_kbit", "bdp_packets"),
    *("peak_queue_us", "peak_queue_percent", "least_loss_permille", "last_loss_permille"),
    "last_goodput_kbit",
)
_QUANTILES = np.linspace(0.025, 0.975, 39)


@dataclass(frozen=True)
class Rule:
    """Takes the action ``below`` if a feature is at most the threshold, and else ``above``."""

    below: int
    above: int
    feature: str = FEATURES[0]
    threshold: int = 0

    def __str__(self) -> str:
        below, above = ALGORITHMS[self.below], ALGORITHMS[self.above]
        if below == above:
            return f"always {below}"
        return f"{below} if {self.feature} is at most {self.threshold}, else {above}"

    @property
    def defines(self) -> dict[str, int]:
        """The macros that make this rule the BPF program's fallback."""
        return {
            "RULE_FEATURE": FEATURES.index(self.feature),
            "RULE_THRESHOLD": self.threshold,
            "RULE_BELOW": self.below,
            "RULE_ABOVE": self.above,
        }

    def predict(self, rows: pd.DataFrame) -> Ints:
        """Return the action for each row."""
        if self.below == self.above:
            return np.full(len(rows), self.below)
        return np.where(rows[self.feature] <= self.threshold, self.below, self.above)


FIXED = {name: Rule(action, action) for action, name in enumerate(ALGORITHMS)}


def check_features(names: list[str]) -> None:
    """Raise unless the BPF program computes each of these features for its policy."""
    if not names or not {*names} <= {*FEATURES}:
        raise LakemlError(f"task.features must be some of {', '.join(FEATURES)}")


def best_rule(data: Dataset, seed: int) -> Rule:
    """Return the best among the fixed algorithms and the rules with one threshold.

    The rules are judged by the doubly robust rewards that a model learns from, on the training
    and the validation links together. The validation links alone are too few to tell them apart.
    """
    earlier = Split.joined([data.train, data.validation])
    rewards, rules = cross_fitted(earlier, data.classes, seed), [*FIXED.values()]
    for feature in data.features:
        values = earlier.x[feature].to_numpy()
        for threshold in np.unique(np.quantile(values, _QUANTILES, method="lower")):
            sides = values <= threshold, values > threshold
            below, above = (int(rewards[side].sum(axis=0).argmax()) for side in sides)
            rules.append(Rule(below, above, feature, int(threshold)))
    rows = np.arange(len(earlier))
    return max(rules, key=lambda rule: rewards[rows, rule.predict(earlier.x)].sum())
