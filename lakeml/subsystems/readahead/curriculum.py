"""The simulated workloads that the model and the rules learn from, and what each size costs."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from lakeml import lab
from lakeml.subsystems.readahead import patterns
from lakeml.subsystems.readahead.accesses import bundled_accesses
from lakeml.subsystems.readahead.params import KmlConfig
from lakeml.subsystems.readahead.runs import Policy
from lakeml.subsystems.readahead.simulator import Scenario, Simulation
from lakeml.subsystems.readahead.windows import MIN_ASKS, OUTCOME_FEATURES

# The inputs of the model and of the rules. None of them counts events per unit of time.
INPUTS = ["forward", "backward", "jumps", *OUTCOME_FEATURES]
# The largest value of each. Most of them are shares.
HIGHEST_INPUTS = dict.fromkeys(INPUTS, 1) | {"fetches": 64, "run_log2": 10, "step_log2": 6}
HIGHEST_INPUTS |= {"fetch_log2": 12, "readahead_log2": 12, "file_log2": 18}
# KML's four workloads are divided between the two parts, and replayed with each of these caches.
_TRAINING_RECORDINGS = ("readrandom-train", "readseq")
_VALIDATION_RECORDINGS = ("readrandomwriterandom-train", "readreverse")
_CACHES_MIB = (4, 8, 16)
_PATTERNS_PER_RECORDING = 50
# A costly size fills more windows, so each phase of a replay gives at most this many rows.
_ROWS_PER_PHASE = 8


def _scenarios(count: int, recordings: Sequence[str], rng: np.random.Generator) -> list[Scenario]:
    recorded = [
        Scenario(bundled_accesses(name), int(rng.choice(_CACHES_MIB)), int(rng.integers(1 << 32)))
        for name in recordings
        for _ in range(max(count // _PATTERNS_PER_RECORDING, 1))
    ]
    return recorded + [patterns.generate(rng) for _ in range(count)]


class Curriculum:
    """Training scenarios with the outcome of every readahead size, and validation scenarios.

    A size's *regret* in a phase of a scenario is the logarithm of that phase's time at this size,
    over its time at the best size. It grows with pages wasted, and falls with requests saved.
    """

    def __init__(self, options: KmlConfig, seed: int) -> None:
        # The patterns are short, so their windows keep the default length.
        self.options = replace(options, window_ms=None)
        self.sizes_kib = tuple(sorted(set(options.sizes_kib)))
        self._seed, rng = seed, np.random.default_rng(seed)
        self.training = _scenarios(options.patterns, _TRAINING_RECORDINGS, rng)
        self.validation = _scenarios(options.patterns // 4, _VALIDATION_RECORDINGS, rng)

    def validation_cost(self, policy: Policy) -> float:
        """Return the geometric mean of a policy's device cost on the validation part, in ms."""
        replays = Simulation(self.validation, policy, self.options).replays
        return 1000 * float(np.exp(np.log([replay.cost_seconds for replay in replays]).mean()))

    def _replay(self, policy: Policy) -> tuple[pd.DataFrame, np.ndarray]:
        """Replay the training part. Return some windows, each with its ``phase``, and the times."""
        simulation = Simulation(self.training, policy, self.options)
        rows = simulation.windows()
        rows = rows[rows.is_file & (rows.asks >= MIN_ASKS)]
        bounds = [replay.phase_bounds_ns for replay in simulation.replays]
        # A scenario has one or two phases, and the choice at a window's end is for what follows it.
        scenario = rows.scenario.to_numpy()
        second_begins = np.array([one[1, 0] if len(one) > 1 else np.inf for one in bounds])
        phase = np.cumsum([0, *map(len, bounds)])[scenario]
        rows = rows[INPUTS].assign(phase=phase + (rows.ts_end > second_begins[scenario]))
        rows = rows.sample(frac=1, random_state=self._seed).groupby("phase").head(_ROWS_PER_PHASE)
        return rows, np.diff(np.concatenate(bounds))[:, 0]

    @cached_property
    def _at_fixed_sizes(self) -> tuple[pd.DataFrame, np.ndarray]:
        with lab.step(f"Simulating {len(self.training)} access patterns at every readahead size"):
            rows, times = zip(*(self._replay(Policy(kib)) for kib in self.sizes_kib), strict=True)
        logarithms = np.log(np.column_stack(times))
        return pd.concat(rows), logarithms - logarithms.min(axis=1, keepdims=True)

    def windows(self, policy: Policy | None = None) -> pd.DataFrame:
        """Return training windows as they are under a policy, or else at every fixed size."""
        return (self._replay(policy) if policy else self._at_fixed_sizes)[0]

    def regrets(self, windows: pd.DataFrame) -> np.ndarray:
        """Return the regret of each size, for each of these training windows."""
        regrets: np.ndarray = self._at_fixed_sizes[1][windows.phase.to_numpy()]
        return regrets
