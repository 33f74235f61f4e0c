"""The simulator as a backend for ``lab.compare``, and the policies that are compared on it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from lakeml import lab
from lakeml.config import projects
from lakeml.errors import LakemlError
from lakeml.models.model import Model
from lakeml.offload import caller
from lakeml.offload.options import WorkerConfig
from lakeml.subsystems.tiering import policies
from lakeml.subsystems.tiering.accesses import Accesses
from lakeml.subsystems.tiering.kleio import Coeus, Kleio, Worker
from lakeml.subsystems.tiering.params import TiersConfig
from lakeml.subsystems.tiering.simulator import Policy, simulate
from lakeml.subsystems.tiering.sol import Sol

__all__ = ["Lineup", "Simulator", "custom_policies", "lstm_worker"]

PolicyFactory = Callable[[], Policy]
RULES: dict[str, PolicyFactory] = {
    "first-touch": policies.FirstTouch,
    "lru": policies.Lru,
    "history": policies.History,
    "moving-average": policies.MovingAverage,
    "sol": Sol,
}
_SEEDED = ("sol", "kleio", "lakeml")
_UNITS = {"hit_rate": "fraction", "migrations": "pages", "scans": "batches", "run_time": "ms"}


def _custom_policy(name: str, spec: Any) -> PolicyFactory:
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


def custom_policies(options: TiersConfig) -> dict[str, PolicyFactory]:
    """Import the classes that ``tiers.custom`` names, and raise if one is not a policy."""
    return {name: _custom_policy(name, spec) for name, spec in options.custom.items()}


@contextmanager
def lstm_worker(run: lab.Run, kernel: lab.Kernel | None, where: str) -> Iterator[Worker | None]:
    """Start the worker for Kleio's LSTMs if ``where`` is "worker", or else yield None."""
    if where != "worker":
        yield None
        return
    with caller.run_worker(kernel, run.params("worker", WorkerConfig)) as started:
        run.versions["worker"] = started.device
        yield Worker(started, run.folder / "models")


@dataclass(frozen=True)
class Candidate:
    """A policy at one size of the fast tier, as a share of the trace's pages.

    One replay of the trace serves all of ``shares``, because scores do not depend on the size.
    """

    make: PolicyFactory
    share: float
    shares: tuple[float, ...]


@dataclass
class Lineup:
    """Makes the policies of ``tiers.policies`` and ``tiers.custom``, with their sweep points.

    ``models`` holds lakeml's model for each seed. ``device`` is where Kleio's LSTMs are trained.
    """

    options: TiersConfig
    models: Mapping[int, Model] = field(default_factory=dict)
    custom: Mapping[str, PolicyFactory] = field(default_factory=dict)
    device: str = "cpu"
    worker: Worker | None = None
    _first_seed: int | None = None

    def _kleio(self, accesses: Accesses, seed: int) -> dict[str, PolicyFactory]:
        options, capacity = self.options, accesses.capacity(self.options.fast_share)
        make = partial(Kleio, capacity, width=options.lstm_width, device=self.device)
        fitted = make(max([options.learned_pages, *options.learned_sweep]))
        fitted.fit(accesses.epochs(options.training_epochs), seed)
        counts = {f"kleio-pages{count}": count for count in options.learned_sweep}
        made: dict[str, PolicyFactory] = {
            lab.Variant(name, of="kleio", learned_pages=count): partial(
                fitted.limited_to, count, self.worker, f"{name}-seed{seed}"
            )
            for name, count in ({"kleio": options.learned_pages} | counts).items()
        }
        if options.paper_protocol:
            paper = make(pages := options.learned_pages, validates=False)
            paper.fit(accesses.epochs(), seed)
            stem = f"kleio-paper-seed{seed}"
            made["kleio-paper"] = partial(paper.limited_to, pages, self.worker, stem)
            made["kleio-coeus"] = partial(Coeus, accesses, paper.chosen)
        return made

    def factories(self, name: str, accesses: Accesses, seed: int) -> dict[str, PolicyFactory]:
        """Return a policy and its variants by name, as functions that make them ready to run."""
        if name == "oracle":
            return {name: partial(policies.Oracle, accesses)}
        if name == "kleio":
            with lab.step(f"Training Kleio's LSTMs, seed {seed}"):
                return self._kleio(accesses, seed)
        if name == "lakeml":
            scored = partial(policies.Scored, self.models[seed])
            return {name: scored, "lakeml-touched": partial(scored, only_touched=True)}

        def fitted() -> Policy:
            policy = (self.custom.get(name) or RULES[name])()
            if hasattr(policy, "fit"):
                policy.fit(accesses.epochs(self.options.training_epochs), seed)
            return policy

        return {name: fitted}

    def __call__(self, accesses: Accesses, seed: int) -> dict[str, Candidate]:
        """Return one seed's candidates. A deterministic rule runs with the first seed only."""
        if self._first_seed is None:
            self._first_seed = seed
        default, candidates = self.options.fast_share, dict[str, Candidate]()
        shares = tuple(dict.fromkeys([default, *self.options.fast_sweep]))
        for name in self.options.names:
            if seed != self._first_seed and name not in (*_SEEDED, *self.custom):
                continue
            for variant, make in self.factories(name, accesses, seed).items():
                if variant != name:
                    candidates[variant] = Candidate(make, default, (default,))
                    continue
                swept = variant.parameters if isinstance(variant, lab.Variant) else {}
                point = lab.Variant(name, name, fast_share=default, **swept)
                candidates[point] = Candidate(make, default, shares)
                for share in shares[1:]:
                    point = lab.Variant(f"{name}-fast{100 * share:g}", of=name, fast_share=share)
                    candidates[point] = Candidate(make, share, shares)
        return candidates


