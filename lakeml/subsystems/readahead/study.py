"""Runs workloads under policies on one rig, and writes down what came of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from sklearn.metrics import confusion_matrix

from lakeml.errors import LakemlError
from lakeml.models.model import Model
from lakeml.report.results import Results
from lakeml.subsystems.readahead.params import CHANGING, CLASSES, KmlConfig
from lakeml.subsystems.readahead.rig import Outcome, Policy, Rig
from lakeml.subsystems.readahead.windows import MIN_ASKS
from lakeml.ui.progress import step

UNSEEN = "unseen runs"


def scope_of(policy: str) -> str:
    return "file" if policy == "lakeml" else "device"


def busiest(windows: pd.DataFrame) -> pd.DataFrame:
    """Of each window, the row with the most asks."""
    ordered = windows.sort_values(["ts_end", "asks"])
    return ordered.drop_duplicates("ts_end", keep="last")


def _cheapest(costs: pd.Series) -> int:
    return int(costs.index[int(costs.argmin())])


def _lag(outcome: Outcome, policy: Policy) -> int:
    """The most windows that ended after a change of phase until its class's size was chosen."""
    windows, lags = busiest(outcome.windows[policy.scope]), [0]
    for phase in outcome.phases[1:]:
        chosen = windows.chosen_kib[windows.ts_end.between(phase.begin_ns, phase.end_ns)]
        right = np.append(chosen == policy.class_kib[CLASSES.index(phase.name)], True)
        lags.append(int(right.argmax()) + 1)
    return max(lags)


@dataclass
class Study:
    rig: Rig
    options: KmlConfig
    results: Results
    seed: int
    # The first seed's, for the report: by workload and policy, and by policy.
    outcomes: dict[tuple[str, str], Outcome] = field(default_factory=dict)
    confusion: dict[str, pd.DataFrame] = field(default_factory=dict)
    _runs: dict[tuple[object, ...], Outcome] = field(default_factory=dict)

    def _run(self, workload: str, policy: Policy, seed: int, training: bool = False) -> Outcome:
        key = (workload, policy, seed, training)
        if key not in self._runs:
            under = f"model {policy.model.id}" if policy.model else f"{policy.fixed_kib} KiB"
            with step(
                f"Running {workload} with {under}, {'to train' if training else f'seed {seed}'}"
            ):
                self._runs[key] = self.rig.run(workload, policy, seed, training)
        return self._runs[key]

    def sweep(self, workload: str, training: bool, hinted: bool = False) -> dict[int, Outcome]:
        return {
            kib: self._run(workload, Policy(kib, hinted=hinted), self.seed, training)
            for kib in self.options.sizes_kib
        }

    def costs(self, workload: str, training: bool = True, hinted: bool = False) -> pd.Series:
        """Seconds, by size. Only a real drive's own are worth comparing."""
        return pd.Series(
            {
                kib: run.seconds
                if self.rig.source == "measured"
                else self.options.cost_seconds(run.requests, run.size_bytes)
                for kib, run in self.sweep(workload, training, hinted).items()
            }
        )

    def class_kib(self) -> tuple[int, ...]:
        return tuple(_cheapest(self.costs(name)) for name in CLASSES)

    def best_fixed(self) -> Policy:
        """The least product of the training workloads' costs, so that each has an equal say."""
        return Policy(_cheapest(pd.concat(map(self.costs, CLASSES), axis=1).prod(axis=1)))

    def oracle(self, workload: str) -> Policy:
        """In hindsight, on the first run that is scored."""
        hinted = workload == "mix"
        return Policy(_cheapest(self.costs(workload, False, hinted)), hinted=hinted)

    def labelled(self, scope: str, training: bool) -> pd.DataFrame:
        """The windows that a model would be asked about, and that lie wholly inside a workload."""
        parts = []
        for label, name in enumerate(CLASSES):
            for kib, run in self.sweep(name, training).items():
                rows, (phase,) = run.windows[scope], run.phases
                inside = (rows.ts_begin >= phase.begin_ns) & (rows.ts_end <= phase.end_ns)
                rows = rows[inside & (rows.asks >= MIN_ASKS)]
                parts.append(rows.assign(label=label, run=f"{name} {kib}"))
        table: pd.DataFrame = pd.concat(parts, ignore_index=True)
        for name, count in zip(CLASSES, np.bincount(table.label, minlength=4), strict=True):
            if count < 2 * len(self.options.sizes_kib):
                raise LakemlError(
                    f"{name} lasts only {count} whole windows in {len(self.options.sizes_kib)} "
                    "runs: lower kml.window_ms, or raise pagecache.data_mib and .operations"
                )
        table.attrs = {"kind": "kml", "source": self.rig.source, "workload": "db_bench"}
        return table

    def score_model(self, name: str, model: Model) -> None:
        rows, sizes = self.labelled(scope_of(name), training=False), np.array(self.class_kib())
        decisions = model.predict(rows)
        shares = {
            "accuracy": np.mean(decisions == rows.label),
            "readahead_accuracy": np.mean(sizes[decisions] == sizes[rows.label]),
        }
        self.results.add(UNSEEN, name, shares, "fraction", self.rig.source)
        counts = confusion_matrix(rows.label, decisions, labels=range(len(CLASSES)))
        self.confusion.setdefault(name, pd.DataFrame(counts, list(CLASSES), list(CLASSES)))

    def score(self, workload: str, name: str, policy: Policy, seed: int) -> None:
        outcome = self._run(workload, policy, seed)
        self.outcomes.setdefault((workload, name), outcome)
        cost = self.options.cost_seconds(outcome.requests, outcome.size_bytes)
        figures = [
            ("throughput", outcome.throughput, "ops/s"),
            ("device_requests", outcome.requests, "requests"),
            ("device_bytes", outcome.size_bytes, "bytes"),
            ("device_cost", 1000 * cost, "ms"),
        ]
        if workload == CHANGING and policy.model:
            figures.append(("lag", _lag(outcome, policy), "windows"))
        for metric, value, unit in figures:
            self.results.add(workload, name, {metric: value}, unit, self.rig.source)

    def score_sweeps(self, workloads: Sequence[str]) -> list[tuple[str, int]]:
        """Those of the fixed sizes that have been run on these workloads."""
        points = [(name, kib) for name in workloads for kib in self.options.sizes_kib]
        done = [it for it in points if (it[0], Policy(it[1]), self.seed, False) in self._runs]
        for name, kib in done:
            self.score(name, f"fixed-{kib}kib", Policy(kib), self.seed)
        return done
