"""Measures how often a quantized model agrees with the original, class by class."""

import math
from dataclasses import dataclass

import numpy as np

from lakeml.kernel.abi import Head

TARGET = 0.999
# A regression agrees on a row if its error is within this share of the predictions' spread.
REGRESSION_TOLERANCE = 0.01
# The same share for trees, whose rounded leaves are called exact.
_EXACT_TOLERANCE = 1e-4
# An outlying prediction may be off by this share of its distance from the median.
_FAR_TOLERANCE = 1e-5
# The original's own predictions are uncertain by this many units in the last place.
_ROUNDING_STEPS = 4
# A relative difference above this is never taken for a rounding error.
_ALIKE = 1e-6


def percent(share: float) -> str:
    """Format a share, rounded down so that 100.00% means every row."""
    return f"{math.floor(share * 10_000 + 1e-9) / 100:.2f}%"


def _rounding(values: np.ndarray) -> np.ndarray:
    return np.asarray(_ROUNDING_STEPS * np.spacing(np.abs(values)))


def _allowed_errors(expected: np.ndarray, is_exact: bool) -> np.ndarray:
    """Return the error that is tolerated in each prediction. Outliers do not widen the others'."""
    tolerance = _EXACT_TOLERANCE if is_exact else REGRESSION_TOLERANCE
    low = np.percentile(expected, 10, method="higher")
    middle, high = np.percentile(expected, [50, 90], method="lower")
    distance = np.abs(expected.astype(np.float64) - middle)
    least = np.maximum(_rounding(expected), _FAR_TOLERANCE * distance)
    # Sums that cancel, as in boosting, leave a small value with the rounding errors of large ones.
    large = np.percentile(np.abs(expected), 99, method="lower")
    alike = max(float(_rounding(middle)), min(float(_rounding(large)), _ALIKE * abs(middle)))
    if (spread := abs(float(high) - float(low))) > alike:
        return np.asarray(np.maximum(least, tolerance * spread))

    # Most rows share one value, so the others' usual distance from it stands in for the spread.
    differs = distance > alike
    if not differs.any():
        return np.asarray(np.maximum(least, tolerance * abs(middle)))
    usual = np.percentile(distance[differs], 50, method="lower")
    for_others = np.minimum(tolerance * usual, tolerance / REGRESSION_TOLERANCE * distance)
    for_shared = tolerance * usual
    if differs.mean() <= 0.01:
        # So few may all be outliers. A network's sums that cancel still leave rounding errors.
        noise = 0 if is_exact else _rounding(usual.astype(expected.dtype))
        for_shared = min(for_shared, max(REGRESSION_TOLERANCE * abs(middle), noise))
    return np.asarray(np.maximum(least, np.where(differs, for_others, for_shared)))


def matches(
    head: int, actual: np.ndarray, expected: np.ndarray, is_exact: bool = False
) -> np.ndarray:
    """Return which predictions agree. In a regression, ``expected`` has the original's dtype."""
    if head != Head.REGRESSION:
        return np.asarray(actual == expected)
    return np.asarray(np.abs(actual - expected) <= _allowed_errors(expected, is_exact))


def margins(scores: np.ndarray) -> np.ndarray:
    """Return how far each row's decision is from a tie."""
    if scores.shape[1] == 1:
        return np.asarray(np.abs(scores[:, 0]))
    second, best = np.partition(scores, -2, axis=1)[:, -2:].T
    return np.asarray(best - second)


@dataclass(frozen=True)
class ClassAgreement:
    """How many rows the original puts in a class, how many the model does, and how many both do."""

    label: int
    original: int
    model: int
    both: int

    @property
    def share(self) -> float:
        """The agreeing rows as a share of the original's or the model's, whichever are more."""
        return self.both / max(self.original, self.model)


@dataclass(frozen=True)
class Agreement:
    """How many rows a quantized model and its original differ on, overall and in each class."""

    rows: int
    differing: int
    # Empty for a regression.
    classes: list[ClassAgreement]

    @classmethod
    def of(
        cls, head: int, actual: np.ndarray, expected: np.ndarray, is_exact: bool = False
    ) -> "Agreement":
        """Count the agreement of a model's predictions with the original's."""
        same = matches(head, actual, expected, is_exact)
        classes = []
        if head != Head.REGRESSION:
            size = max(actual.max(), expected.max()) + 1
            counts = np.array(
                [np.bincount(x, minlength=size) for x in (expected, actual, actual[same])]
            )
            present = np.flatnonzero(counts.any(axis=0)).tolist()
            classes = [ClassAgreement(label, *counts[:, label].tolist()) for label in present]
        return cls(len(same), int(np.count_nonzero(~same)), classes)

    @property
    def share(self) -> float:
        return (self.rows - self.differing) / self.rows

    @property
    def lowest(self) -> float:
        """The agreement of the worst class, or in a regression that of all rows."""
        return min((counts.share for counts in self.classes), default=self.share)

    def describe(self) -> str:
        """Describe the agreement in words that continue a sentence about the model."""
        text = f"agrees with the original on {percent(self.share)} of {self.rows:,} rows"
        if not self.differing:
            return text
        text += f" ({self.differing:,} differ)"
        if not self.classes:
            return text
        worst = min(self.classes, key=lambda counts: counts.share)
        return (
            f"{text}, and on {percent(worst.share)} in class {worst.label}, where it keeps "
            f"{worst.both:,} of {worst.original:,} rows and adds {worst.model - worst.both:,}"
        )
