"""The hotset workload, and the backends that run a workload under the tiering module."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np

from lakeml import lab
from lakeml.collect.recorder import tuning_of
from lakeml.config import loading
from lakeml.config.schema import Config, WorkloadConfig
from lakeml.data.trace import TraceInfo
from lakeml.errors import LakemlError
from lakeml.models.model import Model
from lakeml.subsystems.tiering.params import SLOT, HotsetConfig, TieringParameters, TiersConfig
from lakeml.target import numa

__all__ = ["LiveProgram", "LiveTiers", "Outcome", "Placement", "Traffic", "check_nodes"]

NAME = "hotset"


def job(
    kernel: lab.Kernel, hotset: HotsetConfig, out: str, seconds: float, seed: int
) -> WorkloadConfig:
    """Compile hotset.c, and return a workload that runs it and writes its outcome to ``out``."""
    program = kernel.files.compile(Path(__file__).with_name("hotset.c"))
    numbers = [hotset.pages, hotset.fast_pages, hotset.fast_node, hotset.slow_node, seconds, seed]
    return WorkloadConfig.running(NAME, [*map(str, (program, out, *numbers, int(hotset.unruly)))])


@contextmanager
def collected(kernel: lab.Kernel, config: Config, info: TraceInfo) -> Iterator[WorkloadConfig]:
    """Yield the hotset workload for a recording, which needs only one NUMA node."""
    hotset = loading.section(config, NAME, HotsetConfig)
    seconds = loading.need(loading.need(config.workload, "workload").seconds, "workload.seconds")
    info.config[NAME] = asdict(hotset)
    on_one_node = replace(hotset, slow_node=hotset.fast_node)
    yield job(kernel, on_one_node, "/dev/null", seconds, config.seed)


def check_nodes(kernel: lab.Kernel, hotset: HotsetConfig) -> None:
    """Raise unless the kernel has the fast and the slow NUMA node."""
    numa.check_nodes(kernel, hotset.fast_node, hotset.slow_node)


@dataclass(frozen=True)
class Placement:
    """What places the pages in a live run: a model in the hook, an agent, or neither (first-touch).

    ``agent`` returns a context that runs the agent. ``sampling`` replaces the backend's time
    between scans in ms, and its scans per epoch.
    """

    model: Model | None = None
    agent: Callable[[], AbstractContextManager[object]] | None = None
    sampling: tuple[int, int] | None = None


@dataclass(frozen=True)
class Traffic:
    """What the module has counted in a live run, in the same way under every policy.

    An access is an accessed bit that a scan finds set. Scans can be late on a busy machine, so the
    accesses are scaled to the number of scans that were due.
    """

    accesses: float
    slow_accesses: float
    migrations: int
    scans: int
    costs: TiersConfig

    @classmethod
    def between(
        cls, start: TieringParameters, end: TieringParameters, scans_due: float, costs: TiersConfig
    ) -> "Traffic":
        """Return the difference between two readings of the module's statistics."""
        if (seen := end.seen - start.seen) <= 0:
            raise LakemlError("the scans found no access by the process: check pages.process")
        scans = max(end.scans_done - start.scans_done, 1)
        scale = scans_due / scans
        slow = seen - (end.seen_fast - start.seen_fast)
        migrations = end.promoted + end.demoted - start.promoted - start.demoted
        return cls(seen * scale, slow * scale, migrations, scans, costs)

    def metrics(self) -> list[lab.Metric]:
        ns = self.slow_accesses * (self.costs.slow_ns - self.costs.fast_ns)
        ns += self.migrations * self.costs.migration_ns
        return [
            lab.Metric("placement_cost", ns / 1e6, "ms"),
            *lab.metrics("count", accesses=self.accesses, slow_accesses=self.slow_accesses),
            lab.Metric("migrations", self.migrations, "pages"),
            lab.Metric("scans_done", self.scans, "count"),
        ]


@dataclass(frozen=True)
class Outcome:
    """What a live run of hotset has measured."""

    # For each tick, the share of its writes that went to the fast node.
    fast_shares: list[float]
    ticks_a_second: int
    # The workload's pages on the fast node when it ended.
    fast_pages: int
    traffic: Traffic

    @property
    def migrations(self) -> int:
        return self.traffic.migrations

    @property
    def hit_rate(self) -> float:
        return float(np.mean(self.fast_shares))

    def metrics(self) -> list[lab.Metric]:
        return [
            *self.traffic.metrics(),
            lab.Metric("hit_rate", self.hit_rate, "fraction"),
            lab.Metric("fast_pages", self.fast_pages, "pages"),
        ]


