"""The files in conf/reproduce: how to run each experiment, and what its papers claim."""

from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from lakeml.config import loading
from lakeml.config.schema import REQUIRED, check_names
from lakeml.errors import LakemlError

HELD, FAILED, UNTESTED, UNRUN = "held", "did not hold", "cannot be tested here", "no result"
_KEYS = ["workload", "policy", "metric"]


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

    def __post_init__(self) -> None:
        check_names("a claim's figure", [*self.figure, *self.over, *self.trivial], _KEYS)
        check_names("a claim's needs", [self.needs or "gpu"], ("clock", "gpu"))
        if (self.at_least is None) == (self.at_most is None):
            raise LakemlError(f"the claim {self.says!r} needs one of at_least and at_most")

    @property
    def bound(self) -> str:
        return f"≤ {self.at_most:,g}" if self.at_least is None else f"≥ {self.at_least:,g}"

    def _rows(self, frame: pd.DataFrame, selector: dict[str, str]) -> pd.DataFrame:
        chosen = (frame[list(selector)] == pd.Series(selector)).all(axis=1)
        return frame[chosen & (frame.source != "published")].set_index("workload")

    def judge(self, frame: pd.DataFrame, has_gpu: bool) -> dict[str, object]:
        """Return the verdict on a run's results, with our value and its source."""
        rows = self._rows(frame, self.figure)
        if self.over:
            rows = rows.assign(value=rows.value / self._rows(frame, self.figure | self.over).value)
        rows = rows[rows.value.notna()].sort_values("value")
        if rows.empty:
            return {"verdict": UNTESTED, "reason": "the run has no such figure"}
        row = rows.iloc[-1 if self.best == (self.at_least is not None) else 0]
        ours = {"figure": row.value, "source": row.source}
        if self.needs == "gpu" and not has_gpu:
            return ours | {"verdict": UNTESTED, "reason": "no GPU; this is a CPU's figure"}
        if self.needs and row.source == "emulated":
            return ours | {"verdict": UNTESTED, "reason": "an emulated CPU shows no speed"}
        trivial = self._rows(frame, self.figure | self.trivial).value if self.trivial else ()
        if any(map(self._meets, trivial)):
            return ours | {"verdict": UNTESTED, "reason": "a trivial rule meets it on this data"}
        return ours | {"verdict": HELD if self._meets(row.value) else FAILED}

    def _meets(self, value: float) -> bool:
        low, high = self.at_least, self.at_most
        return (low is None or value >= low) and (high is None or value <= high)


@dataclass
class Recipe:
    """The overrides with which `lakeml reproduce` runs an experiment, and the claims to test."""

    # By default, the one that is named like its file.
    experiment: str | None = None
    after: str | None = None
    always: list[str] = field(default_factory=list)
    quick: list[str] = field(default_factory=lambda: ["seeds=1"])
    claims: list[Claim] = field(default_factory=list)


def recipes(config_dir: Path | None) -> dict[str, Recipe]:
    """Return every experiment's recipe by name, in an order that honours ``after``."""
    known = {name: Recipe() for name in loading.files("experiment", config_dir)}
    for name, path in loading.files("reproduce", config_dir).items():
        known[name] = loading.load("reproduce", path, Recipe)
    for name, recipe in known.items():
        check_names(f"reproduce/{name}: after", [recipe.after or name], known)
        if recipe.after and known[recipe.after].after:
            raise LakemlError(f"reproduce/{name}: {recipe.after} itself runs after another")
    return dict(sorted(known.items(), key=lambda item: (bool(item[1].after), item[0])))
