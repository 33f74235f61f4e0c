"""Decides, window by window, when to retrain and whether a candidate is to serve."""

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

# After candidates have failed, up to this many times as many poor windows are awaited.
_MAX_BACKOFF = 8


@dataclass
class AdaptConfig:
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
    def try_out(self, model: Model | None) -> None: ...

    def promote(self, model: Model) -> None: ...


class Learner:
    """A candidate only ever goes on trial beside the serving model, so dying harms nothing."""

    def __init__(
        self,
        slot: Slot,
        versions: Versions,
        model: Model,
        options: AdaptConfig,
        retrain: Callable[[pd.DataFrame, Model], Model],
    ) -> None:
        self._slot, self._versions, self._options, self._retrain = slot, versions, options, retrain
        self._poor: deque[pd.DataFrame] = deque(maxlen=options.patience * _MAX_BACKOFF)
        self._serve(model)

    def _serve(self, model: Model, quality: float | None = None) -> None:
        self.model, self._version = model, self._versions.add(model)
        model.save(self._versions.serving)
        validated = model.provenance.get("validation", {}).get(self._options.metric, 0)
        self._expected: float = validated if quality is None else quality
        self._recent: deque[float] = deque(maxlen=self._options.patience)
        self._candidate: Model | None = None
        self._trials: list[tuple[float, float]] = []
        self._needed, self._waited = self._options.patience, 0
        self._poor.clear()

    def follow(self, model_id: str | None) -> None:
        """Someone has rolled the slot back, or pushed to it, which also ends a trial."""
        number = self._versions.number_of(model_id)
        if number is None:
            raise LakemlError(f"model {model_id} was pushed meanwhile: adapt from it with init=")
        note(f"Version {number} was put in the slot, so adapting goes on from it")
        self._serve(load_model(self._versions.path(number)))

    def observe(
        self, time: float, workload: str, live: Counters, trial: Counters | None, rows: pd.DataFrame
    ) -> Window:
        quality = getattr(live, self._options.metric) or 0.0
        window = Window(time, workload, self._version, live.scored, quality)
        if self._candidate:
            self._poor.append(rows)
            self._judge(window, self._candidate, getattr(trial, self._options.metric, None) or 0.0)
        else:
            self._watch(window, rows)
        self._versions.log(window)
        return window

    def _watch(self, window: Window, rows: pd.DataFrame) -> None:
        self._recent.append(window.quality)
        if len(self._recent) == self._options.patience:
            self._expected = max(self._expected, min(self._recent))
        if window.quality >= self._expected - self._options.drop:
            self._poor.clear()
            self._waited = 0
            return
        self._poor.append(rows)
        self._waited += 1
        if self._waited < self._needed:
            return
        self._waited = 0
        note(f"{self._options.metric} fell from {self._expected:.3f} to {window.quality:.3f}")
        try:
            candidate = self._retrain(pd.concat(self._poor, ignore_index=True), self.model)
        except LakemlError as error:
            note(f"Cannot retrain yet: {error}")
            window.event = "postponed"
            return
        window.event, window.trial_version = "retrained", self._versions.add(candidate)
        self._slot.try_out(candidate)
        self._candidate, self._trials = candidate, []

    def _judge(self, window: Window, candidate: Model, quality: float) -> None:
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
            self._needed = min(2 * self._needed, self._options.patience * _MAX_BACKOFF)
