"""The status and the counters that lakeml.ko reports for a slot."""

import operator
from collections.abc import Iterable
from dataclasses import astuple, dataclass, field
from datetime import datetime
from typing import Any

from lakeml.kernel import abi
from lakeml.kernel.bpf_slot import Declaration
from lakeml.kernel.guards import DefaultGuard, Guard, Trip, figure_names, format_figure


def _increase(now: Any, then: Any) -> Any:
    if isinstance(now, dict):
        return {name: count - then.get(name, 0) for name, count in now.items()}
    return list(map(operator.sub, now, then)) if isinstance(now, list) else now - then


def _unpack_extra(data: bytes) -> list[int]:
    """Return the values of a struct lakeml_extra_counters, in the order of Counters."""
    numbers = abi.EXTRA_COUNTERS.unpack(data)
    absolute, squared, positive, negative, squared_labels = (
        sum(part << 32 * index for index, part in enumerate(numbers[start : start + 4]))
        for start in range(8, 28, 4)
    )
    return [*numbers[:8], absolute, squared, positive - negative, squared_labels, *numbers[28:]]


@dataclass
class Counters:
    """A hook's counts since the slot's model last changed. Each list is indexed by class."""

    calls: int
    missing: int
    scored: int
    agreed: int
    vectorized: int
    overridden: int
    asked: int
    differed: int
    decisions: int
    timed_decisions: int
    inference_ns: int
    timed_calls: int
    feature_ns: int
    labelled: list[int]
    predicted: list[int]
    matched: list[int]
    dropped: int = 0
    out_of_range: int = 0
    abstained: int = 0
    call_ns: int = 0
    # Keys whose history made room for another's, predictions whose outcome never came, and
    # predictions that had no room to wait for it.
    evicted: int = 0
    unlabelled: int = 0
    no_room: int = 0
    # For a regression: the scored calls, and sums over them in thousandths of the label's unit.
    regressed: int = 0
    absolute_errors: int = 0
    squared_errors: int = 0
    labels: int = 0
    squared_labels: int = 0
    # Calls of a BPF program that got their fallback: because they did not match the slot, because
    # it had no model, or because the prediction lay outside the declared range.
    mismatched: int = 0
    without_model: int = 0
    out_of_bounds: int = 0
    # Actions that exploration has changed, decisions that have had a reward, and the rewards' sum.
    explored: int = 0
    rewarded: int = 0
    reward: int = 0
    # The rows in which each feature was outside the calibrated range, for those that ever were.
    out_of_range_by_feature: dict[str, int] = field(default_factory=dict)

    @classmethod
    def unpack(cls, data: bytes, extra: bytes | None = None) -> "Counters":
        numbers = abi.COUNTERS.unpack(data)
        starts = range(len(numbers) - 3 * abi.CLASSES, len(numbers), abi.CLASSES)
        by_class: list[Any] = [list(numbers[start : start + abi.CLASSES]) for start in starts]
        others = _unpack_extra(extra) if extra else ()
        return cls(*[*numbers[: starts.start], *by_class, *others])

    def __sub__(self, earlier: "Counters") -> "Counters":
        return Counters(*map(_increase, astuple(self), astuple(earlier)))

    @property
    def remarks(self) -> list[str]:
        """Notes on rows that were out of range, dropped or not scored, and on full tables."""
        remarks = []
        if self.out_of_range:
            counts = sorted(self.out_of_range_by_feature.items(), key=lambda item: -item[1])
            shares = ", ".join(
                f"{name} {rows / self.decisions:.2%}" for name, rows in counts if rows
            )
            remarks.append(
                f"{self.out_of_range / self.decisions:.2%} of the rows were outside the range that "
                f"the model was calibrated on: {shares}"
            )
        if self.abstained:
            remarks.append(
                f"the model abstained on {self.abstained:,} rows, as its answer might not have "
                "been the float model's, and the kernel's heuristic decided"
            )
        if self.dropped:
            remarks.append(
                f"{self.dropped:,} calls were dropped, as too many were under way at once or they "
                "interrupted another probe"
            )
        if self.mismatched:
            remarks.append(
                f"{self.mismatched:,} calls got their fallback, as the program's declaration or "
                "the length of its feature vector is not the slot's: after changing a declaration, "
                "remove the old slot with `lakeml unhook`"
            )
        if self.without_model:
            remarks.append(f"{self.without_model:,} calls found no model in the slot")
        if self.out_of_bounds:
            remarks.append(
                f"{self.out_of_bounds:,} calls got their fallback, as the prediction lay outside "
                "the slot's range"
            )
        if self.evicted:
            remarks.append(
                f"the history of {self.evicted:,} keys was evicted to make room for others: to "
                "keep it, raise probe.table_size"
            )
        if self.unlabelled:
            remarks.append(
                f"{self.unlabelled:,} predictions got no label, as their key ended or was evicted "
                "before the outcome, or the outcome had no value"
            )
        if self.no_room:
            remarks.append(
                f"{self.no_room:,} predictions were not scored, as too many others were waiting "
                "for their outcome"
            )
        return remarks

    @property
    def agreement(self) -> float | None:
        """The share of the scored calls on which the predicted class was the label."""
        return self.agreed / self.scored if self.scored and not self.regressed else None

    @property
    def mean_reward(self) -> float | None:
        """The mean of the rewards that the hook has reported, for explored actions too."""
        return self.reward / self.rewarded if self.rewarded else None

    @property
    def mae(self) -> float | None:
        """A regression's mean absolute error, in the label's units."""
        return self.absolute_errors / self.regressed / 1000 if self.regressed else None

    @property
    def r2(self) -> float | None:
        """A regression's R squared, or None if its labels have not varied."""
        spread = self.regressed * self.squared_labels - self.labels**2
        return 1 - self.regressed * self.squared_errors / spread if spread > 0 else None

    @property
    def balanced_accuracy(self) -> float | None:
        """The mean recall of the classes seen, or None if some classes have no counts."""
        # The counters are read while they grow, so the two sums may differ by a few calls.
        if sum(self.labelled) < 0.99 * self.scored:
            return None
        recalls = [
            hits / rows for hits, rows in zip(self.matched, self.labelled, strict=True) if rows
        ]
        return sum(recalls) / len(recalls) if recalls else None


