"""Replays objects' lives on two tiers of memory, under one policy."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from lakeml.engine.buffers import pointer
from lakeml.errors import LakemlError
from lakeml.models.model import Model
from lakeml.subsystems.klocs._native import ffi, lib
from lakeml.subsystems.klocs.events import KINDS
from lakeml.subsystems.klocs.params import POLICIES, KlocsConfig
from lakeml.subsystems.klocs.replay import Replay

FEATURES = [ffi.string(name).decode() for name in lib.lakeml_knode_names]


@dataclass(frozen=True)
class Outcome:
    """In bytes, but for the share."""

    slow: int
    fast: int
    page_share: float
    promoted: int
    demoted: int
    born_slow: int
    peak: int
    peak_fast: int

    @property
    def fast_share(self) -> float:
        return self.fast / max(self.fast + self.slow, 1)

    def speedup(self, ratio: float, pays_for_moves: bool = False) -> float:
        """Of the time that the traffic takes, over all of it being slow."""
        slow = self.slow + pays_for_moves * (self.promoted + self.demoted)
        return (self.fast + self.slow) / max(self.fast / ratio + slow, 1)


@dataclass(frozen=True)
class Simulator:
    """Only objects of the ``counted`` kinds exist."""

    replay: Replay
    options: KlocsConfig
    counted: Collection[str] = KINDS

    def _run(self, policy: str, capacity: float, tiered: Collection[str], **more: Any) -> Any:
        replay, options = self.replay, self.options
        lives = ffi.new("struct lives *", more)
        lives.events, lives.objects = pointer(replay.events), pointer(replay.objects)
        lives.event_count, lives.object_count = len(replay.events), len(replay.objects)
        lives.knode_count, lives.policy = replay.knodes, POLICIES.index(policy)
        lives.capacity, lives.tick_ns = int(capacity), options.tick_ms * 10**6
        lives.counted, lives.tiered = (
            sum(1 << KINDS.index(kind) for kind in kinds) for kinds in (self.counted, tiered)
        )
        lives.cold_ticks, lives.scan_ticks = options.cold_ticks, options.scan_ms // options.tick_ms
        lives.moves_a_tick = min(-(-options.pages_per_second * options.tick_ms // 1000), 2**32 - 1)
        if lib.lives_simulate(lives):
            raise MemoryError
        return lives

    def run(
        self,
        policy: str,
        capacity: float,
        model: Model | None = None,
        tiered: Collection[str] = KINDS,
    ) -> Outcome:
        """Objects of kinds that are not ``tiered`` take fast memory if there is any, and stay."""
        more: dict[str, Any] = {}
        if policy == "lakeml":
            if (
                not model
                or not {*model.features} <= {*FEATURES}
                or model.engine.outputs > lib.LAKEML_WAITS
            ):
                raise LakemlError("policy lakeml needs a model of a knode's features and waits")
            infer, engine, scratch = model.engine.for_c()
            more = {"infer": infer, "engine": engine, "scratch": ffi.new("char[]", scratch)}
            more |= {
                "inputs": len(model.features),
                "feature": [*map(FEATURES.index, model.features)],
            }
        it = self._run(policy, capacity, tiered, **more)
        share = it.page_accesses[1] / max(sum(it.page_accesses), 1)
        return Outcome(
            *(it.traffic[0], it.traffic[1], share, it.promoted, it.demoted),
            *(it.born_slow, it.peak, it.peak_fast),
        )

    @cached_property
    def peak(self) -> int:
        return self.run("all-fast", 0).peak

    def _asked(self) -> np.ndarray:
        """A tick, a knode and its features, for each time that a model would be asked."""
        count = self._run("klocs-nomigration", 0, KINDS).row_count
        rows = np.zeros((count, 2 + len(FEATURES)), np.int64)
        self._run("klocs-nomigration", 0, KINDS, rows=pointer(rows), row_room=count)
        return rows

    @cached_property
    def examples(self) -> tuple[pd.DataFrame, np.ndarray]:
        """Features and classes, but for the rows whose class the run's end leaves open."""
        rows, events, longest = self._asked(), self.replay.events, lib.LAKEML_LONGEST_WAIT
        ticks = events[:, 0] // (self.options.tick_ms * 10**6) + 1
        is_use = np.isin(events[:, 1], (lib.OP_OPEN, lib.OP_READ, lib.OP_WRITE, lib.OP_FAULT))
        # One number for a knode and a tick, so that a knode's uses lie together, far from others.
        stride = ticks[-1] + 2 * longest
        uses = np.append(np.unique((events[:, 2] * stride + ticks)[is_use]), 2**62)
        now = rows[:, 1] * stride + rows[:, 0]
        waits = (uses[np.searchsorted(uses, now, "right")] - now).clip(max=longest + 1)
        known = rows[:, 0] + longest < ticks[-1]
        classes = np.array([lib.lakeml_wait_class(it) for it in range(longest + 2)])
        return pd.DataFrame(rows[known, 2:], columns=FEATURES), classes[waits[known]]
