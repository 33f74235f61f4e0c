"""Trains the model that gives each candidate its chance of being used in time."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from lakeml import lab
from lakeml.data.datasets import Dataset, Split
from lakeml.errors import LakemlError
from lakeml.models.model import Model
from lakeml.subsystems.readahead._native import ffi, lib
from lakeml.subsystems.readahead.prefetch.policies import Policy
from lakeml.subsystems.readahead.prefetch.simulator import FEATURES, HIGHEST, Replay
from lakeml.subsystems.readahead.prefetch.tuning import Tuner

__all__ = ["as_dataset", "sample_candidates", "tune_model"]

_MIN_SAMPLES = 200
# The last samples, which the model is not fitted to. They stop its training, and rank the seeds.
_HELD_OUT_SHARE = 0.15


def sample_candidates(tuner: Tuner, policy: Policy, rows: int) -> pd.DataFrame:
    """Replay the training part under a rule, and return up to that many of its candidates.

    The columns are the features, the number of the ``read``, and the ``label``: the share of the
    candidate's absent pages that was read in time.
    """
    workload, device = tuner.workload, tuner.simulator.device
    counted, replay = Replay(workload, policy, device), Replay(workload, policy, device)
    reads = counted.run_until(workload.reads.scored_from).reads
    samples = np.zeros((rows, len(FEATURES) + 2), np.int32)
    replay.state.samples, replay.state.sample_room = ffi.from_buffer("int32_t[]", samples), rows
    replay.state.sample_share = 0.98 * rows / max(counted.state.candidates, 1)
    replay.run_until(workload.reads.scored_from)
    frame = pd.DataFrame(samples[: replay.state.sample_count], columns=[*FEATURES, "read", "label"])
    # Of the last candidates, only the used ones have a label yet.
    frame = frame[(frame.label >= 0) & (frame.read <= reads - lib.lakeml_horizon_reads)]
    if len(frame) < _MIN_SAMPLES:
        raise LakemlError(
            f"{workload.reads.name}: its training part gives only {len(frame)} candidates to learn "
            "from, since nearly all is cached: use a longer trace, or lower prefetch.cache_share"
        )
    return frame.assign(label=frame.label / 1000)


def as_dataset(samples: Sequence[pd.DataFrame]) -> Dataset:
    """Return the samples of one trace, or of several, as a dataset that is split by time."""
    fitted, held_out = [], []
    for frame in samples:
        cut = int(len(frame) * (1 - _HELD_OUT_SHARE))
        fitted.append(frame.iloc[:cut])
        held_out.append(frame.iloc[cut:])
    # These two rows make the calibrated range cover all that the module can compute.
    bounds = pd.DataFrame([np.zeros_like(HIGHEST), HIGHEST], columns=FEATURES).assign(label=0.0)
    parts = pd.concat([bounds, *fitted], ignore_index=True), pd.concat(held_out, ignore_index=True)
    splits = [Split(part[FEATURES], part.label.to_numpy()) for part in parts]
    return Dataset.from_splits("prefetch", *splits, classes=0)


def with_own_terms(model: Model) -> Policy:
    """Return a model's policy with the settings that are stored in it, as a push would set them."""
    terms = {key: model.provenance[key] for key in ("price", "allowance", "table_kib")}
    return Policy("model", model=model, **terms)


def tune_model(tuner: Tuner, model: Model, start: Policy) -> Policy:
    """Tune a model's table size, price and allowance from those of another policy."""
    with lab.step(f"Tuning the model's price on {tuner.workload.reads.name}"):
        return tuner.tune(replace(start, method="model", model=model, rule=(), mithril=None), {})


def store_terms(policy: Policy) -> Model:
    """Note a policy's settings in its model, so that a push sets them too. Return the model."""
    assert policy.model
    policy.model.provenance.update(
        price=policy.price, allowance=policy.allowance, table_kib=policy.table_kib
    )
    return policy.model
