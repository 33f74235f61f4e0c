"""The simulator as a backend for ``lab.compare``, and the policies that are compared on it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from lakeml import lab
from lakeml.config import projects
from lakeml.errors import LakemlError
from lakeml.models.model import Model
from lakeml.offload import caller
from lakeml.offload.options import WorkerConfig
from lakeml.subsystems.tiering import policies
from lakeml.subsystems.tiering.accesses import Accesses
from lakeml.subsystems.tiering.bound import least_run_ns
from lakeml.subsystems.tiering.kleio import Coeus, Kleio, Worker
from lakeml.subsystems.tiering.params import TiersConfig
from lakeml.subsystems.tiering.placement import FREE_MOVES, Settings
from lakeml.subsystems.tiering.rules import RULES, Rule
from lakeml.subsystems.tiering.simulator import Policy, run_ns, simulate
from lakeml.subsystems.tiering.sol import Sol
from lakeml.subsystems.tiering.tuning import Tuned, fastest, first_validation_epoch, tune

__all__ = ["Lineup", "Simulator", "custom_policies", "lstm_worker"]

PolicyFactory = Callable[[], Policy]
_SEEDED = ("sol", "kleio", "lakeml")
_UNITS = {
    "hit_rate": "fraction",
    "migrations": "pages",
    "scans": "batches",
    "run_time": "ms",
    "inference_time": "ms",
}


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
class Entry:
    """A policy with its settings, and the time that its inferences are charged.

    ``make`` is None for the oracle, which is a bound and places no page. ``inference_ns`` is for
    each score that the placement asks for, and ``epoch_inference_ns`` for each epoch.
    """

    make: PolicyFactory | None
    settings: Settings = FREE_MOVES
    promote_untouched: bool = False
    inference_ns: float = 0
    epoch_inference_ns: float = 0


@dataclass(frozen=True)
class Candidate:
    """A policy at one size of the fast tier, as a share of the trace's pages.

    One replay of the trace serves all of ``shares``, because scores do not depend on the size.
    ``references`` are the history rule, and the policies with the most hits and the least run
    time, which the gaps are measured by.
    """

    entry: Entry
    share: float
    shares: tuple[float, ...]
    references: tuple[Entry, Entry, Entry]


@dataclass
class Lineup:
    """Makes the policies of ``tiers.policies`` and ``tiers.custom`` for a trace, with their sweeps.

    ``rules`` is what ``tune_rules`` has returned, and ``models`` holds lakeml's model for each
    seed. ``device`` is where Kleio's LSTMs are trained.
    """

    options: TiersConfig
    rules: Mapping[str, Tuned]
    models: Mapping[int, Model] = field(default_factory=dict)
    custom: Mapping[str, PolicyFactory] = field(default_factory=dict)
    device: str = "cpu"
    worker: Worker | None = None
    _first_seed: int | None = None
    _unseeded: dict[str, Entry] = field(default_factory=dict)

    def _rule(self, tuned: Tuned) -> Entry:
        return Entry(partial(Rule, tuned.name), tuned.settings, self.options.promote_untouched)

    def _reference(self, name: str, accesses: Accesses) -> Entry:
        """Return a policy that has no seed. It is made once, so that it is replayed once."""
        if not self._unseeded:
            forms = self.rules.values()
            self._unseeded = {
                rule: self._rule(fastest(t for t in forms if t.name.partition("/")[0] == rule))
                for rule in RULES
                if "/" not in rule
            } | {
                lab.BEST_RULE: self._rule(fastest(forms)),
                "history-paper": Entry(policies.History),
                "clairvoyant": Entry(partial(policies.Clairvoyant, accesses), FREE_MOVES, True),
                "oracle": Entry(None),
            }
        return self._unseeded[name]

    def _tuned(self, make: PolicyFactory, on_trial: Policy, accesses: Accesses) -> Entry:
        """Return a policy with the settings that suit ``on_trial`` best in validation."""
        options, epochs = self.options, accesses.epochs(self.options.training_epochs)
        best = tune(epochs, {"": on_trial}, accesses.capacity(options.fast_share), options)[""]
        return Entry(make, best.settings, options.promote_untouched)

    def _kleio(self, accesses: Accesses, seed: int) -> dict[str, Entry]:
        options, capacity = self.options, accesses.capacity(self.options.fast_share)
        make = partial(Kleio, capacity, width=options.lstm_width, device=self.device)
        fitted = make(max([options.learned_pages, *options.learned_sweep]))
        fitted.fit(accesses.epochs(options.training_epochs), seed)
        here = partial(fitted.limited_to, worker=None, stem="")
        tuned = self._tuned(lambda: fitted, here(options.learned_pages), accesses)
        counts = {f"kleio-pages{count}": count for count in options.learned_sweep}
        made: dict[str, Entry] = {
            lab.Variant(name, of="kleio", learned_pages=count): replace(
                tuned,
                make=partial(fitted.limited_to, count, self.worker, f"{name}-seed{seed}"),
                epoch_inference_ns=here(count).inference_ns(options.inference_ns),
            )
            for name, count in ({"kleio": options.learned_pages} | counts).items()
        }
        if options.paper_protocol:
            paper = make(pages := options.learned_pages, validates=False)
            paper.fit(accesses.epochs(), seed)
            stem = f"kleio-paper-seed{seed}"
            made["kleio-paper"] = Entry(partial(paper.limited_to, pages, self.worker, stem))
            made["kleio-coeus"] = Entry(partial(Coeus, accesses, paper.chosen), FREE_MOVES, True)
            made["history-paper"] = self._reference("history-paper", accesses)
        return made

    def _lakeml(self, model: Model) -> Entry:
        facts = model.provenance["tiering"]
        if facts["chosen"] in self.rules:
            return self._rule(self.rules[facts["chosen"]])
        settings, untouched = Settings.of(model.provenance), self.options.promote_untouched
        return Entry(partial(policies.Scored, model), settings, untouched, facts["inference_ns"])

    def entries(self, name: str, accesses: Accesses, seed: int) -> dict[str, Entry]:
        """Return a policy and its variants by name, trained and tuned."""
        if name == "kleio":
            with lab.step(f"Training Kleio's LSTMs, seed {seed}"):
                return self._kleio(accesses, seed)
        if name == "lakeml":
            return {name: self._lakeml(self.models[seed])}
        if name != "sol" and name not in self.custom:
            return {name: self._reference(name, accesses)}

        def fitted(epochs: int) -> Policy:
            if hasattr(policy := self.custom.get(name, Sol)(), "fit"):
                policy.fit(accesses.epochs(epochs), seed)
            return policy

        training = self.options.training_epochs
        on_trial = fitted(first_validation_epoch(training))
        return {name: self._tuned(partial(fitted, training), on_trial, accesses)}

    def __call__(self, accesses: Accesses, seed: int) -> dict[str, Candidate]:
        """Return one seed's candidates. A deterministic rule runs with the first seed only."""
        if self._first_seed is None:
            self._first_seed = seed
        default, candidates = self.options.fast_share, dict[str, Candidate]()
        shares = tuple(dict.fromkeys([default, *self.options.fast_sweep]))
        history, of_paper, clairvoyant, oracle = (
            self._reference(name, accesses)
            for name in ("history", "history-paper", "clairvoyant", "oracle")
        )
        for name in self.options.names:
            if seed != self._first_seed and name not in (*_SEEDED, *self.custom):
                continue
            for variant, entry in self.entries(name, accesses, seed).items():
                references = history, clairvoyant, oracle
                if variant != name:
                    if entry.settings == FREE_MOVES:
                        references = of_paper, clairvoyant, clairvoyant
                    candidates[variant] = Candidate(entry, default, (default,), references)
                    continue
                swept = variant.parameters if isinstance(variant, lab.Variant) else {}
                point = lab.Variant(name, name, fast_share=default, **swept)
                candidates[point] = Candidate(entry, default, shares, references)
                for share in shares[1:]:
                    point = lab.Variant(f"{name}-fast{100 * share:g}", of=name, fast_share=share)
                    candidates[point] = Candidate(entry, share, shares, references)
        return candidates


