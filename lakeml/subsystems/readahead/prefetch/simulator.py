"""Replays reads under a prefetching policy, through the page cache of native/cache.c."""

from dataclasses import dataclass, field
from itertools import count, pairwise, takewhile
from typing import Any

import numpy as np

from lakeml import lab
from lakeml.engine.buffers import pointer
from lakeml.errors import LakemlError
from lakeml.kernel import abi
from lakeml.models.model import Model
from lakeml.subsystems.readahead._native import ffi, lib
from lakeml.subsystems.readahead.params import PAGE_KIB
from lakeml.subsystems.readahead.prefetch.policies import Outcome, Policy, Rule, Workload
from lakeml.subsystems.readahead.prefetch.reads import PAGE_BYTES
from lakeml.subsystems.readahead.simulator import DEFAULT_KIB

__all__ = ["Device", "Simulator"]

FEATURES = [
    ffi.string(name).decode() for name in takewhile(bool, map(lib.lakeml_prefetch_name, count()))
]
HIGHEST = [lib.lakeml_prefetch_high(index) for index in range(len(FEATURES))]
# The slot's ceiling on the multiply-adds of one inference.
MAX_COST = 4096
_VALIDATION_BLOCKS = 6


@dataclass(frozen=True)
class Device:
    """The times that the simulator charges."""

    request_us: float = 100
    byte_ns: float = 2
    # From a read's beginning until its prefetches are submitted, without inference.
    wake_us: float = 20
    inference_us: float = 0.5


def _model_fields(model: Model) -> dict[str, Any]:
    """Return the members of struct lakeml_prefetching that describe a model."""
    if model.head != "regression" or model.engine.outputs != 1 or {*model.features} - {*FEATURES}:
        raise LakemlError(
            f"a prefetching model is a regression of one chance on some of {', '.join(FEATURES)}"
        )
    if model.engine.cost > MAX_COST:
        raise LakemlError(
            f"the model costs {model.engine.cost:,} multiply-adds, and the slot prefetch allows "
            f"{MAX_COST:,}: choose a smaller one"
        )
    infer, engine, scratch = model.engine.c_entry_point()
    decimals = model.parts.integer.inputs.decimals
    return {
        "infer": infer,
        "engine": engine,
        "scratch": ffi.new("char[]", scratch),
        "output": ffi.new("char[]", model.image[-abi.OUTPUT.size :]),
        "inputs": len(model.features),
        "feature": ffi.new("int64_t[]", [FEATURES.index(name) for name in model.features]),
        "factor": ffi.new("int64_t[]", [10 ** int(places) for places in decimals]),
    }


class Replay:
    """One workload under one policy. The cache is cold at first, and the tables are empty."""

    def __init__(self, workload: Workload, policy: Policy, device: Device) -> None:
        self._reads, self._policy, self._row = workload.reads, policy, 0
        sizes = workload.reads.file_pages
        kib = DEFAULT_KIB if policy.readahead_kib is None else policy.readahead_kib
        # C keeps pointers to all that these two dictionaries hold.
        self._cache_fields = {
            "files": len(sizes),
            "capacity": workload.cache_pages - policy.table_kib // PAGE_KIB,
            "size": pointer(sizes),
            "readahead": pointer(np.full(len(sizes), kib // PAGE_KIB, np.int64)),
            "request_ns": device.request_us * 1000,
            "page_ns": device.byte_ns * PAGE_BYTES,
            "neighbours_are_hits": True,
            "is_asynchronous": True,
        }
        cache = ffi.new("struct lakeml_cache *", self._cache_fields)
        self._cache = ffi.gc(cache, lib.lakeml_cache_free)
        self._fields = {
            "cache": self._cache,
            "method": getattr(lib, f"LAKEML_BY_{policy.method.upper()}"),
            "table_bytes": policy.table_kib << 10,
            "price": policy.price,
            "allowance": policy.allowance,
            "rule": ffi.new("uint32_t[]", Rule(*policy.rule)),
            "mithril": ffi.new("struct lakeml_mithril_settings *", policy.mithril),
            "wake_ns": device.wake_us * 1000,
        }
        if policy.model:
            self._fields |= _model_fields(policy.model)
            self._fields["inference_ns"] = device.inference_us * 1000
        state = ffi.new("struct lakeml_prefetching *", self._fields)
        self.state = ffi.gc(state, lib.lakeml_prefetching_free)
        if lib.lakeml_cache_init(self._cache) or lib.lakeml_prefetching_init(self.state):
            raise MemoryError

    def run_until(self, row: int) -> Outcome:
        """Replay the rows before this one that are left, and return the counts from the start."""
        for rows in self._reads.batches(self._row, row):
            size, visible = len(rows), rows
            if self._policy.method == "oracle":
                visible = self._reads.rows(self._row, self._row + size + lib.lakeml_oracle_rows)
            records = ffi.from_buffer("struct lakeml_record[]", visible)
            lib.lakeml_prefetching_run(self.state, records, size, len(visible))
            self._row += size
        state, cache = self.state, self._cache
        device = cache.pages_read * PAGE_BYTES, cache.requests
        return Outcome(state.reads, state.stalls, *device, state.used, state.late, state.wasted)

    def run_parts(self, bounds: list[int]) -> list[Outcome]:
        """Replay up to the last of these rows, and return the counts between each and the next."""
        return [now - before for before, now in pairwise([self.run_until(row) for row in bounds])]


def simulate(workload: Workload, policy: Policy, device: Device | None = None) -> Outcome:
    """Replay a whole workload, and return the counts of its scored part."""
    reads = workload.reads
    replay = Replay(workload, policy, device or Device())
    return replay.run_parts([reads.scored_from, len(reads)])[0]


@dataclass
class Simulator:
    """The simulated backend. It has no randomness, so it replays each policy only once."""

    device: Device = field(default_factory=Device)
    source: str = lab.SIMULATED
    _scored: dict[tuple[Workload, Policy], Outcome] = field(default_factory=dict)
    _validated: dict[tuple[Workload, Policy], list[Outcome]] = field(default_factory=dict)

    def run(self, workload: Workload, policy: Policy, seed: int = 0) -> Outcome:
        """Return the counts of the scored part."""
        if (key := (workload, policy)) not in self._scored:
            self._scored[key] = simulate(workload, policy, self.device)
        return self._scored[key]

    def validate(self, workload: Workload, policy: Policy) -> list[Outcome]:
        """Return the counts of equal blocks of the training part's second half, and stop there."""
        if (key := (workload, policy)) not in self._validated:
            end = workload.reads.scored_from
            bounds = np.linspace(end // 2, end, _VALIDATION_BLOCKS + 1).astype(int).tolist()
            self._validated[key] = Replay(workload, policy, self.device).run_parts(bounds)
        return self._validated[key]
