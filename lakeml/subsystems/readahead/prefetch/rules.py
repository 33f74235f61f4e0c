"""The hand-written prefetchers, each tuned for a workload's budget."""

from dataclasses import replace

from lakeml import lab
from lakeml.subsystems.readahead.prefetch.params import MIN_TABLE_KIB
from lakeml.subsystems.readahead.prefetch.policies import Mithril, Policy, Rule
from lakeml.subsystems.readahead.prefetch.tuning import NO_PREFETCHING, Tuner

__all__ = ["UNTUNED", "tune_rules"]

UNTUNED = {"none": NO_PREFETCHING, "default": Policy("linux"), "oracle": Policy("oracle")}
READAHEAD_KIB = (4, 8, 16, 32, 64, 128, 256, 512, 1024)
_ODDS = (0, 10, 30, 100, 300, 1000, 3000, 10_000)
_PERCENT = (0, 15, 30, 50, 70, 85, 100)
_SEQUENTIAL = {"rule.sequential": _ODDS, "rule.run": _ODDS, "rule.depth": _PERCENT}
_SUCCESSOR = _SEQUENTIAL | {
    "rule.successor": _ODDS,
    "rule.repeats": _ODDS,
    "rule.other_sources": _PERCENT,
}
_CONFIDENCE = _SUCCESSOR | {"rule.support": _ODDS, "rule.seen": _PERCENT}
_MITHRIL = {
    "mithril.min_support": (1, 2, 3, 4),
    "mithril.max_support": (4, 8, 16, 32),
    "mithril.lookahead": (5, 10, 20, 50, 100, 200),
    "mithril.records_misses_only": (0, 1),
    "mithril.tolerance": (0, 1, 2),
    "mithril.list_length": (1, 2, 4),
    "mithril.mining_rows": (64, 256, 1024),
    "mithril.recording_percent": (15, 30, 50),
    "mithril.depth": (1, 2, 4),
}


def describe(policy: Policy) -> str:
    """Return a policy's settings as text."""
    if policy == NO_PREFETCHING:
        return "no prefetching"
    if policy.method == "linux":
        return f"Linux's readahead, up to {policy.readahead_kib} KiB"
    settings = Rule(*policy.rule)._asdict() if policy.rule else {}
    if policy.mithril:
        settings |= {f"mithril.{name}": value for name, value in policy.mithril._asdict().items()}
    settings |= {name: getattr(policy, name) for name in ("price", "allowance", "table_kib")}
    return ", ".join(f"{name}={value}" for name, value in settings.items())


def tune_rules(run: lab.Run, tuner: Tuner, with_mithril: bool) -> dict[str, Policy]:
    """Return the rules by name, with the best of them on the validation rows as ``best-rule``.

    Each search starts from the result of the simpler rule that it extends.
    """
    name = tuner.workload.reads.name
    with lab.step(f"Tuning the rules on {name}") as show:
        show("sequential")
        start = Policy("rule", rule=Rule(100, 300, depth=70), price=100, table_kib=MIN_TABLE_KIB)
        extents = tuner.tune(replace(start, allowance=round(600 * (tuner.budget - 1))), _SEQUENTIAL)
        sizes = [Policy("linux", kib) for kib in READAHEAD_KIB]
        rules = {"sequential": min([extents, *sizes], key=tuner.cost)}

        show("successor")
        table_kib = tuner.table_sizes[len(tuner.table_sizes) // 2]
        start = replace(extents, table_kib=table_kib, price=100)
        successors = Rule(*extents.rule)._replace(successor=300, repeats=1000, depth=70)
        rules["successor"] = tuner.tune(replace(start, rule=successors), _SUCCESSOR)

        show("confidence")
        evidence = Rule(*rules["successor"].rule)._replace(support=100)
        rules["confidence"] = tuner.tune(replace(rules["successor"], rule=evidence), _CONFIDENCE)

        if with_mithril:
            show("mithril")
            start = replace(start, method="mithril", mithril=Mithril())
            rules["mithril"] = tuner.tune(start, _MITHRIL | _SEQUENTIAL)
    choices = {"none": NO_PREFETCHING} | rules
    return rules | {lab.BEST_RULE: lab.best_rule(run, name, choices, tuner.cost)}
