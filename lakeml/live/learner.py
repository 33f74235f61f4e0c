"""Decides, window by window, when to retrain a live model and whether to promote the result."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import pandas as pd

from lakeml.errors import LakemlError
from lakeml.kernel.status import Counters
from lakeml.live.versions import Versions, Window
from lakeml.models.model import Model, load_model
from lakeml.ui.progress import note

# Each rejected candidate doubles the number of poor windows before a retraining, up to this factor.
_MAX_BACKOFF = 8
# The worst value of each metric, for a classifier and for a regression. The default comes first.
_CLASS_METRICS = {"balanced_accuracy": 0.0, "agreement": 0.0}
_REGRESSION_METRICS = {"r2": -math.inf, "mae": math.inf}
_WORST = _CLASS_METRICS | _REGRESSION_METRICS


@dataclass
class AdaptConfig:
    """The config keys ``adapt.*``, which docs/reference/live.md describes."""

    slot: str | None = None
    metric: str | None = None
    window_s: float = 2.0
    min_calls: int = 300
    drop: float = 0.05
    patience: int = 3
    margin: float = 0.01
    rows: int = 20_000
    seconds: float | None = None
    workloads: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        rules = {
            f"metric must be one of {', '.join(_WORST)}": self.metric in (None, *_WORST),
            "window_s must be from 0.1 to 3600": 0.1 <= self.window_s <= 3600,
            "min_calls must be at least 1": self.min_calls >= 1,
            "drop must be from 0 to 1": 0 <= self.drop <= 1,
            "margin must be from 0 to 1": 0 <= self.margin <= 1,
            "patience must be from 1 to 100": 1 <= self.patience <= 100,
            "rows must be from 100 to 1,000,000": 100 <= self.rows <= 10**6,
            "seconds must be above 0": self.seconds is None or self.seconds > 0,
            "workloads share adapt.seconds: set that": not self.workloads or bool(self.seconds),
        }
        for rule, holds in rules.items():
            if not holds:
                raise LakemlError(f"adapt.{rule}")

    def metric_for(self, model: Model) -> str:
        """Return the score to monitor. Raise if it does not suit the model."""
        suitable = list(_REGRESSION_METRICS if model.head == "regression" else _CLASS_METRICS)
        if self.metric and self.metric not in suitable:
            raise LakemlError(
                f"adapt.metric={self.metric} does not suit a {model.head} model: "
                f"choose {' or '.join(suitable)}"
            )
        return self.metric or suitable[0]


class Slot(Protocol):
    """A slot that can run a candidate in shadow beside the serving model, and promote it."""

    def try_out(self, model: Model | None) -> None: ...

    def promote(self, model: Model) -> None: ...


class Learner:
    """Retrains the serving model after a lasting drop in its score, and tests the candidate.

    The candidate runs in shadow until it is promoted, so this process may be killed at any time.
    """

    def __init__(
        self,
        slot: Slot,
        versions: Versions,
        model: Model,
        options: AdaptConfig,
        retrain: Callable[[pd.DataFrame, Model], Model],
    ) -> None:
        self._slot, self._versions, self._options, self._retrain = slot, versions, options, retrain
        self._poor_windows: deque[pd.DataFrame] = deque(maxlen=options.patience * _MAX_BACKOFF)
        self.metric = options.metric_for(model)
        self._serve(model)

    def _is_better(self, score: float, other: float, by: float = 0) -> bool:
        """Return whether a score beats another by a margin, which for an error is a share of it."""
        return score < other * (1 - by) if self.metric == "mae" else score > other + by

    def _score(self, counters: Counters | None) -> float:
        score: float | None = getattr(counters, self.metric, None)
        return _WORST[self.metric] if score is None else score

    def _serve(self, model: Model, quality: float | None = None) -> None:
        self.model, self._version = model, self._versions.add(model)
        model.save(self._versions.serving)
        validated = model.provenance.get("validation", {}).get(self.metric, _WORST[self.metric])
        self._expected: float = validated if quality is None else quality
        self._recent: deque[float] = deque(maxlen=self._options.patience)
        self._candidate: Model | None = None
        self._trials: list[tuple[float, float]] = []
        self._patience, self._waited = self._options.patience, 0
        self._poor_windows.clear()

    def follow(self, model_id: str | None) -> None:
        """Continue from the model that a rollback or a push has put into the slot."""
        number = self._versions.number_of(model_id)
        if number is None:
            raise LakemlError(f"model {model_id} was pushed meanwhile: adapt from it with init=")
        note(f"Version {number} was put in the slot, so adapting goes on from it")
        self._serve(load_model(self._versions.path(number)))

    def observe(
        self, time: float, workload: str, live: Counters, trial: Counters | None, rows: pd.DataFrame
    ) -> Window:
        """Take one window's counters and rows, retrain or promote if that is due, and log it."""
        quality = self._score(live)
        window = Window(time, workload, self._version, live.scored, quality)
        if self._candidate:
            self._poor_windows.append(rows)
            self._score_candidate(window, self._candidate, self._score(trial))
        else:
            self._retrain_if_poor(window, rows)
        self._versions.log(window)
        return window

    def _retrain_if_poor(self, window: Window, rows: pd.DataFrame) -> None:
        self._recent.append(window.quality)
        if len(self._recent) == self._options.patience:
            sustained = max(self._recent) if self.metric == "mae" else min(self._recent)
            if self._is_better(sustained, self._expected):
                self._expected = sustained
        if not self._is_better(self._expected, window.quality, self._options.drop):
            self._poor_windows.clear()
            self._waited = 0
            return
        self._poor_windows.append(rows)
        self._waited += 1
        if self._waited < self._patience:
            return
        self._waited = 0
        note(f"{self.metric} went from {self._expected:.3f} to {window.quality:.3f}")
        try:
            candidate = self._retrain(pd.concat(self._poor_windows, ignore_index=True), self.model)
        except LakemlError as error:
            note(f"Cannot retrain yet: {error}")
            window.event = "postponed"
            return
        window.event, window.trial_version = "retrained", self._versions.add(candidate)
        self._slot.try_out(candidate)
        self._candidate, self._trials = candidate, []

    def _score_candidate(self, window: Window, candidate: Model, quality: float) -> None:
        window.trial_version = self._versions.add(candidate)
        window.trial_quality = quality if math.isfinite(quality) else None
        self._trials.append((window.quality, quality))
        if len(self._trials) < self._options.patience:
            return
        old, new = np.mean(self._trials, axis=0).tolist()
        window.event = "promoted" if self._is_better(new, old, self._options.margin) else "rejected"
        note(f"Version {window.trial_version} is {window.event}: {new:.3f} against {old:.3f}")
        if window.event == "promoted":
            self._slot.promote(candidate)
            self._serve(candidate, new)
        else:
            self._slot.try_out(None)
            self._candidate = None
            self._patience = min(2 * self._patience, self._options.patience * _MAX_BACKOFF)
