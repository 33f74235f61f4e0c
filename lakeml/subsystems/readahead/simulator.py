"""Replays a trace's accesses through the simulated page cache of native/cache.c."""

from functools import cached_property

import numpy as np
import pandas as pd

from lakeml.engine.buffers import pointer
from lakeml.errors import LakemlError
from lakeml.subsystems.readahead import events
from lakeml.subsystems.readahead._native import ffi, lib
from lakeml.subsystems.readahead.params import PAGE_KIB, SLOTS, KmlConfig
from lakeml.subsystems.readahead.programs import Phase
from lakeml.subsystems.readahead.runs import Outcome, Policy
from lakeml.subsystems.readahead.windows import FEATURES, MIN_ASKS, Columns, features, to_frame

DEFAULT_KIB = 128
MAX_FILES = 100_000
MAX_PAGES = 1 << 32
_ACCESS_NS = 1000
_EVENTS, _ASKS = FEATURES.index("events"), FEATURES.index("asks")


class Accesses:
    """The application's own events in a trace: its reads, page faults and writes."""

    def __init__(self, trace: pd.DataFrame) -> None:
        self._trace, rows = trace, events.checked(trace)
        self.rows = rows = rows[rows.event < len(events.APPLICATION_EVENTS)]
        if rows.empty:
            raise LakemlError("has no reads, page faults or writes: record it under a workload")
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
        recorded = trace.attrs.get("config", {}).get("phases", [])
        self.phases = [Phase(**phase) for phase in recorded] or [whole]

    @cached_property
    def is_random(self) -> np.ndarray:
        """For each file, whether most of its reads and faults jump to a distant page."""
        jumps = features(self._trace, 1e12, per_file=True)
        return (self.files.merge(jumps, "left", ["device", "inode"]).jumps > 0.5).to_numpy()


class _Hooks:
    """The state of the module's two hooks. Its arrays list the files, and then the devices."""

    def __init__(self, accesses: Accesses, policy: Policy) -> None:
        self._policy, files = policy, accesses.files
        self.device = pd.factorize(files.device)[0].astype(np.int64)
        self.inode = np.r_[files.inode, np.zeros(self.device.max() + 1, np.int64)]
        self.is_file = np.arange(len(self.inode)) < len(files)
        self._in_scope = self.is_file == (policy.scope == "file")
        self._chosen, self._idle = np.zeros((2, len(self.inode)), np.int64)
        kib = DEFAULT_KIB if policy.fixed_kib is None else policy.fixed_kib
        self._default = np.where(accesses.is_random, 0, kib) if policy.advise_random else kib

    def readahead_pages(self) -> np.ndarray:
        files = len(self.device)
        chosen = self._chosen[:files] + self._chosen[files + self.device]
        pages: np.ndarray = np.where(chosen, chosen, self._default) // PAGE_KIB
        return pages

    def end_window(self, raw: np.ndarray) -> np.ndarray:
        """Run inference. Return the features, index, class and size of each busy file or device."""
        busy, decision = raw[:, _EVENTS] > 0, np.full(len(raw), -1)
        self._idle = np.where(busy, 0, self._idle + 1)
        self._chosen[self._idle >= lib.lakeml_idle_windows] = 0
        ready = self._in_scope & (raw[:, _ASKS] >= MIN_ASKS)
        if self._policy.model and ready.any():
            decision[ready] = self._policy.model.predict(to_frame(raw[ready]))
            self._chosen[ready] = np.take(self._policy.class_kib, decision[ready])
        return np.column_stack(
            [raw[busy], np.flatnonzero(busy), decision[busy], self._chosen[busy]]
        )

    def frames(self, closed: list[np.ndarray], bounds: list[float]) -> dict[str, pd.DataFrame]:
        rows = np.concatenate(closed)
        window = np.repeat(np.arange(len(closed)), [len(part) for part in closed])
        stream, decision, chosen = rows[:, len(FEATURES) :].T
        times = np.array(bounds, np.int64)
        frame = to_frame(rows[:, : len(FEATURES)]).assign(
            ts_begin=times[window], ts_end=times[window + 1], inode=self.inode[stream]
        )
        frame = frame.assign(decision=decision, chosen_kib=chosen)
        return {scope: frame[self.is_file[stream] == (scope == "file")] for scope in SLOTS}


def simulate(
    accesses: Accesses, policy: Policy, cache_mib: int, options: KmlConfig, seed: int = 0
) -> Outcome:
    """Replay accesses from a cold cache. The seed sets how far into a window the run starts."""
    rows, hooks = accesses.rows, _Hooks(accesses, policy)
    sizes, readahead = accesses.files["size"].to_numpy(copy=True), hooks.readahead_pages()
    per_file = [pointer(array) for array in (sizes, hooks.device, readahead)]
    counts = [len(sizes), hooks.device.max() + 1, cache_mib * 1024 // PAGE_KIB]
    costs = [options.request_us * 1000, options.byte_ns * PAGE_KIB * 1024, _ACCESS_NS]
    fields = [*counts, *per_file, *costs, options.linux == "6.12"]
    cache = ffi.gc(ffi.new("struct lakeml_cache *", fields), lib.lakeml_cache_free)
    if lib.lakeml_cache_init(cache):
        raise MemoryError
    columns, began = Columns(rows), np.zeros(len(rows) + 1, np.int64)
    raw = np.empty((len(hooks.inode), len(FEATURES)), np.int64)
    length = options.window_on("simulated") * 1e6
    bounds, closed, row = [-length * np.random.default_rng(seed).random()], [], 0
    while row < len(rows):
        until = bounds[-1] + length
        row = lib.lakeml_cache_run(
            cache, columns.struct, pointer(accesses.file), row, until, pointer(began)
        )
        lib.lakeml_cache_close(cache, pointer(raw))
        closed.append(hooks.end_window(raw))
        bounds.append(max(until, cache.now_ns))
        readahead[:] = hooks.readahead_pages()
    began[-1] = cache.now_ns

    def simulated_ns(recorded_ns: int) -> int:
        return int(began[rows.ts_ns.searchsorted(recorded_ns)])

    phases = [
        Phase(
            phase.name, simulated_ns(phase.begin_ns), simulated_ns(phase.end_ns), phase.operations
        )
        for phase in accesses.phases
    ]
    size = cache.pages_read * PAGE_KIB * 1024
    cost = options.cost_seconds(cache.requests, size)
    return Outcome(policy, cache.requests, size, cost, phases, hooks.frames(closed, bounds))
