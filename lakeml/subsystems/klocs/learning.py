"""Trains the model that predicts how much a knode's pages will be reused, and scores it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from lakeml import lab
from lakeml.bench.stopwatch import PortableRuntime, TimingPlan
from lakeml.data.datasets import Dataset, Split
from lakeml.errors import LakemlError
from lakeml.kernel.abi import Subject
from lakeml.models.model import Model
from lakeml.subsystems.klocs._native import lib
from lakeml.subsystems.klocs.params import AVERAGE_TICKS, KlocsConfig, KlocsParameters
from lakeml.subsystems.klocs.policies import mean_speedup, with_best_margin
from lakeml.subsystems.klocs.recordings import Recording, Tiers
from lakeml.subsystems.klocs.simulator import FEATURES, Policy
from lakeml.target.none import NoKernel

__all__ = ["score_model", "train_policy"]

_ROWS_PER_RECORDING, _TIMED_ROWS = 30_000, 4096
# Eight uses of a page repay any usual move. Larger labels would only let a few hot files
# dominate the squared error.
_LARGEST_LABEL = 800


def _split(recordings: Sequence[Recording], rng: np.random.Generator) -> Split:
    """Sample rows. Each recording has equal weight, shared among its knodes by their pages."""
    parts = []
    for rows, labels in (recording.page_cache.examples for recording in recordings):
        sample = rows.assign(label=labels).iloc[rng.permutation(len(rows))[:_ROWS_PER_RECORDING]]
        parts.append(sample.assign(weight=sample.pages / max(sample.pages.sum(), 1)))
    if not len(table := pd.concat(parts, ignore_index=True)):
        raise LakemlError(
            f"there is nothing to learn from: record files in use for over "
            f"{lib.LAKEML_HORIZON} ticks, or lower klocs.tick_ms"
        )
    labels = table.label.clip(upper=_LARGEST_LABEL).to_numpy(float)
    return Split(table[FEATURES], labels, table.weight.to_numpy())


def _measure_inference_ns(model: Model, rows: pd.DataFrame) -> float:
    """Measure the median time of one inference on this machine, with warm caches."""
    fixed = model.fixed_point(rows[:_TIMED_ROWS])
    plan = TimingPlan(np.arange(len(fixed)), calls=32, samples=127)
    times = PortableRuntime(NoKernel(), Subject.ENGINE, fixed, model.image).time(plan)
    return float(np.median(times)) / plan.calls


def train_policy(
    run: lab.Run,
    options: KlocsConfig,
    training: Sequence[Recording],
    validation: Sequence[Recording],
    seed: int,
) -> Policy:
    """Train and save a model, and return the policy ``lakeml`` that uses it.

    The saved model's margin, and its score among the seeds' models, come from ``speedup_paid`` on
    the validation recordings. The score is relative to ``naive``, as the seeds' recordings differ.
    """
    rng = np.random.default_rng(seed)
    data = Dataset.from_splits("klocs", _split(training, rng), _split(validation, rng), classes=0)
    model, inference_ns = lab.fit(run, data, seed), options.inference_ns
    charged_ns = (
        _measure_inference_ns(model, data.train.x) if inference_ns is None else inference_ns
    )
    tiers = Tiers(options.fast_share, options.ratio)
    policy = with_best_margin(Policy("lakeml", model, inference_ns=charged_ns), validation, tiers)
    ours, naive = (mean_speedup(one, validation, tiers) for one in (policy, Policy("naive")))
    model.provenance["validation"]["score"] = ours / naive
    KlocsParameters(
        tick_ms=options.tick_ms,
        cold_ticks=options.cold_ticks,
        margin=policy.margin,
        average_ticks=AVERAGE_TICKS,
    ).record_in(model.provenance)
    run.save_model(model, seed)
    return policy


def score_model(results: lab.Results, recording: Recording, policy: Policy) -> None:
    """Add the page-weighted errors of the model and of the moving average to the results."""
    workload, (rows, labels) = f"{recording.name}-model", recording.page_cache.examples
    if not len(rows) or not policy.model:
        return
    predicted = policy.model.to_label_units(policy.model.predict(rows))
    for name, values in (("lakeml", predicted), ("klocs", rows.reuse.to_numpy())):
        errors = np.abs(values.clip(0, _LARGEST_LABEL) - labels.clip(0, _LARGEST_LABEL))
        mae = {"mae": float(np.average(errors, weights=rows.pages)) / 100}
        results.add(workload, name, mae, "uses", lab.SIMULATED)
    results.add(workload, "lakeml", {"inference_time": policy.inference_ns}, "ns", lab.SIMULATED)