@dataclass(frozen=True)
class LiveTiers:
    """Runs hotset on a kernel with two NUMA nodes. Each run starts from first-touch placement."""

    kernel: lab.Kernel
    scan_ms: int
    scans: int
    seconds: float
    pages_per_second: int = TiersConfig.pages_per_second
    costs: TiersConfig = field(default_factory=TiersConfig)

    @property
    def source(self) -> str:
        """The `source` column of results from this kernel, such as "emulated"."""
        return lab.source_of(self.kernel)

    def run(self, hotset: HotsetConfig, placement: Placement, seed: int) -> Outcome:
        """Run the workload once. Raise if it finds any of its data damaged."""
        kernel, model = self.kernel, placement.model
        scan_ms, scans = placement.sampling or (self.scan_ms, self.scans)
        nodes = hotset.fast_node, hotset.slow_node, hotset.fast_pages
        parameters = TieringParameters(NAME, *nodes, self.pages_per_second, scan_ms, scans)
        mode = "enforce" if model or placement.agent else "shadow"
        with (
            (placement.agent or nullcontext)(),
            kernel.files.scratch() as out,
            # No guard: only the workload's own pages move, and a poor policy is a result too.
            lab.hook_session(
                kernel, SLOT, model, mode=mode, guard=False, parameters=parameters
            ) as session,
        ):
            # The recording that a model has learned from was made with the first seed itself.
            session.run_workload(job(kernel, hotset, out, self.seconds, seed + 1))
            session.turn_off()
            measured = json.loads(kernel.programs.run("cat", out))
            statistics = TieringParameters.read(kernel)
        if not measured.pop("intact"):
            raise LakemlError("the workload's data was damaged: do not enforce on this kernel")
        scans_due = 1000 * self.seconds / scan_ms
        traffic = Traffic.between(TieringParameters(), statistics, scans_due, self.costs)
        return Outcome(**measured, traffic=traffic)


@dataclass(frozen=True)
class LiveProgram:
    """Runs any workload under the module, which places one process's pages within a budget.

    The kernel allocates the pages, and the model's sampling applies. Nothing is counted in the
    first ``warm_up_seconds``, in which the module enforces the budget and the pages get a history.
    The kernel is tuned as ``config`` has tuned it for the recording. ``nodes`` are the fast and
    the slow NUMA node.
    """

    kernel: lab.Kernel
    process: str
    nodes: tuple[int, int]
    fast_pages: int
    options: TiersConfig
    config: Config

    @property
    def source(self) -> str:
        """The `source` column of results from this kernel, such as "emulated"."""
        return lab.source_of(self.kernel)

    def _read_after(
        self, seconds: float, has_ended: Callable[[], bool]
    ) -> tuple[TieringParameters, float]:
        time.sleep(seconds)
        reading = TieringParameters.read(self.kernel), time.monotonic()
        if has_ended():
            raise LakemlError(
                "the workload has ended during a live run: "
                "lower tiers.warm_up_seconds and tiers.live_seconds"
            )
        return reading

    def run(self, workload: WorkloadConfig, model: Model, seed: int) -> Traffic:
        """Run the workload once, and return what happened in ``live_seconds`` of it."""
        kernel, options = self.kernel, self.options
        parameters = TieringParameters(
            self.process, *self.nodes, self.fast_pages, options.pages_per_second
        )
        # No guard: a poor policy is a result too.
        session = lab.hook_session(
            *(kernel, SLOT, model),
            mode="enforce",
            guard=False,
            parameters=parameters,
            tuning=tuning_of(self.config, loading.need(self.config.probe, "probe")),
        )
        long_enough = replace(workload, seconds=options.warm_up_seconds + options.live_seconds + 60)
        with session, kernel.programs.in_background(long_enough) as has_ended:
            start, began = self._read_after(options.warm_up_seconds, has_ended)
            end, ended = self._read_after(options.live_seconds, has_ended)
        return Traffic.between(start, end, 1000 * (ended - began) / (end.scan_ms or 1), options)
