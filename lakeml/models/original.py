"""The model that quantization starts from, and measures its result against."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from lakeml.kernel.abi import Head
from lakeml.models.arrays import Columns, Ints, as_floats
from lakeml.models.floating import FloatModel
from lakeml.models.missing import MissingRules, completed
from lakeml.models.reference import decide


def booster_library(model: object) -> str | None:
    """Return `lightgbm` or `xgboost` if a model is of that library, without importing either."""
    packages = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    return min(packages & {"lightgbm", "xgboost"}, default=None)


@dataclass(frozen=True)
class Original:
    """A user's module or estimator, together with its conversion to a float model."""

    floating: FloatModel
    head: Head
    # Predicts a chunk of rows with the user's own object, as class indices or regression values.
    decide: Callable[[Columns], np.ndarray]
    # For each branch of a forest, the last integer that goes left: a double may not hold it.
    last_left: Ints | None = None
    # Whether a network's logarithm is log1p, which the engine's matches only from 0 upwards.
    has_log1p: bool = False
    # What it does about missing values, or None if it takes none.
    missing: MissingRules | None = None
    # Whether a regression's score is the natural logarithm of what the user's object predicts.
    is_logarithm: bool = False
    # A margin within which the rounding errors of the user's trees can decide a row.
    rounding: float = 0.0

    def with_head(self, head: Head) -> "Original":
        """Return a copy that applies another head to the float model's scores."""

        def decide_anew(rows: Columns) -> np.ndarray:
            self.decide(rows)  # Checks the float model against the user's object.
            if self.missing and self.missing.fill is not None:
                rows = completed(rows, self.missing)
            return decide(head, self.floating.scores(as_floats(rows)))

        return replace(self, head=head, decide=decide_anew)

    @classmethod
    def of(cls, floating: FloatModel, head: Head) -> "Original":
        """Wrap a float model that was not converted from a user's object."""
        return cls(floating, head, lambda rows: decide(head, floating.scores(as_floats(rows))))
