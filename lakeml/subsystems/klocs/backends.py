"""Runs a workload under a placement policy, in the simulator or on a live kernel."""

import json
import shlex
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from lakeml import lab
from lakeml.errors import LakemlError
from lakeml.kernel.abi import Mode
from lakeml.subsystems.klocs import residence, workloads
from lakeml.subsystems.klocs.events import PAGE_BYTES
from lakeml.subsystems.klocs.params import (
    SLOT,
    KlocsConfig,
    KlocsParameters,
    KobjectsConfig,
    move_cost,
)
from lakeml.subsystems.klocs.recordings import Scenario
from lakeml.subsystems.klocs.simulator import Outcome, Policy
from lakeml.target.numa import PAGES_PER_MIB, check_nodes

__all__ = ["LiveBackend", "SimulatedBackend", "paper_scenario", "sweep_scenarios"]

_SETTLING_S = 4


@dataclass(frozen=True)
class _Metrics:
    values: list[lab.Metric]

    def metrics(self) -> list[lab.Metric]:
        return self.values


def sweep_scenarios(base: Scenario, options: KlocsConfig) -> list[Scenario]:
    """Return a scenario's variants along the two sweeps."""
    name, variants = base.name, {}
    for ratio in (options.ratio, *options.ratio_sweep):
        variant = lab.Variant(f"{name}-ratio{ratio:g}", of=name, ratio=ratio)
        variants[variant] = replace(base.tiers, ratio=ratio)
    for share in (options.fast_share, *options.fast_sweep):
        variant = lab.Variant(f"{name}-fast{share:g}", of=name, fast_share=share)
        variants[variant] = replace(base.tiers, fast_share=share)
    return [
        Scenario(variant, base.splits, tiers, ["speedup_paid"])
        for variant, tiers in variants.items()
    ]


def paper_scenario(base: Scenario) -> Scenario:
    """Return a scenario's variant on the paper's kernel, which can move every kind of object."""
    return replace(base, name=f"{base.name}-paper", tiers=replace(base.tiers, all_objects=True))


