"""Trains the model that gives each candidate its chance of being used in time."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from lakeml import lab
from lakeml.data.datasets import Dataset, Split
from lakeml.errors import LakemlError
from lakeml.models.model import Model, load_model
from lakeml.subsystems.readahead._native import ffi, lib
from lakeml.subsystems.readahead.params import PAGE_KIB
from lakeml.subsystems.readahead.prefetch.config import PrefetchConfig
from lakeml.subsystems.readahead.prefetch.control import GENERAL_MODEL
from lakeml.subsystems.readahead.prefetch.params import MIN_TABLE_KIB, SLOT, PrefetchParameters
from lakeml.subsystems.readahead.prefetch.policies import Policy, Workload
from lakeml.subsystems.readahead.prefetch.reads import PAGE_BYTES
from lakeml.subsystems.readahead.prefetch.simulator import FEATURES, HIGHEST, Replay
from lakeml.subsystems.readahead.prefetch.tuning import Tuner

__all__ = ["learn", "pretrained", "sample_candidates", "train_across", "untuned"]

# The settings that a model carries, with their values for one that has not been tuned.
UNTUNED_TERMS: dict[str, Any] = {"price": 300, "allowance": 120, "table_kib": 4096}
_UNTUNED_TABLE_SHARE = 0.04
_MIN_SAMPLES = 200
# A short trace gets smaller batches, so that an epoch has about this many steps.
_MIN_STEPS = 200
# The last samples, which the model is not fitted to. They stop its training, and rank the seeds.
_HELD_OUT_SHARE = 0.15


def sample_candidates(tuner: Tuner, policy: Policy, rows: int) -> pd.DataFrame:
    """Replay the training part under a policy, and return up to that many of its candidates.

    The columns are the features, the number of the ``read``, and the ``label``: the share of the
    candidate's absent pages that was read in time. That is within LAKEML_HORIZON_READS, or within
    half the time for which a page stays in the cache if that is shorter.
    """
    workload, device = tuner.workload, tuner.simulator.device
    # The horizon and the share to sample must be known beforehand, so a first replay finds them.
    counted, replay = Replay(workload, policy, device), Replay(workload, policy, device)
    counts = counted.run_until(workload.reads.scored_from)
    lifetime = counts.reads * workload.cache_pages * PAGE_BYTES // max(counts.device_bytes, 1)
    replay.state.horizon_reads = horizon = int(np.clip(lifetime // 2, 8, lib.lakeml_horizon_reads))
    samples = np.zeros((rows, len(FEATURES) + 2), np.int32)
    replay.state.samples, replay.state.sample_room = ffi.from_buffer("int32_t[]", samples), rows
    replay.state.sample_share = 0.98 * rows / max(counted.state.candidates, 1)
    replay.run_until(workload.reads.scored_from)
    frame = pd.DataFrame(samples[: replay.state.sample_count], columns=[*FEATURES, "read", "label"])
    # Of the last candidates, only the used ones have a label yet.
    frame = frame[(frame.label >= 0) & (frame.read <= counts.reads - horizon)]
    if len(frame) < _MIN_SAMPLES:
        raise LakemlError(
            f"{workload.reads.name}: its training part gives only {len(frame)} candidates to learn "
            "from, since nearly all its reads are cached, or belong to scans that Linux reads "
            "ahead: lower prefetch.cache_share, or leave lakeml out of prefetch.policies"
        )
    return frame.assign(label=frame.label / 1000)


def train(run: lab.Run, samples: Sequence[pd.DataFrame], seed: int) -> Model:
    """Train a model on the samples of one trace or of several, by the keys of ``model``."""
    fitted, held_out = [], []
    for frame in samples:
        cut = int(len(frame) * (1 - _HELD_OUT_SHARE))
        fitted.append(frame.iloc[:cut])
        held_out.append(frame.iloc[cut:])
    # These two rows make the calibrated range cover all that the module can compute.
    bounds = pd.DataFrame([np.zeros_like(HIGHEST), HIGHEST], columns=FEATURES).assign(label=0.0)
    parts = pd.concat([bounds, *fitted], ignore_index=True), pd.concat(held_out, ignore_index=True)
    splits = [Split(part[FEATURES], part.label.to_numpy()) for part in parts]
    batch_size = min(run.config.model.batch_size, max(len(splits[0]) // _MIN_STEPS, 8))
    data = Dataset.from_splits("prefetch", *splits, classes=0)
    return lab.fit(run, data, seed, batch_size=batch_size)


def learn(run: lab.Run, tuner: Tuner, rule: Policy, samples: pd.DataFrame, seed: int) -> Policy:
    """Train a model on a rule's samples and then on its own too, and return its tuned policy.

    Pages that a policy has fetched are not proposed again, so its candidates depend on its own
    decisions. The second round corrects for that shift in the distribution.

    The tuned table size, price and allowance are stored in the model, so that a push sets them.
    """
    policy = replace(rule, method="model", rule=(), model=train(run, [samples], seed))
    own = sample_candidates(tuner, policy, run.params("prefetch", PrefetchConfig).samples)
    model = train(run, [samples, own], seed)
    with lab.step(f"Tuning the model's price on {tuner.workload.reads.name}"):
        policy = tuner.tune(replace(policy, model=model), {})
    PrefetchParameters(**{key: getattr(policy, key) for key in UNTUNED_TERMS}).record_in(
        model.provenance
    )
    return policy


def untuned(model: Model, workload: Workload) -> Policy:
    """Return the policy of a model that knows nothing of this workload but its cache's size."""
    terms = dict(model.provenance[SLOT])
    fitting = int(workload.cache_pages * _UNTUNED_TABLE_SHARE) * PAGE_KIB
    terms["table_kib"] = min(terms["table_kib"], max(fitting, MIN_TABLE_KIB))
    return Policy("model", model=model, **terms)


def pretrained(workload: Workload) -> Policy:
    """Return the untuned policy of the model that comes with lakeml."""
    return untuned(load_model(GENERAL_MODEL), workload)


def train_across(
    run: lab.Run, samples: Mapping[str, pd.DataFrame], seed: int, without: str | None = None
) -> Model:
    """Train a model on equally many samples of every workload except ``without``."""
    frames = [frame for name, frame in samples.items() if name != without]
    count = max(map(len, frames)) // 2
    thinned = [
        frame.sample(count, replace=len(frame) < count, random_state=seed).sort_index()
        for frame in frames
    ]
    model = train(run, thinned, seed)
    PrefetchParameters(**UNTUNED_TERMS).record_in(model.provenance)
    model.provenance["trained_on"] = [name for name in samples if name != without]
    return model
