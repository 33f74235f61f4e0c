"""Decides, window by window, when to retrain a live model and whether to promote the result."""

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


@dataclass
class AdaptConfig:
    """The config keys ``adapt.*``, which docs/reference/live.md describes."""

    slot: str | None = None
    metric: str = "balanced_accuracy"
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
            "metric must be agreement or balanced_accuracy": self.metric
            in ("agreement", "balanced_accuracy"),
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
        self._serve(model)

    def _serve(self, model: Model, quality: float | None = None) -> None:
        self.model, self._version = model, self._versions.add(model)
        model.save(self._versions.serving)
        validated = model.provenance.get("validation", {}).get(self._options.metric, 0)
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
        quality = getattr(live, self._options.metric) or 0.0
        window = Window(time, workload, self._version, live.scored, quality)
        if self._candidate:
            self._poor_windows.append(rows)
            self._score_candidate(
                window, self._candidate, getattr(trial, self._options.metric, None) or 0.0
            )
        else:
            self._retrain_if_poor(window, rows)
        self._versions.log(window)
        return window

    def _retrain_if_poor(self, window: Window, rows: pd.DataFrame) -> None:
        self._recent.append(window.quality)
        if len(self._recent) == self._options.patience:
            self._expected = max(self._expected, min(self._recent))
        if window.quality >= self._expected - self._options.drop:
            self._poor_windows.clear()
            self._waited = 0
            return
        self._poor_windows.append(rows)
        self._waited += 1
        if self._waited < self._patience:
            return
        self._waited = 0
        note(f"{self._options.metric} fell from {self._expected:.3f} to {window.quality:.3f}")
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
        window.trial_version, window.trial_quality = self._versions.add(candidate), quality
        self._trials.append((window.quality, quality))
        if len(self._trials) < self._options.patience:
            return
        old, new = np.mean(self._trials, axis=0).tolist()
        window.event = "promoted" if new > old + self._options.margin else "rejected"
        note(f"Version {window.trial_version} is {window.event}: {new:.3f} against {old:.3f}")
        if window.event == "promoted":
            self._slot.promote(candidate)
            self._serve(candidate, new)
        else:
            self._slot.try_out(None)
            self._candidate = None
            self._patience = min(2 * self._patience, self._options.patience * _MAX_BACKOFF)
