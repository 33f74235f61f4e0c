"""Three simulated drives behind the module's own tracker, routing, hedging delays and engine."""

import math
from typing import Any

import numpy as np
import pandas as pd

from lakeml import lab
from lakeml.bench.stopwatch import PortableRuntime, TimingPlan
from lakeml.engine.buffers import pointer
from lakeml.errors import LakemlError
from lakeml.kernel.abi import Subject
from lakeml.models.model import Model
from lakeml.subsystems.blockio import tracker
from lakeml.subsystems.blockio._native import ffi, lib
from lakeml.subsystems.blockio.drives import Drives, Policy, Replay
from lakeml.subsystems.blockio.generate import CAPACITY_BYTES
from lakeml.subsystems.blockio.params import (
    HEURISTICS,
    MODELS,
    REFERENCES,
    REPLICAS,
    RULES,
    WAKE_NS,
    LoopConfig,
)
from lakeml.target.none import NoKernel

_ROUTINGS = {name: number for number, name in enumerate(HEURISTICS)} | {
    "clairvoyant": lib.LAKEML_LOOP_CLAIRVOYANT,
    "oracle": lib.LAKEML_LOOP_ORACLE,
}
_TIMED_REQUESTS = 4096


def _inference_ns(model: Model, rows: pd.DataFrame) -> int:
    """Measure the median time of one inference on this machine, with warm caches."""
    fixed = model.fixed_point(rows) if len(rows) else np.zeros((1, len(model.features)), np.int64)
    plan = TimingPlan(np.arange(len(fixed)), calls=32, samples=31)
    times = PortableRuntime(NoKernel(), Subject.ENGINE, fixed, model.image).time(plan)
    return math.ceil(np.median(times) / plan.calls)


def _model_fields(model: Model | None, charges: dict[Model, int]) -> dict[str, Any]:
    """Return the members of a model's struct lakeml_loop_judge."""
    if not model:
        return {}
    infer, engine, scratch = model.engine.c_entry_point()
    arrays: dict[str, np.ndarray] = {
        "chosen": np.array([tracker.FEATURES.index(name) for name in model.features], np.int64),
        "factor": 10 ** model.parts.integer.inputs.decimals.astype(np.int64),
        "row": np.empty(model.engine.inputs, np.int64),
        "answers": np.empty(1 + model.engine.outputs, np.int64),
        "scratch": np.empty(scratch, np.uint8),
    }
    return {name: pointer(array) for name, array in arrays.items()} | {
        "infer": infer,
        "engine": engine,
        "inputs": model.engine.inputs,
        "is_regression": model.head == "regression",
        "charge_ns": charges[model],
    }


def _split(requests: pd.DataFrame) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Split requests as the mirror does. Return the pieces, and where each request's start."""
    names = ("submit_ns", "home", "offset_bytes", "size_bytes")
    due, home, offset, size = (requests[name].to_numpy(np.int64) for name in names)
    if (np.diff(due, prepend=0) < 0).any() or ((home < 0) | (home >= REPLICAS)).any():
        raise LakemlError("requests must be in order of time from 0, each on drive 0, 1 or 2")
    most = lib.lakeml_loop_piece_bytes
    counts = np.maximum(-(-size // most), 1)
    starts, request = np.cumsum(counts) - counts, np.repeat(np.arange(len(due)), counts)
    skipped = (np.arange(len(request)) - starts[request]) * most
    pieces = {
        "due": due[request],
        "home": home[request],
        "offset": offset[request] + skipped,
        "size": np.minimum(size[request] - skipped, most),
        "is_read": requests.is_read.to_numpy(np.uint8)[request],
    }
    return pieces, starts


class Simulator(Drives):
    """Simulated drives. Of ``params`` they use ``inference_ns``, ``copy_mbps`` and ``writes``."""

    source, capacity_bytes = lab.SIMULATED, CAPACITY_BYTES
    policies = (*RULES, *MODELS, *REFERENCES)

    def __init__(self, params: LoopConfig | None = None) -> None:
        self._params = params or LoopConfig()

    def replay(self, requests: pd.DataFrame, policy: Policy, seed: int) -> Replay:
        pieces, starts = _split(requests)
        home, size, is_read = pieces["home"], pieces["size"], pieces["is_read"].view(bool)
        if policy.routing == "random":
            drawn = np.random.default_rng(seed).integers(REPLICAS, size=len(home))
            pieces["home"] = np.where(is_read, drawn, home)

        charges, most = self._charges(requests, policy, seed), REPLICAS * len(home)
        latency, is_hedge = np.empty(len(home), np.int64), np.empty(most, np.uint8)
        piece, drive, sent_at, sent_latency = np.empty((4, most), np.int64)
        arrays = pieces | {"latency": latency, "sent_request": piece, "sent_drive": drive}
        arrays |= {"sent_at": sent_at, "sent_latency": sent_latency, "sent_is_hedge": is_hedge}
        # This dict keeps the arrays alive while the C struct points to them.
        fields = {name: pointer(array) for name, array in arrays.items()} | {
            "seed": seed,
            "mirrors_writes": self._params.writes == "mirrored",
            "copy_mbps": self._params.copy_mbps,
            "wake_ns": WAKE_NS,
            "heuristic": _ROUTINGS[policy.routing],
            "judge": [_model_fields(model, charges) for model in policy.models],
            "hedge_judge": _model_fields(policy.hedge_model, charges),
            "hedge_percent": policy.hedge_percent,
            "count": len(home),
            "most": most,
        }
        if rule := policy.hedge:
            fields |= {"has_hedge_rule": True, "hedge_us": rule.after_us}
            fields |= {"hedge_us_per_mib": rule.us_per_mib}
        loop = ffi.new("struct lakeml_loop *", fields)
        if lib.lakeml_loop_run(loop):
            raise MemoryError

        sent = slice(loop.sent)
        piece, drive, is_hedge = piece[sent], drive[sent], is_hedge[sent].view(bool)
        trace = {
            "submit_ns": sent_at[sent],
            "device": pd.Categorical.from_codes(drive, pd.Index(map(str, range(REPLICAS)))),
            "offset_bytes": pieces["offset"][piece],
            "size_bytes": size[piece],
            "is_read": is_read[piece],
            "latency_ns": sent_latency[sent],
        }
        extra_bytes = size[piece[is_hedge]].sum() / max(size[is_read].sum(), 1)
        extra = lab.metrics("fraction", extra_bytes=extra_bytes)
        if charges:
            extra += lab.metrics("us", inference_time=sum(charges.values()) / len(charges) / 1000)
        reads, is_moved = max(is_read.sum(), 1), is_read[piece] & ~is_hedge & (drive != home[piece])
        return Replay(
            np.maximum.reduceat(latency, starts),
            pd.DataFrame(trace, copy=False),
            rerouted=is_moved.sum() / reads,
            extra_reads=is_hedge.sum() / reads,
            extra_metrics=extra,
        )

    def _charges(self, requests: pd.DataFrame, policy: Policy, seed: int) -> dict[Model, int]:
        """Return the time to charge for one inference of each of the policy's models, in ns."""
        models = {model for model in (*policy.models, policy.hedge_model) if model}
        if self._params.inference_ns is not None or not models:
            return dict.fromkeys(models, self._params.inference_ns or 0)
        # The engine skips zeros, so it is timed on rows like those that it will get.
        start = self.replay(requests[:_TIMED_REQUESTS], Policy(), seed)
        rows = tracker.features(start.trace)
        return {model: _inference_ns(model, rows) for model in models}
