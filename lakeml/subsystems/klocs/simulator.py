"""Replays the allocations and uses of kernel objects on two tiers of memory."""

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
    """The traffic, migrations and peaks of one simulation. All but ``page_share`` are in bytes."""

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
        """Return how many times faster the memory traffic is than if all of it were slow."""
        slow = self.slow + pays_for_moves * (self.promoted + self.demoted)
        return (self.fast + self.slow) / max(self.fast / ratio + slow, 1)


@dataclass(frozen=True, eq=False)
class Simulator:
    """The simulator of one trace. It ignores objects whose kind is not ``counted``."""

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
        """Simulate a policy with ``capacity`` fast bytes. Only the ``tiered`` kinds ever move."""
        more: dict[str, Any] = {}
        if policy == "lakeml":
            if (
                not model
                or not {*model.features} <= {*FEATURES}
                or model.engine.outputs > lib.LAKEML_WAITS
            ):
                raise LakemlError("policy lakeml needs a model that predicts a knode's next use")
            infer, engine, scratch = model.engine.c_entry_point()
            more = {"infer": infer, "engine": engine, "scratch": ffi.new("char[]", scratch)}
            more |= {
                "inputs": len(model.features),
                "feature": [*map(FEATURES.index, model.features)],
            }
        lives = self._run(policy, capacity, tiered, **more)
        share = lives.page_accesses[1] / max(sum(lives.page_accesses), 1)
        (slow, fast), moves = lives.traffic, (lives.promoted, lives.demoted)
        return Outcome(slow, fast, share, *moves, lives.born_slow, lives.peak, lives.peak_fast)

    @cached_property
    def peak(self) -> int:
        """The most bytes that are in use at one time."""
        return self.run("all-fast", 0).peak

    def _inference_rows(self) -> np.ndarray:
        """Return the tick, the knode and the feature vector of each inference of a model."""
        count = self._run("klocs-nomigration", 0, KINDS).row_count
        rows = np.zeros((count, 2 + len(FEATURES)), np.int64)
        self._run("klocs-nomigration", 0, KINDS, rows=pointer(rows), row_room=count)
        return rows

    @cached_property
    def examples(self) -> tuple[pd.DataFrame, np.ndarray]:
        """The feature vectors and their labels, except those too near the end to have a label."""
        rows, events, longest = self._inference_rows(), self.replay.events, lib.LAKEML_LONGEST_WAIT
        ticks = events[:, 0] // (self.options.tick_ms * 10**6) + 1
        is_use = np.isin(events[:, 1], (lib.OP_OPEN, lib.OP_READ, lib.OP_WRITE, lib.OP_FAULT))
        # Encode knode and tick as one number, so that one search finds each knode's next use.
        stride = ticks[-1] + 2 * longest
        uses = np.append(np.unique((events[:, 2] * stride + ticks)[is_use]), 2**62)
        now = rows[:, 1] * stride + rows[:, 0]
        waits = (uses[np.searchsorted(uses, now, "right")] - now).clip(max=longest + 1)
        known = rows[:, 0] + longest < ticks[-1]
        classes = np.array([lib.lakeml_wait_class(wait) for wait in range(longest + 2)])
        return pd.DataFrame(rows[known, 2:], columns=FEATURES), classes[waits[known]]
