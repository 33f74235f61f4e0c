"""What the closed-loop experiment needs of three drives, simulated or real."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import pandas as pd

from lakeml.models.arrays import Ints
from lakeml.models.model import Model

REPLICAS = 3
RULES = ("baseline", "random", "hedge", "least-pending")
LINNOS = ("linnos", "linnos+1", "linnos+2")
MODELS = (*LINNOS, "lakeml")
POLICIES = (*RULES, *MODELS, "oracle")
# Run only when asked for: our predictor of slow reads, under LinnOS's rule.
CLASSIFIER = "lakeml-classifier"


@dataclass(frozen=True)
class Policy:
    name: str
    # These have an entry for each replica, or none. A replica without a model keeps its reads.
    models: Sequence[Model | None] = ()
    hedge_after_ns: Sequence[int] = ()


@dataclass(frozen=True)
class Replay:
    # Of each request, from when it was due.
    latency_ns: Ints
    # The block trace that the drives saw. Its devices are "0", "1" and "2".
    trace: pd.DataFrame
    # The reads that were sent to a replica other than their home.
    rerouted: int
    # What a question to a model was charged, where the time did not pass by itself.
    inference_ns: float | None = None
    # How late requests were submitted, where a real clock ran.
    lateness_us: Mapping[str, float] = field(default_factory=dict)
    # The share of the questions that the worker answered, where there was one.
    worker_share: float | None = None


class Rig(Protocol):
    source: str
    policies: Collection[str]
    capacity_bytes: int
    # The most of a workload that one replay holds, unless the user says otherwise.
    longest_seconds: float

    def replay(self, requests: pd.DataFrame, policy: Policy, seed: int) -> Replay:
        """Run requests such as ``generate.workload`` makes, on drives with nothing in flight."""
