"""Runs every policy on every workload with every seed, on a simulator or on a live kernel."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Protocol, TypeVar

from lakeml.errors import LakemlError
from lakeml.lab.run import Run
from lakeml.report.results import Metric
from lakeml.ui.progress import step


class Outcome(Protocol):
    """What one run of one policy has produced."""

    def metrics(self) -> Iterable[Metric]:
        """Return the values to add to the results."""


Workload = TypeVar("Workload")
Policy = TypeVar("Policy")
Result = TypeVar("Result", bound=Outcome)
Workload_contra = TypeVar("Workload_contra", contravariant=True)
Policy_contra = TypeVar("Policy_contra", contravariant=True)
Result_co = TypeVar("Result_co", bound=Outcome, covariant=True)


class Backend(Protocol[Workload_contra, Policy_contra, Result_co]):
    """A simulator or a live system. What its workloads and policies are is its own choice."""

    @property
    def source(self) -> str:
        """``SIMULATED``, or what ``source_of`` returns for a live system."""

    def run(self, workload: Workload_contra, policy: Policy_contra, seed: int, /) -> Result_co:
        """Run one workload under one policy, from a clean state."""


def best_rule(
    run: Run, workload: str, rules: Mapping[str, Policy], cost: Callable[[Policy], float]
) -> Policy:
    """Return the rule with the lowest cost, to be compared under the name ``best-rule``.

    ``rules`` has every policy that needs no model, once for each of its settings. ``cost`` runs one
    of them on the validation part, which is what the model is selected on and never what is scored.
    It returns the headline metric, negated if higher is better. The first among equals wins.

    The winner's name goes into the column ``rule`` of the workload's rows in results.csv.
    """
    costs = {name: cost(rule) for name, rule in rules.items()}
    if not (costs := {name: value for name, value in costs.items() if not math.isnan(value)}):
        raise LakemlError(f"no rule has a validation result on {workload}, so none is the best")
    name = min(costs, key=costs.__getitem__)
    run.results.name_best_rule(workload, name)
    return rules[name]


def compare(
    run: Run,
    backend: Backend[Workload, Policy, Result],
    workloads: Mapping[str, Workload],
    policies: Mapping[str, Policy] | Callable[[Workload, int], Mapping[str, Policy]],
    seeds: Iterable[int] | None = None,
) -> dict[tuple[str, str], list[Result]]:
    """Run policies on workloads for each seed, and add every outcome's metrics to the results.

    ``policies`` maps names to policies. If they are trained for each seed, it is a function that
    returns such a mapping for a workload and a seed. All policies get the same seeds, so their
    differences are paired. A name may be a ``Variant``.

    Return each seed's outcome, by the names of the workload and the policy.
    """
    seeds = list(run.seeds if seeds is None else seeds)
    outcomes: dict[tuple[str, str], list[Result]] = {}
    for workload_name, workload in workloads.items():
        for seed in seeds:
            named = policies(workload, seed) if callable(policies) else policies
            with step(f"Running {workload_name}, seed {seed}") as show:
                for policy_name, policy in named.items():
                    show(f"policy {policy_name}")
                    outcome = backend.run(workload, policy, seed)
                    names = workload_name, policy_name
                    run.results.add_metrics(*names, outcome.metrics(), backend.source)
                    outcomes.setdefault(names, []).append(outcome)
    return outcomes