# The counters of what a hook's history tables have lost.
HISTORY_LOSSES = ("evicted", "unlabelled", "no_room")


# The counters of the calls in which a BPF program got its fallback, and not a model's decision.
FALLBACKS = ("mismatched", "without_model", "out_of_bounds")


def format_score(counters: Counters | None, name: str) -> str:
    """Return a score of the counters, such as "agreement" or "mae", or "-" if they have none."""
    if (value := getattr(counters, name, None)) is None:
        return "-"
    return f"{value:,.3f}" if name in ("mae", "mean_reward") else f"{value:.4f}"


def score_names(counters: Iterable[Counters | None]) -> list[str]:
    """Return the scores that a table of these counters shows, for classes, numbers and rewards."""
    present = [counted for counted in counters if counted]
    is_regression = {bool(counted.regressed) for counted in present if counted.scored} or {False}
    names = ["agreement"] * (False in is_regression) + ["mae", "r2"] * (True in is_regression)
    return names + ["mean_reward"] * any(counted.rewarded for counted in present)


@dataclass
class SlotStatus:
    """A slot's model, and its hook's mode, counters and guards. Parts that it lacks are None."""

    slot: str
    max_cost: int
    model: str | None = None
    generation: int | None = None
    cost: int | None = None
    inputs: int | None = None
    outputs: int | None = None
    path: str | None = None
    previous: str | None = None
    function: str | None = None
    mode: str | None = None
    fields: int | None = None
    counters: Counters | None = None
    can_enforce: bool = False
    health: str | None = None
    guard: Guard | None = None
    trip: Trip | None = None
    trial: str | None = None
    trial_counters: Counters | None = None
    refusal: str | None = None
    default_guard: DefaultGuard | None = None
    health_is_ratio: bool = False
    declaration: Declaration | None = None
    # The probability with which the slot takes a random action.
    exploration: float = 0.0

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "SlotStatus":
        nested = {key: kind(**values[key]) for key, kind in _NESTED.items() if values[key]}
        return cls(**values | nested)

    def _label(self, figure: str) -> str:
        if figure.startswith("health"):
            return self.health or "health"
        return "inference time" if figure == "inference_ns" else figure

    @property
    def reason(self) -> str | None:
        """Why the guard, or the hook's own safety check, returned the hook to shadow."""
        if not self.trip:
            return None
        if self.trip.figure == "fault":
            return self.refusal
        name = self.trip.figure
        value, limit = format_figure(name, self.trip.value), format_figure(name, self.trip.limit)
        return f"{self._label(name)} was {value}, over its limit of {limit}"

    @property
    def event(self) -> str | None:
        """One line on why the hook was returned to shadow, or on what it refuses to do."""
        if not self.trip:
            return self.refusal and f"{self.slot}: {self.refusal}"
        when = datetime.fromtimestamp(self.trip.time)
        cause = "its safety check" if self.trip.figure == "fault" else "the guard"
        return f"{self.slot}: {cause} returned it to shadow at {when}: {self.reason}"

    @property
    def guarded_figures(self) -> list[str]:
        """A description of each metric that a guard watches, with its limit."""
        names = figure_names(self.health_is_ratio)
        figures: dict[str, float | None] = dict(self.guard.figures) if self.guard else {}
        given = self.guard.limits if self.guard else {}
        limits = {name: f" (limit {format_figure(name, value)})" for name, value in given.items()}
        if self.default_guard:
            health = names[-1]
            figures[health] = self.default_guard.figure
            limits[health] = f" (default limit {format_figure(health, self.default_guard.limit)})"
        shown = [*names[:-1]] if self.guard else []
        shown += names[-1:] if self.health and (self.guard or self.default_guard) else ()
        return [
            f"{self._label(name)} {format_figure(name, figures.get(name))}{limits.get(name, '')}"
            for name in shown
        ]


GUARDS: dict[str, Any] = {"guard": Guard, "default_guard": DefaultGuard, "trip": Trip}
_NESTED: dict[str, Any] = {"counters": Counters, "trial_counters": Counters} | GUARDS
_NESTED["declaration"] = Declaration
