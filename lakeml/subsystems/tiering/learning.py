"""Trains lakeml's policy: one small network for all pages, on the features that the module has."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from torch import nn

from lakeml.config import loading
from lakeml.config.schema import ModelConfig, QuantizeConfig
from lakeml.data.datasets import Dataset, Split
from lakeml.errors import LakemlError
from lakeml.models import training
from lakeml.models.model import Model
from lakeml.models.networks import LogInput
from lakeml.models.quantizer import quantize
from lakeml.subsystems.tiering.accesses import Epochs
from lakeml.subsystems.tiering.epoch import padded
from lakeml.subsystems.tiering.params import TieringParameters, TiersConfig
from lakeml.subsystems.tiering.policies import model_scores
from lakeml.subsystems.tiering.simulator import Tier
from lakeml.subsystems.tiering.tracker import FEATURES, Tracker

__all__ = ["Learner", "rule_model"]

# The feature that each rule ranks by.
RULES = {"history": "count_1", "moving-average": "average"}
_VALIDATION_SHARE = 0.2
# The rows to sample for each kind of page, in each of up to this many epochs. More get fewer each.
_ROWS, _FULL_EPOCHS = 150, 500


def _is_near_use(rows: np.ndarray) -> np.ndarray:
    """Return whether each page was used recently, or lies just beyond a run of used pages."""
    feature = dict(zip(FEATURES, rows.T, strict=True))
    below, above = (
        feature[f"{side}_distance"] <= 2 * feature[f"{side}_length"] for side in ("below", "above")
    )
    return np.asarray((feature["age"] < 8) | below | above)


def _sample_rows(epochs: Epochs, rng: np.random.Generator) -> list[np.ndarray]:
    """Return a table for each epoch but the last: features, the next count and a sample weight.

    Most pages are idle, so the sample is stratified: idle, near use, and used in the next epoch.
    """
    tracker, tables, rows = Tracker(), [], None
    most = max(1, _ROWS * _FULL_EPOCHS // max(len(epochs), _FULL_EPOCHS))
    for epoch in epochs:
        if rows is not None:
            counts = epoch.counts[: len(rows)]
            kinds, parts = np.where(counts > 0, 2, _is_near_use(rows)), []
            for pages in filter(len, (np.flatnonzero(kinds == kind) for kind in range(3))):
                sample = rng.choice(pages, min(len(pages), most), replace=False)
                weights = np.full(len(sample), len(pages) / len(sample))
                parts.append(np.column_stack([rows[sample], counts[sample], weights]))
            tables.append(np.concatenate(parts))
        rows = tracker.features(epoch)
    return tables


def _split(tables: list[np.ndarray], min_count: float) -> Split:
    table = np.concatenate(tables)
    features = pd.DataFrame(table[:, :-2].astype(np.int64), columns=FEATURES)
    return Split(features, table[:, -2] / min_count, table[:, -1])


def rule_model(name: str) -> Model:
    """Return the rule "history" or "moving-average" as a model that the module can run."""
    identity = nn.utils.skip_init(nn.Linear, 1, 1)
    nn.init.ones_(identity.weight)
    # Only a score above 0 promotes a page, and this lies between the logarithms of counts 0 and 1.
    nn.init.constant_(identity.bias, -0.3)
    values = np.r_[0, 2 ** np.arange(41)][:, None]
    network = nn.Sequential(LogInput(), identity)
    return quantize(network, values, [RULES[name]], precision="int16", head="regression")


def _count_hits(
    models: dict[str, Model], epochs: Epochs, first: int, capacity: int
) -> dict[str, int]:
    """Return the accesses that each model's fast tier serves from epoch ``first`` on."""
    tracker, hits = Tracker(), dict.fromkeys(models, 0)
    tiers = {name: Tier(capacity) for name in models}
    for epoch in epochs:
        rows = tracker.features(epoch)
        for name, tier in tiers.items():
            if epoch.number >= first:
                hits[name] += int(epoch.counts @ padded(tier.fast, len(rows)))
            # A rule places the pages until then, so that all models start from the same placement.
            model = models[name if epoch.number >= first - 1 else "history"]
            tier.place(model_scores(model, rows), epoch.last)
    return hits


@dataclass(frozen=True)
class Learner:
    """Trains the network that predicts a page's accesses per epoch, by Poisson regression."""

    config: ModelConfig
    quantization: QuantizeConfig

    def __post_init__(self) -> None:
        if (self.config.kind, self.config.loss) != ("network", "poisson"):
            raise LakemlError(
                "the tiering hook needs scores that are logarithms of access counts: "
                "use a model with kind=network and loss=poisson, such as `pages`"
            )

    @classmethod
    def load(cls, model: str = "pages", precision: str = "int16") -> "Learner":
        """Return the learner for a model config, given by its name or the path of its file."""
        return cls(loading.load("model", model, ModelConfig), QuantizeConfig(precision))

    def _fit(self, config: ModelConfig, seed: int, *splits: Split) -> Model:
        data = Dataset.from_splits("pages", *splits, classes=0)
        return training.train(data, config, self.quantization, seed)

    def train(
        self, epochs: Epochs, capacity: int, seed: int, min_count: float = TiersConfig.min_count
    ) -> Model:
        """Train a network. Return it, or a rule that beats it on the last fifth of the epochs.

        A network that wins is trained again on all the epochs, for as many passes as did best.
        Its score is the logarithm of the count over ``min_count``, and above 0 promotes.
        """
        tables = _sample_rows(epochs, np.random.default_rng(seed))
        cut = round(len(tables) * (1 - _VALIDATION_SHARE))
        models = {name: rule_model(name) for name in RULES}
        if (early := _split(tables[:cut], min_count)).y.any():
            network = self._fit(self.config, seed, early, _split(tables[cut:], min_count))
            models = {"network": network, **models}
        hits = _count_hits(models, epochs, cut + 1, capacity)
        model = models[best := max(hits, key=hits.__getitem__)]
        if best == "network":
            passes = max(model.provenance["training"]["epochs"], 1)
            model = self._fit(
                replace(self.config, max_epochs=passes), seed, _split(tables, min_count)
            )
        model.provenance["validation"] = {"score": hits[best]}
        model.provenance["tiering"] = {"chosen": best, "validation_hits": hits, "seed": seed}
        if scan_ms := epochs.accesses.sampling.get("scan_ms"):
            scans = epochs.accesses.scans_per_epoch
            TieringParameters(scan_ms=scan_ms, scans=scans).record_in(model.provenance)
        return model
