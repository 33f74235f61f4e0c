"""The policies that experiment=klocs compares, and their tuning on validation recordings."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import geometric_mean

from lakeml import lab
from lakeml.subsystems.klocs.params import AVERAGE_TICKS, MARGIN, POLICIES
from lakeml.subsystems.klocs.recordings import Recording, Scenario, Tiers
from lakeml.subsystems.klocs.simulator import Policy

__all__ = ["LIVE_POLICIES", "Policy", "kind_ablation", "tuned_policies"]

LIVE_POLICIES = ("naive", "klocs-paper", "klocs", "lakeml", lab.BEST_RULE)
# The settings to try. Among equals the first wins, so the module's defaults come first.
_MARGINS = (MARGIN, 0, 25, 100, 200)
_AVERAGE_TICKS = (AVERAGE_TICKS, 40, 640)
_COLD_TICKS = (2, 10, 40)
# These move an application's pages, which the module does not do.
_PAPER_ONLY = ("nimble", "nimble++", "autonuma")


def _rules(tiers: Tiers) -> dict[str, Policy]:
    """Return every policy that needs no model, once for each of its settings."""
    rules = {"naive": Policy("naive")}
    for ticks, margin in itertools.product(_AVERAGE_TICKS, _MARGINS):
        name = f"klocs margin={margin} average_ticks={ticks}"
        rules[name] = Policy("klocs", margin=margin, average_ticks=ticks)
    for rule, ticks in itertools.product(("klocs-nomigration", "klocs-paper"), _COLD_TICKS):
        rules[f"{rule} cold_ticks={ticks}"] = Policy(rule, cold_ticks=ticks)
    return rules | {name: Policy(name) for name in _PAPER_ONLY if tiers.all_objects}


def mean_speedup(policy: Policy, recordings: Iterable[Recording], tiers: Tiers) -> float:
    """Return the geometric mean of a policy's ``speedup_paid`` on some recordings."""
    outcomes = (recording.simulate(policy, tiers) for recording in recordings)
    return geometric_mean(outcome.speedup(tiers.ratio, is_paid=True) for outcome in outcomes)


def with_best_margin(policy: Policy, validation: Sequence[Recording], tiers: Tiers) -> Policy:
    """Return the policy with whichever margin makes it fastest on the validation recordings."""
    candidates = (replace(policy, margin=margin) for margin in _MARGINS)
    return max(candidates, key=lambda candidate: mean_speedup(candidate, validation, tiers))


def tuned_policies(
    run: lab.Run, scenario: Scenario, seed: int, learned: Policy
) -> dict[str, Policy]:
    """Return a scenario's policies, with ``lakeml`` and ``best-rule`` tuned for it."""
    tiers, validation = scenario.tiers, scenario.splits[seed].validation
    names = [name for name in POLICIES if tiers.all_objects or name not in _PAPER_ONLY]
    return {name: Policy(name) for name in names} | {
        "lakeml": with_best_margin(learned, validation, tiers),
        lab.BEST_RULE: lab.best_rule(
            run, scenario.name, _rules(tiers), lambda rule: -mean_speedup(rule, validation, tiers)
        ),
    }


def kind_ablation() -> dict[str, Policy]:
    """Return variants of the paper's rule that tier ever more kinds of object, in its order."""
    steps = ("application", "page", "journal", "slab", "skb", "bio")
    added = [("inode", "dentry", "extent") if step == "slab" else (step,) for step in steps]
    return {
        f"with-{step}": Policy("klocs-paper", tiered=kinds)
        for step, kinds in zip(steps, itertools.accumulate(added), strict=True)
    }
