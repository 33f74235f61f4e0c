"""The placement policies, and the model that predicts a knode's next use."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import pandas as pd

from lakeml import lab
from lakeml.data.datasets import Dataset, Split
from lakeml.errors import LakemlError
from lakeml.models.model import Model
from lakeml.subsystems.klocs._native import lib
from lakeml.subsystems.klocs.events import KINDS
from lakeml.subsystems.klocs.params import KlocsParameters
from lakeml.subsystems.klocs.recordings import Recording
from lakeml.subsystems.klocs.simulator import FEATURES

__all__ = ["Policy", "kind_ablation", "score_model", "train_model"]

_ROWS_PER_RECORDING = 20_000


@dataclass(frozen=True)
class Policy:
    """A placement rule by name, the model if it is ``lakeml``, and the kinds that it may move."""

    name: str
    model: Model | None = None
    tiered: tuple[str, ...] = KINDS


def kind_ablation() -> dict[str, Policy]:
    """Return variants of ``klocs`` that tier ever more kinds of object, in the paper's order."""
    steps = ("application", "page", "journal", "slab", "skb", "bio")
    added = [("inode", "dentry", "extent") if step == "slab" else (step,) for step in steps]
    return {
        f"with-{step}": Policy("klocs", tiered=kinds)
        for step, kinds in zip(steps, accumulate(added), strict=True)
    }


def train_model(run: lab.Run, recordings: Sequence[Recording], seed: int) -> Model:
    """Train and save a model. Each recording has equal weight, shared among its knodes by pages."""
    rng, parts = np.random.default_rng(seed), []
    for rows, labels in (recording.all_objects.examples for recording in recordings):
        sample = rows.assign(label=labels).iloc[rng.permutation(len(rows))[:_ROWS_PER_RECORDING]]
        parts.append(sample.assign(weight=sample.pages / max(sample.pages.sum(), 1)))
    if not len(table := pd.concat(parts, ignore_index=True)):
        raise LakemlError(
            f"there is nothing to learn from: record files in use for over "
            f"{lib.LAKEML_LONGEST_WAIT} ticks, or lower klocs.tick_ms"
        )
    # A nearly weightless row of each class keeps every class among the model's outputs.
    padding = table.iloc[[0] * lib.LAKEML_WAITS].assign(label=range(lib.LAKEML_WAITS), weight=1e-12)
    table = pd.concat([table, padding], ignore_index=True)
    split = Split(table[FEATURES], table.label.to_numpy(np.int64), table.weight.to_numpy())
    model = lab.fit(run, Dataset.from_splits("klocs", split, classes=lib.LAKEML_WAITS), seed)
    options = recordings[0].options
    clock = KlocsParameters(tick_ms=options.tick_ms, cold_ticks=options.cold_ticks)
    clock.record_in(model.provenance)
    run.save_model(model, seed)
    return model


def score_model(results: lab.Results, recording: Recording, model: Model) -> None:
    """Add the page-weighted accuracy of the model and of the majority class to the results."""
    rows, labels = recording.all_objects.examples
    if len(rows):
        majority = np.bincount(labels, rows.pages).argmax()
        for policy, predictions in (("lakeml", model.predict(rows)), ("majority", majority)):
            scores = {"accuracy": float(np.average(predictions == labels, weights=rows.pages))}
            results.add(f"{recording.name}-model", policy, scores, "fraction", lab.SIMULATED)
