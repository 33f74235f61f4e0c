"""Replays the allocations and uses of kernel objects on two tiers of memory."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from lakeml.engine.buffers import pointer
from lakeml.errors import LakemlError
from lakeml.kernel import abi
from lakeml.models.model import Model
from lakeml.subsystems.klocs._native import ffi, lib
from lakeml.subsystems.klocs.events import KINDS
from lakeml.subsystems.klocs.params import AVERAGE_TICKS, MARGIN, POLICIES, KlocsConfig, move_cost
from lakeml.subsystems.klocs.replay import Replay

FEATURES = [ffi.string(name).decode() for name in lib.lakeml_knode_names]


@dataclass(frozen=True)
class Policy:
    """A way to place memory: one of ``POLICIES`` with its settings, and the model of ``lakeml``.

    Attributes:
        tiered: The kinds of object that the policy may place and move.
        cold_ticks: If set, it replaces ``klocs.cold_ticks``.
        inference_ns: The time that is charged for each of the model's inferences.
    """

    name: str
    model: Model | None = None
    tiered: tuple[str, ...] = KINDS
    margin: int = MARGIN
    average_ticks: int = AVERAGE_TICKS
    cold_ticks: int | None = None
    inference_ns: float = 0


@dataclass(frozen=True)
class Outcome:
    """The traffic, migrations and peaks of one simulation.

    All but ``page_share`` and ``inferences`` are in bytes. ``inference_cost`` is the bytes that the
    slow tier could have served in the time of the inferences.
    """

    slow: int
    fast: int
    page_share: float
    promoted: int
    demoted: int
    born_slow: int = 0
    peak: int = 0
    peak_fast: int = 0
    inferences: int = 0
    inference_cost: float = 0

    @property
    def fast_share(self) -> float:
        return self.fast / max(self.fast + self.slow, 1)

    def speedup(self, ratio: float, is_paid: bool = False) -> float:
        """Return how many times faster the memory traffic is than if all of it were slow.

        With ``is_paid``, the time of the migrations and the inferences counts too.
        """
        slow = self.slow + is_paid * (self.promoted + self.demoted + self.inference_cost)
        return max(self.fast + self.slow, 1) / max(self.fast / ratio + slow, 1)


def _model_fields(model: Model | None) -> dict[str, Any]:
    """Return the members of struct lives that describe a model."""
    if not model or not {*model.features} <= {*FEATURES} or model.engine.outputs > lib.LAKEML_WAITS:
        raise LakemlError("policy lakeml needs a model that predicts a knode's reuse or next use")
    infer, engine, scratch = model.engine.c_entry_point()
    is_regression = model.head == "regression"
    return {
        "infer": infer,
        "engine": engine,
        "scratch": ffi.new("char[]", scratch),
        "output": ffi.new("char[]", model.image[-abi.OUTPUT.size :]) if is_regression else ffi.NULL,
        "inputs": len(model.features),
        "feature": [*map(FEATURES.index, model.features)],
    }


@dataclass(frozen=True, eq=False)
class Simulator:
    """The simulator of one trace. It ignores objects whose kind is not ``counted``."""

    replay: Replay
    options: KlocsConfig
    counted: Collection[str] = KINDS

    @cached_property
    def _events(self) -> np.ndarray:
        """The events of the knodes and of the objects that are counted."""
        events = self.replay.events
        is_kept = events[:, 1] > lib.OP_ACCESS
        kinds = self.replay.objects[events[~is_kept, 2], 0]
        is_kept[~is_kept] = np.isin(kinds, [*map(KINDS.index, self.counted)])
        return np.compress(is_kept, events, axis=0)

    def _run(self, policy: Policy, capacity: float, **more: Any) -> Any:
        replay, options = self.replay, self.options
        lives = ffi.new("struct lives *", more)
        lives.events, lives.objects = pointer(self._events), pointer(replay.objects)
        lives.event_count, lives.object_count = len(self._events), len(replay.objects)
        lives.knode_count, lives.policy = replay.knodes, POLICIES.index(policy.name)
        lives.capacity, lives.tick_ns = int(capacity), options.tick_ms * 10**6
        lives.tiered = sum(1 << KINDS.index(kind) for kind in policy.tiered)
        lives.cold_ticks = policy.cold_ticks or options.cold_ticks
        lives.margin, lives.average_ticks = policy.margin, policy.average_ticks
        lives.scan_ticks = options.scan_ms // options.tick_ms
        lives.moves_a_tick = min(-(-options.pages_per_second * options.tick_ms // 1000), 2**32 - 1)
        if lib.lives_simulate(lives):
            raise MemoryError
        return lives

    def run(self, policy: Policy | str, capacity: float, ratio: float | None = None) -> Outcome:
        """Simulate a policy with ``capacity`` fast bytes. A name stands for the default settings.

        ``ratio`` replaces ``klocs.ratio``, from which the policy knows what a migration costs.
        """
        policy = Policy(policy) if isinstance(policy, str) else policy
        more = _model_fields(policy.model) if policy.name == "lakeml" else {}
        lives = self._run(
            policy, capacity, move_cost=move_cost(ratio or self.options.ratio), **more
        )
        share = lives.page_accesses[1] / max(sum(lives.page_accesses), 1)
        (slow, fast), moves = lives.traffic, (lives.promoted, lives.demoted)
        sizes = lives.born_slow, lives.peak, lives.peak_fast
        cost = lives.inferences * policy.inference_ns * self.options.slow_gb_per_s
        return Outcome(slow, fast, share, *moves, *sizes, lives.inferences, cost)

    @cached_property
    def peak(self) -> int:
        """The most bytes that are in use at one time."""
        return self.run("all-fast", 0).peak

    def _knode_rows(self) -> np.ndarray:
        """Return the tick, the knode and the feature vector of each knode with pages, by tick."""
        policy = Policy("klocs-nomigration")
        count = self._run(policy, 0).row_count
        rows = np.zeros((count, 2 + len(FEATURES)), np.int64)
        self._run(policy, 0, rows=pointer(rows), row_room=count)
        return rows

    @cached_property
    def examples(self) -> tuple[pd.DataFrame, np.ndarray]:
        """The feature vectors, and as their labels the reuse of 100 pages within the horizon.

        Rows whose horizon reaches past the end of the trace have no label, and are left out.
        """
        rows = self._knode_rows()
        last_tick = self._events[:, 0].max(initial=0) // (self.options.tick_ms * 10**6)
        rows = rows[np.lexsort((rows[:, 0], rows[:, 1]))]
        features = pd.DataFrame(rows[:, 2:], columns=FEATURES)
        # Encode knode and tick as one number, so that one search finds each row's horizon.
        now = rows[:, 1] * (last_tick + lib.LAKEML_HORIZON + 1) + rows[:, 0]
        later = np.searchsorted(now, now + lib.LAKEML_HORIZON, "right") - 1
        total = features.total_reuse.to_numpy()
        is_known = rows[:, 0] + lib.LAKEML_HORIZON <= last_tick
        # The total wraps around.
        labels = (total[later] - total) % 2**32
        return features[is_known].reset_index(drop=True), labels[is_known]