@dataclass(frozen=True)
class Outcome:
    """The metrics of a policy, and those of its references at the same size."""

    values: dict[str, float]
    history: dict[str, float]
    most_hits: dict[str, float]
    least_time: dict[str, float]

    def metrics(self) -> Iterator[lab.Metric]:
        yield from (lab.Metric(name, value, _UNITS[name]) for name, value in self.values.items())
        for gap, name, sign, best in (
            ("gap_closed", "hit_rate", 1, self.most_hits),
            ("time_gap_closed", "run_time", -1, self.least_time),
        ):
            start, end = self.history[name], best[name]
            # Migrations can make `clairvoyant` slower than history, which leaves no gap to close.
            if name in self.values and sign * (end - start) > 0:
                yield lab.Metric(gap, (self.values[name] - start) / (end - start) + 0.0, "share")


class Simulator:
    """Replays a trace on two tiers of memory, and scores the epochs after the training epochs."""

    source = lab.SIMULATED

    def __init__(self, options: TiersConfig) -> None:
        self._options = options
        self._replays: dict[object, list[dict[str, float]]] = {}

    def replay(
        self, accesses: Accesses, entry: Entry, shares: tuple[float, ...]
    ) -> list[dict[str, float]]:
        """Run a policy, and return its metrics for each size of the fast tier."""
        options, first = self._options, self._options.training_epochs
        capacities = [*map(accesses.capacity, shares)]
        if not entry.make:
            bounds = (least_run_ns(accesses, capacity, first, options) for capacity in capacities)
            return [{"run_time": ns / 1e6} for ns in bounds]
        policy = entry.make()
        tiers = simulate(accesses, policy, capacities, entry.settings, entry.promote_untouched)
        hits, migrations, inferences = (
            np.sum(by_epoch[first:], axis=0)
            for by_epoch in (tiers.hits, tiers.migrations, tiers.inferences)
        )
        inferring = inferences * entry.inference_ns
        inferring = inferring + len(tiers.hits[first:]) * entry.epoch_inference_ns
        # An epoch's placement rests on the scans of the epoch before it.
        scans = {"scans": sum(policy.scans[first - 1 :])} if isinstance(policy, Sol) else {}
        ns = run_ns(tiers, accesses, first, options) + scans.get("scans", 0) * options.scan_ns
        columns = {
            "run_time": (ns + inferring) / 1e6,
            "hit_rate": hits / (accesses.bounds[-1] - accesses.bounds[first]),
            "migrations": migrations,
            "inference_time": inferring / 1e6,
        }
        rows = zip(*columns.values(), strict=True)
        return [dict(zip(columns, map(float, row), strict=True)) | scans for row in rows]

    def run(self, accesses: Accesses, candidate: Candidate, seed: int) -> Outcome:
        """Return a candidate's outcome. Each policy is replayed once, for all of its sizes."""

        def measure(entry: Entry) -> dict[str, float]:
            if (key := (accesses, entry, candidate.shares)) not in self._replays:
                self._replays[key] = self.replay(accesses, entry, candidate.shares)
            return self._replays[key][candidate.shares.index(candidate.share)]

        return Outcome(*map(measure, (candidate.entry, *candidate.references)))
