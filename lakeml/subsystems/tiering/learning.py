"""Trains lakeml's policy: one small model for all pages, on the features that the module has."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from lakeml.bench.stopwatch import PortableRuntime, TimingPlan
from lakeml.config import loading
from lakeml.config.schema import ModelConfig, QuantizeConfig
from lakeml.data.datasets import Dataset, Split
from lakeml.errors import LakemlError
from lakeml.kernel.abi import Subject
from lakeml.models import training
from lakeml.models.model import Model
from lakeml.subsystems.tiering.accesses import Epochs
from lakeml.subsystems.tiering.epoch import Epoch
from lakeml.subsystems.tiering.forest import fit_forest
from lakeml.subsystems.tiering.params import TieringParameters, TiersConfig
from lakeml.subsystems.tiering.policies import Scored, predicted_counts
from lakeml.subsystems.tiering.rules import RULES, rule_model, tune_rules
from lakeml.subsystems.tiering.tracker import FEATURES, Tracker
from lakeml.subsystems.tiering.tuning import Tuned, fastest, first_validation_epoch, tune
from lakeml.target.none import NoKernel

__all__ = ["RULES", "Learner", "deployable", "rule_model", "tune_rules"]

# A label is a page's mean count over the coming epochs, with weights that decay over this many.
_LOOKAHEADS = (4, 12)
# The values of the module's `estimate_epochs` to try. With the two lookaheads, a model gets six
# tries at the horizons and headrooms, and the rules get seven.
_ESTIMATE_EPOCHS = (8, 32, 0)
# A model replaces the best rule only if it saves this share of the validation epochs' run time.
_LEAST_GAIN = 0.02
# The rows to sample for each kind of page, in each of up to this many epochs. More get fewer each.
_ROWS, _FULL_EPOCHS = 100, 500
_TIMED_ROWS = 4096


class _Sample(NamedTuple):
    """Some pages when an epoch has ended, and all accesses of the epoch that follows."""

    ids: np.ndarray
    features: np.ndarray
    weights: np.ndarray
    next_ids: np.ndarray
    next_counts: np.ndarray


def _is_active(rows: np.ndarray) -> np.ndarray:
    """Return whether each page was used recently, lies near used pages, or is about due."""
    feature = dict(zip(FEATURES, rows.T, strict=True))
    is_due = (feature["shared_due"] > 0) & (feature["shared_due"] < 4)
    return np.asarray((feature["age"] < 4) | (feature["nearby"] > 0) | is_due)


def _samples(epochs: Epochs, untouched: bool, rng: np.random.Generator) -> list[_Sample]:
    """Return a sample for each epoch but the last.

    Most pages are idle, so the sample is stratified: idle, active, and used in the next epoch.
    """
    tracker, samples = Tracker(), []
    rows, can_move = np.empty((0, len(FEATURES)), np.int64), np.empty(0, bool)
    most = max(1, _ROWS * _FULL_EPOCHS // max(len(epochs), _FULL_EPOCHS))
    for epoch in epochs:
        if epoch.number:
            kinds = np.where(epoch.counts[: len(rows)] > 0, 2, _is_active(rows))
            strata = [np.flatnonzero((kinds == kind) & can_move) for kind in range(3)]
            chosen = [rng.choice(pages, min(len(pages), most), replace=False) for pages in strata]
            weights = [max(len(pages) / most, 1) for pages in strata]
            ids, used = np.concatenate(chosen), np.flatnonzero(epoch.counts)
            by_row = np.repeat(weights, [*map(len, chosen)])
            samples.append(_Sample(ids, rows[ids], by_row, used, epoch.counts[used]))
        rows, can_move = tracker.features(epoch), (epoch.last >= 0) | untouched
    return samples


def _labelled(samples: list[_Sample], pages: int, lookahead: int) -> Split:
    """Label samples by their own epochs alone. A row whose future is cut short weighs less."""
    decay, future, seen = 1 - 1 / lookahead, np.zeros(pages), 0.0
    labels, weights = [], []
    for sample in reversed(samples):
        future *= decay
        future[sample.next_ids] += sample.next_counts
        seen = 1 + decay * seen
        # The module counts in thousandths.
        labels.append((future[sample.ids] / seen).round(3))
        weights.append(sample.weights * seen / lookahead)
    features = pd.DataFrame(np.concatenate([s.features for s in samples]), columns=FEATURES)
    return Split(features, np.concatenate(labels[::-1]), np.concatenate(weights[::-1]))


def _inference_ns(model: Model, samples: list[_Sample], options: TiersConfig) -> float:
    """Return ``tiers.inference_ns``, or else the median time of one inference on this machine."""
    if options.inference_ns is not None:
        return options.inference_ns
    rows = np.concatenate([sample.features for sample in samples])
    rows = np.ascontiguousarray(rows[:: math.ceil(len(rows) / _TIMED_ROWS)])
    plan = TimingPlan(np.arange(len(rows)), calls=32, samples=127)
    times = PortableRuntime(NoKernel(), Subject.ENGINE, rows, model.image).time(plan)
    return math.ceil(np.median(times) / plan.calls)


class _Retrained(Scored):
    """Scores by the latest of several models, each of which has learned up to a given epoch."""

    def __init__(self, models: Mapping[int, Model], tracker: Tracker) -> None:
        self._models, self._tracker = models, tracker

    def predict(self, epoch: Epoch) -> np.ndarray:
        ready = [end for end in self._models if end <= epoch.number + 1]
        model = self._models[max(ready, default=min(self._models))]
        return predicted_counts(model, self._tracker.features(epoch))


def deployable(tuned: Tuned, epochs: Epochs, model: Model | None = None) -> Model:
    """Return a model, or else the tuned rule, with all that its push sets in the module."""
    model = model or rule_model(tuned.name)
    model.provenance["validation"] = {"score": -tuned.validation_ns}
    model.provenance["tiering"] = {"chosen": tuned.name}
    tuned.settings.record_in(model.provenance)
    if scan_ms := epochs.accesses.sampling.get("scan_ms"):
        scans = epochs.accesses.scans_per_epoch
        TieringParameters(scan_ms=scan_ms, scans=scans).record_in(model.provenance)
    return model


@dataclass(frozen=True)
class Learner:
    """Trains the model that predicts a page's accesses per epoch, and chooses its settings."""

    config: ModelConfig
    quantization: QuantizeConfig

    def __post_init__(self) -> None:
        if self.config.kind == "network" and self.config.loss != "poisson":
            raise LakemlError(
                "a network for the tiering hook must predict expected access counts: "
                "use loss=poisson, as model=pages does"
            )

    @classmethod
    def load(cls, model: str = "page_forest", precision: str = "int16") -> "Learner":
        """Return the learner for a model config, given by its name or the path of its file."""
        return cls(loading.load("model", model, ModelConfig), QuantizeConfig(precision))

    def _fit(self, rows: Split, seed: int) -> Model:
        data = Dataset.from_splits("pages", rows, classes=0)
        if self.config.kind != "network":
            return fit_forest(data, self.config, seed)
        return training.train(data, self.config, self.quantization, seed)

    def train(
        self,
        epochs: Epochs,
        capacity: int,
        seed: int,
        options: TiersConfig | None = None,
        rule: Tuned | None = None,
    ) -> Model:
        """Return a trained model, or the best rule unless the model beats it in validation.

        Each half of the validation epochs is placed by a model of the epochs before that half. A
        model that wins is trained again on all the epochs. ``options`` has the costs, and ``rule``
        is the best of ``tune_rules``, if that is known already.
        """
        options = options or TiersConfig()
        rule = rule or fastest(tune_rules(epochs, capacity, options).values())
        samples = _samples(epochs, options.promote_untouched, np.random.default_rng(seed))
        pages, first = len(epochs.accesses.pages), first_validation_epoch(len(epochs))
        if not _labelled(samples[: first - 1], pages, 1).y.any():
            return deployable(rule, epochs)

        model, ratio = self._contend(epochs, samples, capacity, seed, options, rule)
        model.provenance["tiering"] |= {"validation_ratio": round(ratio, 4), "seed": seed}
        return model

    def _contend(
        self,
        epochs: Epochs,
        samples: list[_Sample],
        capacity: int,
        seed: int,
        options: TiersConfig,
        rule: Tuned,
    ) -> tuple[Model, float]:
        """Return the winner of validation, and the model's time there over the rule's."""
        pages, first = len(epochs.accesses.pages), first_validation_epoch(len(epochs))
        tracker, policies = Tracker(), {}
        for lookahead in _LOOKAHEADS:
            models = {
                end: self._fit(_labelled(samples[: end - 1], pages, lookahead), seed)
                for end in (first, (first + len(epochs)) // 2)
            }
            policies[str(lookahead)] = _Retrained(models, tracker)
        charge_ns = _inference_ns(models[first], samples, options)
        tries = tune(epochs, policies, capacity, options, _ESTIMATE_EPOCHS, charge_ns)
        best = fastest(tries.values())
        ratio = best.validation_ns / rule.validation_ns if rule.validation_ns else 1.0

        if ratio >= 1 - _LEAST_GAIN:
            return deployable(rule, epochs), ratio
        model = self._fit(_labelled(samples, pages, int(best.name)), seed)
        model = deployable(replace(best, name=self.config.kind), epochs, model)
        charge_ns = _inference_ns(model, samples, options)
        model.provenance["tiering"] |= {"lookahead": int(best.name), "inference_ns": charge_ns}
        return model, ratio
