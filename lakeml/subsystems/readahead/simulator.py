"""Replays an application's own accesses through native/cache.c, as the module would steer them."""

from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import numpy as np
import pandas as pd

from lakeml.data.trace import read_trace
from lakeml.engine.buffers import pointer
from lakeml.errors import LakemlError
from lakeml.subsystems.readahead import events
from lakeml.subsystems.readahead._native import ffi, lib
from lakeml.subsystems.readahead.params import PAGE_KIB, KmlConfig, PagecacheConfig
from lakeml.subsystems.readahead.rig import SLOTS, Outcome, Phase, Policy
from lakeml.subsystems.readahead.windows import FEATURES, MIN_ASKS, Columns, features, framed
from lakeml.system.files import bundled_trace

DEFAULT_KIB = 128
MAX_FILES = 100_000
MAX_PAGES = 1 << 32
_ACCESS_NS = 1000
# These touch the same pages whatever the seed, so one recording serves every run.
_SCANS = ("readseq", "readreverse")
_EVENTS, _ASKS = FEATURES.index("events"), FEATURES.index("asks")


class Accesses:
    """The reads, faults and dirtyings of a trace."""

    def __init__(self, trace: pd.DataFrame) -> None:
        self._trace, rows = trace, events.checked(trace)
        self.rows = rows = rows[rows.event < len(events.OWN)]
        if rows.empty:
            raise LakemlError("has no reads, faults or dirtyings: record it under a workload")
        self.file = pd.factorize(rows.file)[0].astype(np.int64)
        ends = np.maximum(rows.file_pages, rows.page_index + rows.pages.astype(float))
        sizes = pd.Series(np.asarray(ends)).groupby(self.file).max()
        if len(sizes) > MAX_FILES or max(sizes.sum(), rows.pages.astype(float).sum()) > MAX_PAGES:
            raise LakemlError(
                f"the simulator takes {MAX_FILES:,} files, and {MAX_PAGES:,} pages in them or in "
                "their accesses: use a part of this trace"
            )
        self.files = rows.groupby(self.file)[["device", "inode"]].first()
        self.files["size"] = sizes.astype(np.int64)
        whole = Phase("trace", rows.ts_ns.iloc[0], rows.ts_ns.iloc[-1] + 1, len(rows))
        told = trace.attrs.get("config", {}).get("phases", [])
        self.phases = [Phase(**each) for each in told] or [whole]

    @cached_property
    def is_random(self) -> np.ndarray:
        """For each file, whether most of its asks jump."""
        jumps = features(self._trace, 1e12, per_file=True)
        return (self.files.merge(jumps, "left", ["device", "inode"]).jumps > 0.5).to_numpy()


class _Steering:
    """What the module keeps for each file and then each device, and what it chooses."""

    def __init__(self, accesses: Accesses, policy: Policy) -> None:
        self._policy, files = policy, accesses.files
        self.device = pd.factorize(files.device)[0].astype(np.int64)
        self.inode = np.r_[files.inode, np.zeros(self.device.max() + 1, np.int64)]
        self.is_file = np.arange(len(self.inode)) < len(files)
        self._asked = self.is_file == (policy.scope == "file")
        self._chosen, self._idle = np.zeros((2, len(self.inode)), np.int64)
        own = DEFAULT_KIB if policy.fixed_kib is None else policy.fixed_kib
        self._own = np.where(accesses.is_random, 0, own) if policy.hinted else own

    def readahead_pages(self) -> np.ndarray:
        files = len(self.device)
        chosen = self._chosen[:files] + self._chosen[files + self.device]
        pages: np.ndarray = np.where(chosen, chosen, self._own) // PAGE_KIB
        return pages

    def close(self, raw: np.ndarray) -> np.ndarray:
        """For each that had events: its features, its number, the decision and the choice."""
        busy, decision = raw[:, _EVENTS] > 0, np.full(len(raw), -1)
        self._idle = np.where(busy, 0, self._idle + 1)
        self._chosen[self._idle >= lib.lakeml_idle_windows] = 0
        asked = self._asked & (raw[:, _ASKS] >= MIN_ASKS)
        if self._policy.model and asked.any():
            decision[asked] = self._policy.model.predict(framed(raw[asked]))
            self._chosen[asked] = np.take(self._policy.class_kib, decision[asked])
        return np.column_stack(
            [raw[busy], np.flatnonzero(busy), decision[busy], self._chosen[busy]]
        )

    def frames(self, closed: list[np.ndarray], bounds: list[float]) -> dict[str, pd.DataFrame]:
        rows = np.concatenate(closed)
        window = np.repeat(np.arange(len(closed)), [len(each) for each in closed])
        stream, decision, chosen = rows[:, len(FEATURES) :].T
        times = np.array(bounds, np.int64)
        frame = framed(rows[:, : len(FEATURES)]).assign(
            ts_begin=times[window], ts_end=times[window + 1], inode=self.inode[stream]
        )
        frame = frame.assign(decision=decision, chosen_kib=chosen)
        return {scope: frame[self.is_file[stream] == (scope == "file")] for scope in SLOTS}


