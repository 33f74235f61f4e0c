"""The paired comparison of two policies, which is the headline of an experiment."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lakeml.errors import LakemlError
from lakeml.report.results import BEST_RULE, MODEL, Results, confidence_interval

# A difference says more than a ratio of such values.
_UNITS_WITHOUT_RATIO = ("fraction", "log2")


class Estimate(NamedTuple):
    """A mean over the seeds, with its 95% confidence interval, which is NaN for a single seed."""

    value: float
    low: float
    high: float


def mean_of(values: Sequence[float] | np.ndarray) -> Estimate:
    """Return the mean of each seed's value."""
    return Estimate(float(np.mean(values)), *map(float, confidence_interval(list(values))))


def geometric_mean_of(ratios: np.ndarray) -> Estimate:
    """Return the geometric mean of each seed's ratio, which must be positive."""
    return Estimate(*map(math.exp, mean_of(np.log(ratios))))


@dataclass(frozen=True)
class Lead:
    """How a policy compares with another on the same seeds. ``str()`` says it in a sentence.

    Attributes:
        ours: The policy's mean. Over several workloads, the means are geometric if ``ratio`` is
            given, and arithmetic otherwise.
        theirs: The other policy's mean.
        difference: The policy's value minus the other's.
        ratio: The policy's value over the other's. It is None for a metric that is a fraction or
            a logarithm, or that is not always positive.
        rules: The rules that ``best-rule`` stood for.
    """

    metric: str
    unit: str
    source: str
    workloads: tuple[str, ...]
    policy: str
    other: str
    higher_is_better: bool
    ours: float
    theirs: float
    difference: Estimate
    ratio: Estimate | None
    rules: tuple[str, ...] = ()

    @property
    def change(self) -> Estimate:
        """The relative change from the other policy, or the difference if there is no ratio."""
        return Estimate(*(value - 1 for value in self.ratio)) if self.ratio else self.difference

    @property
    def outcome(self) -> str:
        """``better`` or ``worse`` if the interval shows it, or else why it shows neither."""
        _, low, high = self.change
        if math.isnan(low):
            return "one seed gives no confidence interval"
        if low <= 0 <= high:
            return "no difference is shown"
        return "better" if (low > 0) == self.higher_is_better else "worse"

    @property
    def change_text(self) -> str:
        """The change with its confidence interval, such as ``-12.0% (-14.1% to -9.8%)``."""
        return _with_interval(self.change, "+.1%" if self.ratio else "+.3g")

    def __str__(self) -> str:
        where = (
            self.workloads[0] if len(self.workloads) == 1 else f"{len(self.workloads)} workloads"
        )
        other = f"{self.other} ({self.rules[0]})" if len(self.rules) == 1 else self.other
        unit = "" if self.unit in ("", "ratio", "count", *_UNITS_WITHOUT_RATIO) else f" {self.unit}"
        amount = self.change_text
        if self.ratio and len(self.workloads) == 1:
            amount = f"{_with_interval(self.difference, '+')}{unit}, or {amount}"
        outcome = self.outcome
        outcome = f"{self.policy} is {outcome}" if outcome in ("better", "worse") else outcome
        return (
            f"On {where}, the {self.metric} of {self.policy} is {number(self.ours)}{unit}, and "
            f"that of {other} is {number(self.theirs)}{unit}. The paired difference is {amount}: "
            f"{outcome}. Source: {self.source}."
        )


def number(value: float, sign: str = "") -> str:
    """Format a value with four significant digits, and without an exponent if it is large."""
    return f"{value:{sign},.0f}" if abs(value) >= 1000 else f"{value:{sign}.4g}"


def _with_interval(estimate: Estimate, style: str) -> str:
    texts = [number(value, "+") if style == "+" else f"{value:{style}}" for value in estimate]
    return texts[0] + ("" if math.isnan(estimate.low) else f" ({texts[1]} to {texts[2]})")


def paired(one: Sequence[float], other: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
    """Pair two policies' values by seed. A rule's single value pairs with every seed."""
    if len(one) != len(other) and 1 not in (len(one), len(other)):
        raise LakemlError(
            f"{len(one)} values cannot be paired with {len(other)}: use the same seeds"
        )
    first, second = np.broadcast_arrays(np.asarray(one, float), np.asarray(other, float))
    return first, second


def lead(
    results: Results,
    metric: str,
    workloads: Sequence[str] = (),
    *,
    higher_is_better: bool = False,
    policy: str = MODEL,
    other: str = BEST_RULE,
) -> Lead | None:
    """Compare ``lakeml`` with ``best-rule``, or any two policies, seed by seed.

    The comparison is over the given workloads, or over all on which both policies have the metric.
    Return None if there is no such workload. Pass the result to ``Run.finish``.
    """
    values = {
        workload: paired(ours, theirs)
        for workload in workloads or results.workloads()
        if (ours := results.values(workload, policy, metric))
        and (theirs := results.values(workload, other, metric))
    }
    if not values:
        return None
    seeds = max((ours for ours, _ in values.values()), key=len).tolist()
    # The axes are the workload, the policy and the seed.
    table = np.array([[paired(row.tolist(), seeds)[0] for row in pair] for pair in values.values()])
    labels = [results.unit_and_source(workload, policy, metric) for workload in values]
    unit, sources = labels[0][0], dict.fromkeys(source for _, source in labels)
    has_ratio = unit not in _UNITS_WITHOUT_RATIO and bool((table > 0).all())
    is_geometric = has_ratio and len(values) > 1
    by_seed = np.exp(np.log(table).mean(axis=0)) if is_geometric else table.mean(axis=0)
    rules = [rule for workload in values for rule in results.best_rules(workload)]
    return Lead(
        metric,
        unit,
        ", ".join(sources),
        tuple(values),
        policy,
        other,
        higher_is_better,
        ours=float(by_seed[0].mean()),
        theirs=float(by_seed[1].mean()),
        difference=mean_of(by_seed[0] - by_seed[1]),
        ratio=geometric_mean_of(by_seed[0] / by_seed[1]) if has_ratio else None,
        rules=tuple(dict.fromkeys(rules)) if other == BEST_RULE else (),
    )
