"""Replays accesses through the simulated page cache of native/cache.c."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lakeml.engine.buffers import pointer
from lakeml.subsystems.readahead._native import ffi, lib
from lakeml.subsystems.readahead.accesses import Accesses
from lakeml.subsystems.readahead.params import PAGE_KIB, KmlConfig
from lakeml.subsystems.readahead.programs import Phase
from lakeml.subsystems.readahead.runs import Outcome, Policy
from lakeml.subsystems.readahead.windows import FEATURES, MIN_ASKS, OUTCOME_FEATURES, to_frame

DEFAULT_KIB = 128
_ACCESS_NS = 1000
_EVENTS, _ASKS = FEATURES.index("events"), FEATURES.index("asks")


@dataclass(frozen=True)
class Scenario:
    """Accesses, and the conditions under which they are replayed."""

    accesses: Accesses
    cache_mib: int
    # It sets how far into a window the replay starts.
    seed: int = 0
    # Whether all files, or which of them, have no readahead because of the program's advice.
    is_advised: bool | np.ndarray = False


class Replay:
    """One scenario in its own page cache, which is cold at first."""

    def __init__(
        self, scenario: Scenario, options: KmlConfig, readahead: np.ndarray, raw: np.ndarray
    ) -> None:
        """Set up a cache that takes each file's ``readahead``, and writes features to ``raw``."""
        self.accesses = accesses = scenario.accesses
        self._options, self._window_ns = options, options.window_on("simulated") * 1e6
        self._per_file = [pointer(x) for x in (accesses.file_pages, accesses.device, readahead)]
        files = len(accesses.inode)
        counts = [files, len(raw) - files, scenario.cache_mib * 1024 // PAGE_KIB]
        costs = [options.request_us * 1000, options.byte_ns * PAGE_KIB * 1024, _ACCESS_NS]
        fields = [*counts, *self._per_file, *costs, options.linux == "6.12"]
        self.cache = ffi.gc(ffi.new("struct lakeml_cache *", fields), lib.lakeml_cache_free)
        if lib.lakeml_cache_init(self.cache):
            raise MemoryError
        # When each access began, and when the last one ended.
        self.began_ns = np.zeros(len(accesses) + 1, np.int64)
        self.window_bounds = [-self._window_ns * np.random.default_rng(scenario.seed).random()]
        self._row = 0
        self._file, self._began, self._raw = map(pointer, (accesses.file, self.began_ns, raw))

    def run_window(self) -> bool:
        """Replay the accesses of one window, and return whether any are left."""
        cache, trace = self.cache, self.accesses.columns.struct
        until = self.window_bounds[-1] + self._window_ns
        self._row = lib.lakeml_cache_run(cache, trace, self._file, self._row, until, self._began)
        lib.lakeml_cache_close(cache, self._raw)
        self.began_ns[-1] = cache.now_ns
        self.window_bounds.append(max(until, cache.now_ns))
        return bool(self._row < trace.count)

    @property
    def size_bytes(self) -> int:
        return int(self.cache.pages_read) * PAGE_KIB * 1024

    @property
    def cost_seconds(self) -> float:
        return self._options.cost_seconds(self.cache.requests, self.size_bytes)

    @property
    def phase_bounds_ns(self) -> np.ndarray:
        """For each phase, the simulated times of its beginning and its end."""
        bounds: np.ndarray = self.began_ns[self.accesses.phase_rows]
        return bounds


class Simulation:
    """Replays scenarios under one policy, and stands in for the module's two hooks.

    The scenarios advance together, so that the model runs once for a window of them all. A *stream*
    is a file or a device. Arrays over the streams list each scenario's files, and then its devices.
    """

    def __init__(self, scenarios: Sequence[Scenario], policy: Policy, options: KmlConfig) -> None:
        self._policy, self._inference_ns = policy, options.inference_us * 1000
        accesses = [scenario.accesses for scenario in scenarios]
        counts = [len(one.inode) + one.device.max() + 1 for one in accesses]
        self._scenario = np.repeat(np.arange(len(counts)), counts)
        streams = len(self._scenario)
        self._inode, self._chosen, self._idle, self._readahead = np.zeros((4, streams), np.int64)
        self._is_file, self._is_advised = np.zeros((2, streams), bool)
        # The stream whose choice holds for each file.
        self._decider = np.arange(streams)
        self._raw = np.zeros((streams, len(FEATURES)), np.int64)
        self._closed: list[np.ndarray] = []
        self.replays = []
        for scenario, end, count in zip(scenarios, np.cumsum(counts), counts, strict=True):
            files = slice(end - count, end - count + len(scenario.accesses.inode))
            self._inode[files], self._is_file[files] = scenario.accesses.inode, True
            self._is_advised[files] = scenario.is_advised
            if policy.scope == "device":
                self._decider[files] = files.stop + scenario.accesses.device
            raw = self._raw[files.start : end]
            self.replays.append(Replay(scenario, options, self._readahead[files], raw))
        self._run()

    def _run(self) -> None:
        default = DEFAULT_KIB if self._policy.fixed_kib is None else self._policy.fixed_kib
        running = self.replays
        while running:
            chosen = self._chosen[self._decider]
            self._readahead[:] = np.where(chosen, chosen, default) // PAGE_KIB * ~self._is_advised
            self._raw[:, _EVENTS] = 0
            running = [replay for replay in running if replay.run_window()]
            self._end_window()

    def _end_window(self) -> None:
        policy, raw = self._policy, self._raw
        busy, decision = raw[:, _EVENTS] > 0, np.full(len(raw), -1)
        self._idle = np.where(busy, 0, self._idle + 1)
        self._chosen[self._idle >= lib.lakeml_idle_windows] = 0
        ready = busy & (self._is_file == (policy.scope == "file")) & (raw[:, _ASKS] >= MIN_ASKS)
        if policy.model and ready.any():
            decision[ready] = policy.model.predict(to_frame(raw[ready]))
            self._chosen[ready] = np.take(policy.class_kib, decision[ready])
            for scenario in self._scenario[ready]:
                self.replays[scenario].cache.now_ns += self._inference_ns
        window = np.full(busy.sum(), len(self._closed))
        extra = window, np.flatnonzero(busy), decision[busy], self._chosen[busy]
        self._closed.append(np.column_stack([raw[busy], *extra]))

    def windows(self) -> pd.DataFrame:
        """Return the features and the choice of every stream, in each window that had events."""
        rows = np.concatenate(self._closed)
        window, stream, decision, chosen = rows[:, len(FEATURES) :].T
        scenario, bounds = self._scenario[stream], [one.window_bounds for one in self.replays]
        times = np.concatenate(bounds).astype(np.int64)
        window = window + np.cumsum([0, *map(len, bounds)])[scenario]
        return to_frame(rows[:, : len(FEATURES)]).assign(
            ts_begin=times[window],
            ts_end=times[window + 1],
            scenario=scenario,
            is_file=self._is_file[stream],
            inode=self._inode[stream],
            decision=decision,
            chosen_kib=chosen,
        )


def simulate(scenario: Scenario, policy: Policy, options: KmlConfig) -> Outcome:
    """Replay one scenario, and return its outcome as a live run would."""
    simulation = Simulation([scenario], policy, options)
    (replay,), rows = simulation.replays, simulation.windows().drop(columns="scenario")
    is_file = rows.pop("is_file")
    windows = {"device": rows[~is_file].drop(columns=OUTCOME_FEATURES), "file": rows[is_file]}
    bounds = replay.phase_bounds_ns.tolist()
    phases = [
        Phase(phase.name, begin, end, phase.operations)
        for phase, (begin, end) in zip(scenario.accesses.phases, bounds, strict=True)
    ]
    counts = replay.cache.requests, replay.size_bytes, replay.cost_seconds
    return Outcome(policy, *counts, phases, windows)