def simulate(
    accesses: Accesses, policy: Policy, cache_mib: int, options: KmlConfig, seed: int = 0
) -> Outcome:
    """The seed says how far into a window the run starts."""
    rows, steering = accesses.rows, _Steering(accesses, policy)
    sizes, readahead = accesses.files["size"].to_numpy(copy=True), steering.readahead_pages()
    per_file = [pointer(each) for each in (sizes, steering.device, readahead)]
    counts = [len(sizes), steering.device.max() + 1, cache_mib * 1024 // PAGE_KIB]
    costs = [options.request_us * 1000, options.byte_ns * PAGE_KIB * 1024, _ACCESS_NS]
    fields = [*counts, *per_file, *costs, options.linux == "6.12"]
    cache = ffi.gc(ffi.new("struct lakeml_cache *", fields), lib.lakeml_cache_free)
    if lib.lakeml_cache_init(cache):
        raise MemoryError
    columns, began = Columns(rows), np.zeros(len(rows) + 1, np.int64)
    raw = np.empty((len(steering.inode), len(FEATURES)), np.int64)
    length = options.window_on("simulated") * 1e6
    bounds, closed, row = [-length * np.random.default_rng(seed).random()], [], 0
    while row < len(rows):
        until = bounds[-1] + length
        row = lib.lakeml_cache_run(
            cache, columns.struct, pointer(accesses.file), row, until, pointer(began)
        )
        lib.lakeml_cache_close(cache, pointer(raw))
        closed.append(steering.close(raw))
        bounds.append(max(until, cache.now_ns))
        readahead[:] = steering.readahead_pages()
    began[-1] = cache.now_ns

    def when(recorded_ns: int) -> int:
        return int(began[rows.ts_ns.searchsorted(recorded_ns)])

    phases = [
        Phase(p.name, when(p.begin_ns), when(p.end_ns), p.operations) for p in accesses.phases
    ]
    size = cache.pages_read * PAGE_KIB * 1024
    return Outcome(cache.requests, size, phases, steering.frames(closed, bounds))


@lru_cache
def _bundled(name: str) -> Accesses:
    return Accesses(read_trace(bundled_trace(f"pages-{name}")))


def is_recorded(files: PagecacheConfig) -> bool:
    """Whether the bundled recordings are of these workloads."""
    keys = ("data_mib", "operations", "engine")
    return all(getattr(files, key) == getattr(PagecacheConfig, key) for key in keys)


@dataclass
class Simulator:
    """Replays the bundled recordings, and any of the user's."""

    files: PagecacheConfig
    options: KmlConfig
    source: str = "simulated"
    default_kib: int = field(init=False)
    window_ms: int = field(init=False)
    own: dict[str, Accesses] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.window_ms = self.options.window_on(self.source)
        own = self.files.readahead_kib
        self.default_kib = DEFAULT_KIB if own is None else own

    def run(self, workload: str, policy: Policy, seed: int, training: bool = False) -> Outcome:
        """Beside a trace of the user's, the cache's size is that trace's alone."""
        name = f"{workload}-train" if training and workload not in _SCANS else workload
        accesses = self.own.get(workload) or _bundled(name)
        is_sized = workload in self.own or not self.own
        cache_mib = self.files.cache_mib if is_sized else PagecacheConfig.cache_mib
        if policy.fixed_kib is None:
            policy = replace(policy, fixed_kib=self.default_kib)
        return simulate(accesses, policy, cache_mib, self.options, 2 * seed + training)
