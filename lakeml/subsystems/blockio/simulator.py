"""Three simulated drives behind the module's own tracker, routing rule and engine."""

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
from lakeml.subsystems.blockio.params import MODELS, REPLICAS
from lakeml.target.none import NoKernel

_RULES = dict.fromkeys(MODELS, lib.LAKEML_LOOP_MODELS) | {
    "baseline": lib.LAKEML_LOOP_HOME,
    "random": lib.LAKEML_LOOP_HOME,
    "hedge": lib.LAKEML_LOOP_HEDGE,
    "least-pending": lib.LAKEML_LOOP_LEAST_PENDING,
    "oracle": lib.LAKEML_LOOP_ORACLE,
}
_TIMED_REQUESTS = 4096


def _inference_ns(model: Model, rows: pd.DataFrame) -> int:
    """Measure the median time of one inference on this machine, with warm caches."""
    fixed = model.fixed_point(rows) if len(rows) else np.zeros((1, len(model.features)), np.int64)
    plan = TimingPlan(np.arange(len(fixed)), calls=32, samples=31)
    times = PortableRuntime(NoKernel(), Subject.ENGINE, fixed, model.image).time(plan)
    return math.ceil(np.median(times) / plan.calls)


def _model_fields(model: Model, charge_ns: int) -> dict[str, Any]:
    """Return the members of a model's struct lakeml_loop_judge."""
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
        "charge_ns": charge_ns,
    }


class Simulator(Drives):
    """Simulated drives. ``inference_ns`` replaces each model's measured time per inference."""

    source, policies, capacity_bytes = lab.SIMULATED, tuple(_RULES), CAPACITY_BYTES

    def __init__(self, inference_ns: int | None = None) -> None:
        self.inference_ns = inference_ns

    def replay(self, requests: pd.DataFrame, policy: Policy, seed: int) -> Replay:
        names = ("submit_ns", "home", "offset_bytes", "size_bytes")
        due, home, offset, size = (np.ascontiguousarray(requests[n], np.int64) for n in names)
        is_read = np.ascontiguousarray(requests.is_read, np.uint8)
        if (np.diff(due, prepend=0) < 0).any() or ((home < 0) | (home >= REPLICAS)).any():
            raise LakemlError("requests must be in order of time from 0, each on drive 0, 1 or 2")
        first = home
        if policy.name == "random":
            drawn = np.random.default_rng(seed).integers(REPLICAS, size=len(home))
            first = np.where(is_read, drawn, home)

        charges = self._charges(requests, policy, seed)
        latency = np.empty(len(due), np.int64)
        request, drive, sent_at, sent_latency = np.empty(
            (4, len(due) + int(is_read.sum())), np.int64
        )
        arrays: dict[str, np.ndarray] = {"due": due, "home": first, "is_read": is_read}
        arrays |= {"offset": offset, "size": size}
        arrays |= {"latency": latency, "sent_request": request, "sent_drive": drive}
        arrays |= {"sent_at": sent_at, "sent_latency": sent_latency}
        # This dict keeps the arrays alive while the C struct points to them.
        fields = {name: pointer(array) for name, array in arrays.items()} | {
            "rule": _RULES[policy.name],
            "seed": seed,
            "count": len(due),
            "hedge_after_ns": list(policy.hedge_after_ns),
            "judge": [
                _model_fields(model, charges[model]) if model else {} for model in policy.models
            ],
        }
        loop = ffi.new("struct lakeml_loop *", fields)
        if lib.lakeml_loop_run(loop):
            raise MemoryError

        request, drive = request[: loop.sent], drive[: loop.sent]
        trace = {
            "submit_ns": sent_at[: loop.sent],
            "device": pd.Categorical.from_codes(drive, pd.Index(map(str, range(REPLICAS)))),
            "offset_bytes": offset[request],
            "size_bytes": size[request],
            "is_read": is_read[request].view(bool),
            "latency_ns": sent_latency[: loop.sent],
        }
        mean_us = sum(charges.values()) / max(len(charges), 1) / 1000
        extra = lab.metrics("us", inference_time=mean_us) if charges else []
        rerouted = int((drive != home[request]).sum())
        return Replay(latency, pd.DataFrame(trace, copy=False), rerouted, extra)

    def _charges(self, requests: pd.DataFrame, policy: Policy, seed: int) -> dict[Model, int]:
        """Return the time to charge for one inference of each of the policy's models, in ns."""
        models = {model for model in policy.models if model}
        if self.inference_ns is not None or not models:
            return dict.fromkeys(models, self.inference_ns or 0)
        # The engine skips zeros, so it is timed on rows like those that it will get.
        start = self.replay(requests[:_TIMED_REQUESTS], Policy("baseline"), seed)
        rows = tracker.features(start.trace)
        return {model: _inference_ns(model, rows) for model in models}
