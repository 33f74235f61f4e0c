"""Runs the policies on one trace, and scores them on the epochs that none has learned from."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from lakeml.config import projects
from lakeml.errors import LakemlError
from lakeml.models.model import Model
from lakeml.models.training import torch_device
from lakeml.offload.caller import Caller
from lakeml.report.results import Results
from lakeml.subsystems.tiering import rules, shared
from lakeml.subsystems.tiering.accesses import Accesses
from lakeml.subsystems.tiering.kleio import Coeus, Kleio
from lakeml.subsystems.tiering.params import TiersConfig
from lakeml.subsystems.tiering.scored import Scored
from lakeml.subsystems.tiering.simulator import Policy, Tier, simulate
from lakeml.subsystems.tiering.sol import Sol
from lakeml.ui.progress import step

_PLAIN: dict[str, Callable[[], Policy]] = {
    "first-touch": rules.FirstTouch,
    "lru": rules.Lru,
    "history": rules.History,
    "moving-average": rules.MovingAverage,
    "sol": Sol,
}
_SEEDED = ("sol", "kleio", "lakeml")


def custom_policy(name: str, spec: Any) -> Callable[[], Policy]:
    """``module.Class`` or ``file.py:Class``, alone or as the `_target_` beside its arguments."""
    if callable(spec):
        return partial(spec)
    arguments = dict(spec) if isinstance(spec, dict) else {"_target_": spec}
    target = str(arguments.pop("_target_", ""))
    code, _, member = target.rpartition(":" if ":" in target else ".")
    try:
        kind = projects.member(code, member)
        if type(kind(**arguments)).predict is Policy.predict:
            raise TypeError("predict is missing")
    except (AttributeError, LakemlError, TypeError, ValueError) as error:
        raise LakemlError(
            f"tiers.custom.{name}: cannot make {target!r} ({error}): "
            "give file.py:Class or module.Class, with a predict method"
        ) from error
    return partial(kind, **arguments)


def fast_suffix(share: float) -> str:
    return f"-fast{100 * share:g}"


@dataclass
class Study:
    name: str
    accesses: Accesses
    options: TiersConfig
    results: Results
    device: str = "cpu"
    # By seed.
    models: dict[int, Model] = field(default_factory=dict)
    # Where Kleio's LSTMs run if not here, and the folder for their weights.
    worker: tuple[Caller, Path] | None = None

    def capacity(self, share: float | None = None) -> int:
        return max(1, int(self.accesses.touched * (share or self.options.fast_share)))

    def _kleio(self, seed: int) -> Iterator[tuple[str, Policy]]:
        options, make = (
            self.options,
            partial(Kleio, self.capacity(), device=torch_device(self.device)),
        )
        fitted = make(max([options.learned_pages, *options.learned_sweep]), options.lstm_width)
        fitted.fit(self.accesses.epochs(options.training_epochs), seed)
        yield "kleio", fitted.first(options.learned_pages)
        for count in dict.fromkeys(options.learned_sweep):
            yield f"kleio-pages{count}", fitted.first(count)
        if options.paper_protocol:
            paper = make(options.learned_pages, options.lstm_width, validates=False)
            paper.fit(self.accesses.epochs(), seed)
            yield "kleio-paper", paper
            yield "kleio-coeus", Coeus(self.accesses, paper.chosen)

    def policies(self, name: str, seed: int) -> Iterator[tuple[str, Policy]]:
        """A policy and its variants, each fitted and ready for one run."""
        training = self.accesses.epochs(self.options.training_epochs)
        if name == "oracle":
            yield name, rules.Oracle(self.accesses)
        elif name == "kleio":
            for variant, each in self._kleio(seed):
                if self.worker and isinstance(each, Kleio):
                    caller, folder = self.worker
                    each.move_to(caller, folder / f"{variant}-seed{seed}.safetensors")
                yield variant, each
        elif name == "lakeml":
            model = shared.train(training, self.capacity(), self.options.min_count, seed)
            self.models[seed] = model
            yield name, Scored(model)
            yield "lakeml-touched", Scored(model, only_touched=True)
        else:
            policy = (_PLAIN.get(name) or custom_policy(name, self.options.custom[name]))()
            if hasattr(policy, "fit"):
                policy.fit(training, seed)
            yield name, policy

    def figures(self, tier: Tier, policy: Policy) -> dict[str, float]:
        options, first = self.options, self.options.training_epochs
        total, hits = self.accesses.bounds[-1] - self.accesses.bounds[first], sum(tier.hits[first:])
        figures = {"hit_rate": hits / total, "migrations": sum(tier.migrations[first:])}
        # The scans that fed the placement of each scored epoch.
        figures |= {"scans": sum(policy.scans[first - 1 :])} if isinstance(policy, Sol) else {}
        time_ns = hits * options.fast_ns + (total - hits) * options.slow_ns
        time_ns += figures["migrations"] * options.migration_ns
        time_ns += figures.get("scans", 0) * options.scan_ns
        return figures | {"run_time": (time_ns + len(tier.hits[first:]) * options.epoch_ns) / 1e6}

    @staticmethod
    def _gaps(
        figures: dict[str, float], start: dict[str, float], end: dict[str, float]
    ) -> Iterator[tuple[str, float]]:
        """Its migrations can make the oracle slower than history, and then there is no gap."""
        for gap, metric, sign in (
            ("gap_closed", "hit_rate", 1),
            ("time_gap_closed", "run_time", -1),
        ):
            if sign * (end[metric] - start[metric]) > 0:
                yield gap, (figures[metric] - start[metric]) / (end[metric] - start[metric]) + 0.0

    def run(self, seeds: range) -> None:
        """History and the oracle always run, since every gap is between them."""
        options, found = self.options, []
        units = {
            "hit_rate": "fraction",
            "migrations": "pages",
            "scans": "batches",
            "run_time": "ms",
        }
        suffixes = {options.fast_share: ""}
        suffixes |= {s: fast_suffix(s) for s in options.fast_sweep if s != options.fast_share}
        for name in dict.fromkeys([*options.policies, *options.custom, "history", "oracle"]):
            for seed in seeds if name in (*_SEEDED, *options.custom) else seeds[:1]:
                with step(f"Running {name}, seed {seed}"):
                    for variant, policy in self.policies(name, seed):
                        shares = list(suffixes) if variant == name else [options.fast_share]
                        tiers = simulate(self.accesses, policy, [*map(self.capacity, shares)])
                        for share, tier in zip(shares, tiers, strict=True):
                            found.append((variant, share, self.figures(tier, policy)))
        by_run = {(name, share): figures for name, share, figures in found}
        for name, share, figures in found:
            for metric, value in (
                *figures.items(),
                *self._gaps(figures, by_run["history", share], by_run["oracle", share]),
            ):
                policy_name, unit = name + suffixes[share], units.get(metric, "share")
                self.results.add(self.name, policy_name, {metric: value}, unit, "simulated")

    def heat(self, rows: int = 400, columns: int = 400) -> np.ndarray:
        """Accesses by page and epoch, with the pages in order of address, and neighbours merged."""
        pages, epochs = self.accesses.pages, self.options.epochs
        touched = np.zeros(len(pages), bool)
        for epoch in self.accesses.epochs():
            touched[: len(epoch.last)] = epoch.last >= 0
        rows, columns = min(rows, self.accesses.touched), min(columns, epochs)
        row = np.searchsorted(np.sort(pages[touched]), pages) * rows // self.accesses.touched
        grid = np.zeros((rows + 1, columns))
        for epoch in self.accesses.epochs():
            sums = np.bincount(row[: len(epoch.counts)], epoch.counts, rows + 1)
            grid[:, epoch.number * columns // epochs] += sums
        return grid[:rows]
