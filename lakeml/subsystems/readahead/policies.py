"""Gathers the policies that experiment=kml compares, and saves their models."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from lakeml import lab
from lakeml.subsystems.readahead.backends import SimulatedBackend
from lakeml.subsystems.readahead.curriculum import Curriculum
from lakeml.subsystems.readahead.params import CLASSES, ROCKSDB, ReadaheadParameters
from lakeml.subsystems.readahead.rules import RuleSearch, Threshold
from lakeml.subsystems.readahead.runs import Policy
from lakeml.subsystems.readahead.sizing import train_sizer
from lakeml.subsystems.readahead.sweep import SizeSweep

__all__ = ["PerFilePolicies", "learn_per_file", "save_models"]


@dataclass
class PerFilePolicies:
    """The policies that choose a size for each file. Each is None or empty unless it was chosen."""

    # The policy lakeml, by seed.
    models: dict[int, Policy] = field(default_factory=dict)
    rules: RuleSearch | None = None
    jumps: Policy | None = None

    def named(self, seed: int) -> dict[str, Policy]:
        """Return a seed's policies by their names."""
        best_rule = self.rules.best if self.rules else None
        named = {"jumps": self.jumps, "lakeml": self.models.get(seed), lab.BEST_RULE: best_rule}
        return {name: policy for name, policy in named.items() if policy}

    def for_workload(self, run: lab.Run, workload: str, seed: int) -> dict[str, Policy]:
        """Return a seed's policies for a workload, and record which rule ``best-rule`` is."""
        named = self.named(seed)
        if self.rules:
            run.results.name_best_rule(workload, self.rules.best_name)
        if self.models and workload in ROCKSDB:
            named["lakeml-advised"] = replace(self.models[seed], advise_random=True)
        return named


def learn_per_file(run: lab.Run, simulator: SimulatedBackend) -> PerFilePolicies:
    """Train the per-file model and tune the per-file rules. Both happen in the simulator."""
    chosen, policies = simulator.options.chosen_policies, PerFilePolicies()
    if "jumps" in chosen:
        kib = dict(zip(CLASSES, SizeSweep(simulator, run.config.seed).class_kib, strict=True))
        rule = Threshold("jumps", 0.5, kib["readrandom"], kib["readseq"])
        policies.jumps = rule.policy(simulator.options.sizes_kib)
    needs_model = "lakeml" in chosen or "lakeml-advised" in chosen
    if not needs_model and lab.BEST_RULE not in chosen:
        run.refuse("kml.patterns", because="kml.policies has neither lakeml nor best-rule")
        return policies
    curriculum = Curriculum(simulator.options, run.config.seed)
    if needs_model:
        policies.models = {seed: train_sizer(curriculum, seed) for seed in run.seeds}
    if lab.BEST_RULE in chosen:
        policies.rules = RuleSearch(curriculum)
    return policies


def save_models(run: lab.Run, policies: Mapping[str, Policy], seed: int, window_ms: int) -> None:
    """Save each policy's model with the sizes and the window that `lakeml push` then sets."""
    for name, policy in policies.items():
        if policy.model:
            ReadaheadParameters(window_ms, [*policy.class_kib]).record_in(policy.model.provenance)
            run.save_model(policy.model, seed, name)
