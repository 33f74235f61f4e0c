"""The hotset workload, and the backend that runs it under the tiering module."""

import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from lakeml import lab
from lakeml.config import loading
from lakeml.config.schema import Config, WorkloadConfig
from lakeml.data.trace import TraceInfo
from lakeml.errors import LakemlError
from lakeml.models.model import Model
from lakeml.subsystems.tiering.params import SLOT, HotsetConfig, TieringParameters, TiersConfig
from lakeml.target import numa

__all__ = ["LiveTiers", "Placement", "check_nodes"]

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
class Outcome:
    """What a live run of hotset has measured."""

    # For each tick, the share of its writes that went to the fast node.
    fast_shares: list[float]
    ticks_a_second: int
    # The workload's pages on the fast node when it ended.
    fast_pages: int
    migrations: int

    @property
    def hit_rate(self) -> float:
        return float(np.mean(self.fast_shares))

    def metrics(self) -> list[lab.Metric]:
        counts = lab.metrics("pages", migrations=self.migrations, fast_pages=self.fast_pages)
        return [lab.Metric("hit_rate", self.hit_rate, "fraction"), *counts]


@dataclass(frozen=True)
class LiveTiers:
    """Runs hotset on a kernel with two NUMA nodes. Each run starts from first-touch placement."""

    kernel: lab.Kernel
    scan_ms: int
    scans: int
    seconds: float
    pages_per_second: int = TiersConfig.pages_per_second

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
        return Outcome(**measured, migrations=statistics.promoted + statistics.demoted)
