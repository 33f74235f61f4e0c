"""A paper's claim, and the verdict that a run's results give on it."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from lakeml.config.schema import REQUIRED, check_names
from lakeml.errors import LakemlError
from lakeml.report.leads import Estimate, geometric_mean_of, mean_of, number, paired
from lakeml.report.results import Results

HELD = "held"
FAILED = "did not hold"
INCONCLUSIVE = "inconclusive"
SIMULATED_ONLY = "simulated only"
UNTESTED = "cannot be tested"
UNRUN = "no result"
_KEYS = ["workload", "policy", "metric"]
# Where a confidence interval lies, from the worst for the claim to the best.
_MISSES, _SPANS, _MEETS = range(3)


class Figure(NamedTuple):
    """The result of ours that tests a claim, on one workload."""

    workload: str
    estimate: Estimate
    source: str


class Verdict(NamedTuple):
    """A verdict, with the sentences that explain it and the figure that it rests on."""

    name: str
    reason: str = ""
    figure: Figure | None = None


@dataclass
class Claim:
    """A paper's claim, as a bound on one value in our results."""

    paper: str = REQUIRED
    says: str = REQUIRED
    ours: str = REQUIRED
    figure: dict[str, str] = field(default_factory=dict)
    # The keys of ``figure`` to change to select a divisor.
    over: dict[str, str] = field(default_factory=dict)
    # The keys of ``figure`` to change to select a trivial rule, which must not meet the bound.
    trivial: dict[str, str] = field(default_factory=dict)
    at_least: float | None = None
    at_most: float | None = None
    # Whether the best workload counts, and not the worst.
    best: bool = False
    needs: str | None = None
    # The paper's constant, or the setting of ours, that decides the figure.
    follows_from: str | None = None

    def __post_init__(self) -> None:
        check_names("a claim's figure", [*self.figure, *self.over, *self.trivial], _KEYS)
        check_names("a claim's needs", [self.needs or "gpu"], ("clock", "gpu"))
        if (self.at_least is None) == (self.at_most is None):
            raise LakemlError(f"the claim {self.says!r} needs one of at_least and at_most")

    @property
    def bound(self) -> str:
        return f"≤ {self.at_most:,g}" if self.at_least is None else f"≥ {self.at_least:,g}"

    def judge(self, results: Results, has_gpu: bool) -> Verdict:
        """Return the verdict of a run's results."""
        figures = self._figures(results, self.figure)
        if not figures:
            return Verdict(UNTESTED, "The run has no such figure.")
        figure = (max if self.best else min)(figures, key=self._merit)
        if self.needs == "gpu" and not has_gpu:
            return Verdict(UNTESTED, "There is no GPU, so this is a CPU's figure.", figure)
        if self.needs and figure.source == "emulated":
            return Verdict(UNTESTED, "An emulated CPU shows no speed.", figure)

        is_simulated = figure.source == "simulated"
        is_trivial = bool(self.trivial) and any(
            self._margin(rule.estimate.value) >= 0
            for rule in self._figures(results, self.figure | self.trivial)
            if rule.workload == figure.workload or "workload" in self.trivial
        )
        position = self._position(figure.estimate)
        if position == _MISSES:
            name = FAILED
        elif position == _SPANS:
            name = INCONCLUSIVE
        elif is_simulated:
            name = SIMULATED_ONLY
        else:
            name = UNTESTED if self.follows_from or is_trivial else HELD
        values = sorted(each.estimate.value for each in figures)
        spread = f"from {number(values[0])} to {number(values[-1])}"
        reasons = {
            f"Over {len(values)} results, the figure ranges {spread}.": len(values) > 1,
            "The confidence interval spans the claim.": position == _SPANS,
            f"The figure follows from {self.follows_from}.": self.follows_from,
            "A trivial rule meets the claim on this data.": is_trivial,
            "A single value has no confidence interval.": math.isnan(figure.estimate.low),
        }
        return Verdict(name, " ".join(text for text, is_so in reasons.items() if is_so), figure)

    def _figures(self, results: Results, selector: dict[str, str]) -> list[Figure]:
        """Return the selected results, each divided seed by seed as ``over`` says."""
        figures = []
        for key, (values, source) in _select(results, selector).items():
            estimate = mean_of(values)
            if self.over:
                divisors = _select(results, dict(zip(_KEYS, key, strict=True)) | self.over)
                if not divisors:
                    continue
                estimate = _ratio(*paired(values, next(iter(divisors.values()))[0]))
            if not math.isnan(estimate.value):
                figures.append(Figure(key[0], estimate, source))
        return figures

    def _margin(self, value: float) -> float:
        """Return how far a value is inside the bound, which is negative if it is outside."""
        return value - self.at_least if self.at_least is not None else (self.at_most or 0) - value

    def _position(self, estimate: Estimate) -> int:
        meets = [self._margin(value) >= 0 for value in estimate if not math.isnan(value)]
        return _MEETS if all(meets) else _SPANS if any(meets) else _MISSES

    def _merit(self, figure: Figure) -> tuple[int, float]:
        return self._position(figure.estimate), self._margin(figure.estimate.value)


def _select(
    results: Results, selector: dict[str, str]
) -> dict[tuple[str, ...], tuple[list[float], str]]:
    """Return each seed's values and their source, by workload, policy and metric."""
    rows = results.seed_frame()
    rows = rows[rows.source != "published"]
    for column, name in selector.items():
        rows = rows[rows[column] == name]
    return {
        tuple(map(str, key)): (group.value.tolist(), group.source.iloc[0])
        for key, group in rows.groupby(_KEYS, sort=False)
    }


def _ratio(values: np.ndarray, divisors: np.ndarray) -> Estimate:
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = values / divisors
        return geometric_mean_of(ratios) if (ratios > 0).all() else mean_of(ratios)