class SimulatedBackend:
    """Replays recordings on two simulated tiers of memory."""

    source = lab.SIMULATED

    def run(self, scenario: Scenario, policy: Policy, seed: int) -> lab.Outcome:
        """Simulate a policy on the recording that this seed is scored on."""
        outcome, ratio = (
            scenario.splits[seed].test.simulate(policy, scenario.tiers),
            scenario.tiers.ratio,
        )
        values = [
            lab.Metric("speedup_paid", outcome.speedup(ratio, is_paid=True), "ratio"),
            lab.Metric("speedup", outcome.speedup(ratio), "ratio"),
            lab.Metric("fast_share", outcome.fast_share, "fraction"),
            lab.Metric("cache_fast_share", outcome.page_share, "fraction"),
            lab.Metric("migrations", (outcome.promoted + outcome.demoted) // PAGE_BYTES, "pages"),
            lab.Metric("born_slow", outcome.born_slow // PAGE_BYTES, "pages"),
            lab.Metric("inferences", outcome.inferences, "count"),
        ]
        return _Metrics([metric for metric in values if metric.name in scenario.reported])


@dataclass(frozen=True)
class LiveBackend:
    """Runs the real programs on a kernel, while lakeml_klocs.ko places their cached pages."""

    kernel: lab.Kernel
    options: KlocsConfig
    files: KobjectsConfig

    @property
    def source(self) -> str:
        """The `source` column of results from this kernel, such as "emulated"."""
        return lab.source_of(self.kernel)

    def reserve(self) -> None:
        """Reserve the slot for the run. Raise if it is in use, or if a NUMA node is missing."""
        check_nodes(self.kernel, self.options.fast_node, self.options.slow_node)
        self.kernel.modules.load(KlocsParameters.module)
        lab.reserve_slot(self.kernel, SLOT)
        with lab.hook_session(self.kernel, SLOT, require_empty=True):
            pass

    @contextmanager
    def enforcing(self, policy: Policy | str, fast_pages: int) -> Iterator[str]:
        """Enforce a policy in a `with` block, and yield a folder for the workload."""
        policy, options = Policy(policy) if isinstance(policy, str) else policy, self.options
        model = policy.model
        parameters = KlocsParameters(
            [workloads.PROCESS],
            "klocs" if model else policy.name,
            fast_node=options.fast_node,
            slow_node=options.slow_node,
            fast_pages=fast_pages,
            pages_per_second=options.pages_per_second,
            tick_ms=options.tick_ms,
            cold_ticks=policy.cold_ticks or options.cold_ticks,
            move_cost=move_cost(options.ratio),
            margin=policy.margin,
            average_ticks=policy.average_ticks,
        )
        # No guard: the hook moves only the experiment's pages, and poor policies count too.
        session = lab.hook_session(
            self.kernel, SLOT, model, guard=False, parameters=parameters, require_empty=not model
        )
        with workloads.new_folder(self.kernel, self.files) as (folder, _), session as hook:
            hook.set_mode("enforce")
            yield folder

    def run(self, scenario: Scenario, policy: Policy, seed: int) -> lab.Outcome:
        """Run a workload with the simulator's budget, and price the module's counts as it does."""
        recording = scenario.splits[seed].test
        with self.enforcing(policy, recording.fast_pages(scenario.tiers)) as folder:
            job = workloads.job(self.kernel, recording.name, self.files, folder, seed)
            self.kernel.programs.run_workload(job)
            stats = KlocsParameters.read(self.kernel)
        pages = (
            stats.accesses - stats.fast_accesses,
            stats.fast_accesses,
            stats.promoted,
            stats.demoted,
        )
        slow, fast, promoted, demoted = (count * PAGE_BYTES for count in pages)
        share = stats.fast_accesses / max(stats.accesses, 1)
        cost = stats.inferences * policy.inference_ns * self.options.slow_gb_per_s
        outcome = Outcome(slow, fast, share, promoted, demoted, inference_cost=cost)
        return _Metrics(
            [
                lab.Metric("speedup_paid", outcome.speedup(scenario.tiers.ratio, True), "ratio"),
                lab.Metric("migrations", stats.promoted + stats.demoted, "pages"),
                lab.Metric("inferences", stats.inferences, "count"),
                lab.Metric("accesses", stats.accesses, "pages"),
                *lab.metrics(
                    "fraction",
                    cache_fast_share=share,
                    attributed_share=stats.attributed_bytes / max(stats.tracked_bytes, 1),
                    metadata_share=stats.metadata_bytes / recording.all_objects.peak,
                ),
            ]
        )

    def measure_placement(self, settling_s: float = _SETTLING_S) -> dict[str, float]:
        """Return where the pages of a closed and an active file end up, according to numa_maps.

        The module has ``settling_s`` seconds, and five of its ticks, to move them.
        """
        kernel, budget = self.kernel, residence.BUDGET_MIB * PAGES_PER_MIB
        program = [kernel.python, "-IS", kernel.files.upload(Path(residence.__file__))]
        with lab.step("Placing two files"), self.enforcing("klocs", budget) as folder:
            job = workloads.tracked_job("files", folder, shlex.join(program))
            with kernel.programs.in_background(job) as has_ended:
                while not has_ended() and not kernel.files.exists(f"{folder}/ready"):
                    time.sleep(0.5)
                time.sleep(settling_s + 5 * self.options.tick_ms / 1000)
                # Inspecting the files counts as using them, which must not move their pages.
                kernel.slots.set_mode(SLOT, Mode.SHADOW)
                files = json.loads(kernel.programs.run(*program, folder))
        if not all(is_intact for _, is_intact in files.values()):
            raise LakemlError("a file's data was damaged: do not enforce on this kernel")
        closed, active = files["closed"][0], files["active"][0]
        fast, slow = str(self.options.fast_node), str(self.options.slow_node)
        return {
            "inactive_on_slow": closed.get(slow, 0) / sum(closed.values()),
            "active_on_fast": active.get(fast, 0) / sum(active.values()),
            "budget_used": (closed.get(fast, 0) + active.get(fast, 0)) / budget,
        }
