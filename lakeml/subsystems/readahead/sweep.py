"""Runs workloads at fixed readahead sizes, which gives the baselines and the training rows."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from lakeml import lab
from lakeml.errors import LakemlError
from lakeml.subsystems.readahead.backends import Backend
from lakeml.subsystems.readahead.params import CHANGING, CLASSES, ROCKSDB
from lakeml.subsystems.readahead.runs import Outcome, Policy
from lakeml.subsystems.readahead.windows import MIN_ASKS

__all__ = ["SizeSweep"]


def _cheapest(costs: pd.Series) -> int:
    return int(costs.index[int(costs.argmin())])


@dataclass
class SizeSweep:
    """Runs of each size in ``kml.sizes_kib``. As a ``lab.Backend``, it never repeats a run."""

    backend: Backend
    seed: int
    _outcomes: dict[tuple[str, Policy, int, bool], Outcome] = field(default_factory=dict)

    @property
    def source(self) -> str:
        """The `source` column of the backend's results, such as "simulated"."""
        return self.backend.source

    @property
    def window_ms(self) -> int:
        """The length of the backend's feature windows."""
        return self.backend.options.window_on(self.source)

    def run(self, workload: str, policy: Policy, seed: int, training: bool = False) -> Outcome:
        """Return the outcome of a run, and make the run if it is a new one."""
        if (key := (workload, policy, seed, training)) not in self._outcomes:
            self._outcomes[key] = self.backend.run(*key)
        return self._outcomes[key]

    def _by_size(self, workload: str, training: bool, advise: bool = False) -> dict[int, Outcome]:
        keys = {
            kib: (workload, Policy(kib, advise_random=advise), self.seed, training)
            for kib in self.backend.options.sizes_kib
        }
        for kib, key in keys.items():
            if key not in self._outcomes:
                with lab.step(f"Running {workload} at {kib} KiB"):
                    self.run(*key)
        return {kib: self._outcomes[key] for kib, key in keys.items()}

    def _costs(self, workload: str, training: bool, advise: bool = False) -> pd.Series:
        measure = "seconds" if self.source == "measured" else "cost_seconds"
        outcomes = self._by_size(workload, training, advise)
        return pd.Series({kib: getattr(outcome, measure) for kib, outcome in outcomes.items()})

    @cached_property
    def class_costs(self) -> pd.DataFrame:
        """Each training run's cost in seconds, by size and class; timed only on a real drive."""
        return pd.DataFrame({name: self._costs(name, training=True) for name in CLASSES})

    @property
    def class_kib(self) -> tuple[int, ...]:
        """The cheapest size of each class."""
        return tuple(_cheapest(self.class_costs[name]) for name in CLASSES)

    @property
    def best_fixed_kib(self) -> int:
        """The size with the least product of the classes' costs, so that all count equally."""
        return _cheapest(self.class_costs.prod(axis=1))

    def baselines(self, workload: str) -> dict[str, Policy]:
        """Return those of the chosen policies that use one size, and that apply to a workload."""
        chosen, default_kib = self.backend.options.policies, self.backend.default_kib
        policies = {"default": Policy(default_kib)}
        if "best-fixed" in chosen:
            policies["best-fixed"] = Policy(self.best_fixed_kib)
        if "advised" in chosen and workload in ROCKSDB:
            policies["advised"] = Policy(default_kib, advise_random=True)
        # No one size suits all phases of the changing workload.
        if "hindsight" in chosen and workload != CHANGING:
            costs = self._costs(workload, training=False, advise=workload == "mix")
            policies["hindsight"] = Policy(_cheapest(costs), advise_random=workload == "mix")
        return policies

    def finished_sizes(self, workload: str, seed: int) -> dict[str, Policy]:
        """Return the fixed sizes that have already been run on a workload, as named policies."""
        return {
            lab.Variant(f"fixed-{kib}kib", of="fixed", readahead_kib=kib): Policy(kib)
            for kib in self.backend.options.sizes_kib
            if (workload, Policy(kib), seed, False) in self._outcomes
        }

    def labelled_windows(self, training: bool) -> pd.DataFrame:
        """Return the device's windows that a classifier sees, with their ``label`` and ``run``."""
        parts, runs = [], len(self.backend.options.sizes_kib)
        for label, name in enumerate(CLASSES):
            for kib, outcome in self._by_size(name, training).items():
                rows, (phase,) = outcome.windows["device"], outcome.phases
                is_inside = (rows.ts_begin >= phase.begin_ns) & (rows.ts_end <= phase.end_ns)
                rows = rows[is_inside & (rows.asks >= MIN_ASKS)]
                parts.append(rows.assign(label=label, run=f"{name} {kib}"))
        table: pd.DataFrame = pd.concat(parts, ignore_index=True)
        for name, count in zip(CLASSES, np.bincount(table.label, minlength=4), strict=True):
            if count < 2 * runs:
                raise LakemlError(
                    f"{name} lasts only {count} whole windows in {runs} runs: "
                    "lower kml.window_ms, or raise pagecache.data_mib and .operations"
                )
        table.attrs = {"kind": "kml", "source": self.source, "workload": "db_bench"}
        return table