@dataclass(frozen=True)
class Outcome:
    """The metrics of a policy, and those of history and the oracle at the same size."""

    values: dict[str, float]
    history: dict[str, float]
    oracle: dict[str, float]

    def metrics(self) -> Iterator[lab.Metric]:
        yield from (lab.Metric(name, value, _UNITS[name]) for name, value in self.values.items())
        for gap, name, sign in (("gap_closed", "hit_rate", 1), ("time_gap_closed", "run_time", -1)):
            start, end = self.history[name], self.oracle[name]
            # Migrations can make the oracle slower than history, and then there is no gap to close.
            if sign * (end - start) > 0:
                yield lab.Metric(gap, (self.values[name] - start) / (end - start) + 0.0, "share")


class Simulator:
    """Replays a trace on two tiers of memory, and scores the epochs after the training epochs."""

    source = lab.SIMULATED

    def __init__(self, options: TiersConfig) -> None:
        self._options = options
        self._replays: dict[object, dict[float, dict[str, float]]] = {}

    def replay(
        self, accesses: Accesses, policy: Policy, shares: tuple[float, ...]
    ) -> dict[float, dict[str, float]]:
        """Run a policy, and return its metrics for each size of the fast tier."""
        options, first = self._options, self._options.training_epochs
        total, by_share = accesses.bounds[-1] - accesses.bounds[first], {}
        tiers = simulate(accesses, policy, [*map(accesses.capacity, shares)])
        for share, tier in zip(shares, tiers, strict=True):
            hits, migrations = sum(tier.hits[first:]), sum(tier.migrations[first:])
            # An epoch's placement rests on the scans of the epoch before it.
            scans = {"scans": sum(policy.scans[first - 1 :])} if isinstance(policy, Sol) else {}
            ns = hits * options.fast_ns + (total - hits) * options.slow_ns
            ns += migrations * options.migration_ns + scans.get("scans", 0) * options.scan_ns
            ns += len(tier.hits[first:]) * options.epoch_ns
            counts = {"hit_rate": hits / total, "migrations": migrations, **scans}
            by_share[share] = counts | {"run_time": ns / 1e6}
        return by_share

    def run(self, accesses: Accesses, candidate: Candidate, seed: int) -> Outcome:
        """Return a candidate's outcome. Each policy is replayed once, for all of its sizes."""

        def measure(key: object, make: PolicyFactory) -> dict[str, float]:
            if (key := (accesses, key, candidate.shares)) not in self._replays:
                self._replays[key] = self.replay(accesses, make(), candidate.shares)
            return self._replays[key][candidate.share]

        return Outcome(
            measure(candidate.make, candidate.make),
            measure("history", policies.History),
            measure("oracle", partial(policies.Oracle, accesses)),
        )
