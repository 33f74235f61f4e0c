"""The per-file rules that the model has to beat, with its inputs, sizes and validation part."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeClassifier

from lakeml import lab
from lakeml.models.quantizer import quantize
from lakeml.subsystems.readahead.curriculum import HIGHEST_INPUTS, INPUTS, Curriculum
from lakeml.subsystems.readahead.params import PAGE_KIB
from lakeml.subsystems.readahead.runs import Policy

# Features have three decimals.
_RESOLUTION = 0.001
_SHARES = (0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.98)
# So many of the best thresholds are tuned further, beside the one on `jumps`.
_TUNED_THRESHOLDS = 2


def _tree_policy(table: pd.DataFrame, kib: np.ndarray) -> Policy:
    """Return a tree for the per-file hook that gives each row of a table its size."""
    used = sorted({int(size) for size in kib})
    # A classifier needs two classes, which may have the same size.
    labels = np.searchsorted(used, kib) if len(used) > 1 else np.arange(len(table)) % 2
    tree = DecisionTreeClassifier(random_state=0).fit(table, labels)
    model = quantize(tree, table, precision="exact")
    return Policy(None, model, "file", tuple(used if len(used) > 1 else 2 * used))


@dataclass(frozen=True)
class Threshold:
    """One size if a feature is above a limit, and another size otherwise."""

    feature: str
    limit: float
    above_kib: int
    below_kib: int

    def __str__(self) -> str:
        return f"{self.above_kib} KiB if {self.feature} > {self.limit:g}, else {self.below_kib} KiB"

    def policy(self, sizes: Sequence[int]) -> Policy:
        table = pd.DataFrame({self.feature: [self.limit, self.limit + _RESOLUTION]})
        return _tree_policy(table, np.array([self.below_kib, self.above_kib]))


@dataclass(frozen=True)
class Adaptive:
    """Grows the size while a feature shows that this pays, or else shrinks it if it is wasted."""

    feature: str
    grow_above: float
    shrink_below: float
    # How many places in the list of sizes it moves at a time, and the ends of its range.
    grow_step: int
    shrink_step: int
    least_kib: int
    most_kib: int

    def __str__(self) -> str:
        return (
            f"up {self.grow_step} if {self.feature} > {self.grow_above:g}, else down "
            f"{self.shrink_step} if used < {self.shrink_below:g}, within {self.least_kib} to "
            f"{self.most_kib} KiB"
        )

    def policy(self, sizes: Sequence[int]) -> Policy:
        logarithms = np.log2(np.array(sizes) / PAGE_KIB)
        grid = {"readahead_log2": [*logarithms]}
        grid["used"] = [self.shrink_below - _RESOLUTION, self.shrink_below]
        grid.setdefault(self.feature, []).extend([self.grow_above, self.grow_above + _RESOLUTION])
        table = pd.DataFrame(product(*grid.values()), columns=[*grid])
        shrunk = np.where(table.used < self.shrink_below, -self.shrink_step, 0)
        step = np.where(table[self.feature] > self.grow_above, self.grow_step, shrunk)
        kib = np.take(sizes, logarithms.searchsorted(table.readahead_log2) + step, mode="clip")
        return _tree_policy(table, kib.clip(self.least_kib, self.most_kib))


Rule = Threshold | Adaptive


class RuleSearch:
    """Tunes fixed sizes, a threshold on each input, and adaptive rules on the validation part.

    Attributes:
        costs: The validation cost of every rule that was tried, by its description.
        policies: Those rules as policies, by the same descriptions.
        finalists: The description of the best rule of each kind.
    """

    def __init__(self, curriculum: Curriculum) -> None:
        self._curriculum, self._sizes = curriculum, curriculum.sizes_kib
        self.costs: dict[str, float] = {}
        self.policies: dict[str, Policy] = {}
        self._windows = curriculum.windows()
        with lab.step("Tuning the rules"):
            fixed = {f"always {kib} KiB": Policy(kib) for kib in self._sizes}
            self.policies |= fixed
            self.costs |= {name: curriculum.validation_cost(rule) for name, rule in fixed.items()}
            self.finalists = [min(fixed, key=self.costs.__getitem__)]
            self.finalists += map(str, [*self._thresholds(), *self._adaptive_rules()])

    @property
    def best_name(self) -> str:
        """The description of the rule with the lowest validation cost."""
        return min(self.costs, key=self.costs.__getitem__)

    @property
    def best(self) -> Policy:
        """The policy ``best-rule``."""
        return self.policies[self.best_name]

    def _cost(self, rule: Rule) -> float:
        if (name := str(rule)) not in self.costs:
            self.policies[name] = rule.policy(self._sizes)
            self.costs[name] = self._curriculum.validation_cost(self.policies[name])
        return self.costs[name]

    def _descend(self, rule: Rule, choices: Mapping[str, Sequence[Any]]) -> Rule:
        """Move one setting at a time to its next value, until no such move lowers the cost."""
        start = None
        while rule != start:
            start = rule
            for (setting, values), step in product(choices.items(), (-1, 1)):
                while 0 <= (place := values.index(getattr(rule, setting)) + step) < len(values):
                    moved = replace(rule, **{setting: values[place]})
                    if self._cost(moved) >= self._cost(rule):
                        break
                    rule = moved
        return rule

    def _limits(self, feature: str) -> list[float]:
        if HIGHEST_INPUTS[feature] == 1:
            return [*_SHARES]
        return sorted(set(self._windows[feature].quantile(_SHARES).round(2)))

    def _fitted_threshold(self, feature: str) -> Threshold:
        """Return the limit and the two sizes with the least regret on the training windows."""
        regrets = self._curriculum.regrets(self._windows)
        totals = {}
        for limit in self._limits(feature):
            above = (self._windows[feature].to_numpy() > limit) @ regrets
            below = regrets.sum(axis=0) - above
            sizes = self._sizes[above.argmin()], self._sizes[below.argmin()]
            totals[Threshold(feature, limit, *sizes)] = above.min() + below.min()
        return min(totals, key=totals.__getitem__)

    def _thresholds(self) -> list[Rule]:
        fitted = {feature: self._fitted_threshold(feature) for feature in INPUTS}
        jumps = fitted.pop("jumps")
        sizes = {"above_kib": self._sizes, "below_kib": self._sizes}
        return [
            self._descend(rule, {"limit": self._limits(rule.feature), **sizes})
            for rule in [jumps, *sorted(fitted.values(), key=self._cost)[:_TUNED_THRESHOLDS]]
        ]

    def _adaptive_rules(self) -> list[Rule]:
        choices: dict[str, Sequence[Any]] = {"grow_above": _SHARES, "shrink_below": _SHARES}
        choices |= {"grow_step": (1, 2, 3), "shrink_step": (1, 2, 3)}
        choices |= {"least_kib": self._sizes, "most_kib": self._sizes}
        ends = self._sizes[0], self._sizes[-1]
        return [
            self._descend(Adaptive(feature, 0.5, 0.2, 1, 1, *ends), choices)
            for feature in ("used", "adjacent")
        ]
