"""Runs a workload under a placement policy, in the simulator or on a live kernel."""

import json
import shlex
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from lakeml import lab
from lakeml.errors import LakemlError
from lakeml.kernel.abi import Mode
from lakeml.models.model import Model
from lakeml.subsystems.klocs import residence, workloads
from lakeml.subsystems.klocs.events import PAGE_BYTES
from lakeml.subsystems.klocs.params import SLOT, KlocsConfig, KlocsParameters, KobjectsConfig
from lakeml.subsystems.klocs.policies import Policy
from lakeml.subsystems.klocs.recordings import Recording
from lakeml.subsystems.klocs.simulator import Simulator
from lakeml.target.numa import PAGES_PER_MIB, check_nodes

__all__ = ["LiveBackend", "Scenario", "SimulatedBackend", "sweep_scenarios"]

_SETTLING_S = 3


@dataclass(frozen=True)
class Scenario:
    """A workload's held-out recording for each seed, its memory tiers, and what to report."""

    recordings: Mapping[int, Recording]
    fast_share: float
    ratio: float
    reported: Sequence[str] = ("speedup",)
    page_cache_only: bool = False


@dataclass(frozen=True)
class _Outcome:
    values: list[lab.Metric]

    def metrics(self) -> list[lab.Metric]:
        return self.values


def sweep_scenarios(name: str, base: Scenario, options: KlocsConfig) -> dict[str, Scenario]:
    """Return a workload's scenario, and its variants along the two sweeps, by name."""
    reported = ("speedup", "speedup_paid", "fast_share", "migrations", "born_slow")
    scenarios = {name: replace(base, reported=reported)}
    for ratio in (options.ratio, *options.ratio_sweep):
        variant = lab.Variant(f"{name}-ratio{ratio:g}", of=name, ratio=ratio)
        scenarios[variant] = replace(base, ratio=ratio)
    for share in (options.fast_share, *options.fast_sweep):
        variant = lab.Variant(f"{name}-fast{share:g}", of=name, fast_share=share)
        scenarios[variant] = replace(base, fast_share=share)
    return scenarios


class SimulatedBackend:
    """Replays recordings on two simulated tiers of memory."""

    source = lab.SIMULATED

    def __init__(self) -> None:
        # Scenarios that differ only in the bandwidth ratio share one simulation.
        self._simulate = cache(Simulator.run)

    def run(self, scenario: Scenario, policy: Policy, seed: int) -> lab.Outcome:
        """Simulate a policy on the recording that is held out for this seed."""
        recording = scenario.recordings[seed]
        simulator = recording.all_objects
        capacity = scenario.fast_share * simulator.peak
        if scenario.page_cache_only:
            simulator, capacity = recording.page_cache, recording.page_cache_budget * PAGE_BYTES
        outcome = self._simulate(simulator, policy.name, capacity, policy.model, policy.tiered)
        values = [
            lab.Metric("speedup", outcome.speedup(scenario.ratio), "ratio"),
            lab.Metric("speedup_paid", outcome.speedup(scenario.ratio, True), "ratio"),
            lab.Metric("fast_share", outcome.fast_share, "fraction"),
            lab.Metric("cache_fast_share", outcome.page_share, "fraction"),
            lab.Metric("migrations", (outcome.promoted + outcome.demoted) // PAGE_BYTES, "pages"),
            lab.Metric("born_slow", outcome.born_slow // PAGE_BYTES, "pages"),
        ]
        return _Outcome([metric for metric in values if metric.name in scenario.reported])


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
    def enforcing(self, rule: str, fast_pages: int, model: Model | None = None) -> Iterator[str]:
        """Enforce a placement rule or a model in a `with` block, and yield a workload folder."""
        keys = ("fast_node", "slow_node", "pages_per_second", "tick_ms", "cold_ticks")
        shared = {key: getattr(self.options, key) for key in keys}
        parameters = KlocsParameters([workloads.PROCESS], rule, fast_pages=fast_pages, **shared)
        # No guard: the hook moves only the experiment's pages, and poor policies count too.
        session = lab.hook_session(
            self.kernel, SLOT, model, guard=False, parameters=parameters, require_empty=not model
        )
        with workloads.new_folder(self.kernel, self.files) as (folder, _), session as hook:
            hook.set_mode("enforce")
            yield folder

    def run(self, scenario: Scenario, policy: Policy, seed: int) -> lab.Outcome:
        """Run a workload with the same budget of fast pages as its simulated page cache has."""
        recording, rule = scenario.recordings[seed], "klocs" if policy.model else policy.name
        with self.enforcing(rule, recording.page_cache_budget, policy.model) as folder:
            job = workloads.job(self.kernel, recording.name, self.files, folder, seed)
            self.kernel.programs.run_workload(job)
            stats = KlocsParameters.read(self.kernel)
        shares = lab.metrics(
            "fraction",
            cache_fast_share=stats.fast_accesses / max(stats.accesses, 1),
            attributed_share=stats.attributed_bytes / max(stats.tracked_bytes, 1),
            metadata_share=stats.metadata_bytes / recording.all_objects.peak,
        )
        return _Outcome([*shares, *lab.metrics("pages", migrations=stats.promoted + stats.demoted)])

    def measure_placement(self) -> dict[str, float]:
        """Return where the pages of a closed and an active file end up, according to numa_maps."""
        kernel, budget = self.kernel, residence.BUDGET_MIB * PAGES_PER_MIB
        program = [kernel.python, "-IS", kernel.files.upload(Path(residence.__file__))]
        with lab.step("Placing two files"), self.enforcing("klocs", budget) as folder:
            job = workloads.tracked_job("files", folder, shlex.join(program))
            with kernel.programs.in_background(job) as has_ended:
                while not has_ended() and not kernel.files.exists(f"{folder}/ready"):
                    time.sleep(0.5)
                time.sleep(_SETTLING_S + 5 * self.options.tick_ms / 1000)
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
