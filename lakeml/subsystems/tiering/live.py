"""The hotset workload, and its runs under the module."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from lakeml.config import loading
from lakeml.config.schema import Config, WorkloadConfig
from lakeml.data.trace import TraceInfo
from lakeml.errors import LakemlError
from lakeml.kernel.abi import Mode
from lakeml.models.model import Model
from lakeml.subsystems.tiering.params import SLOT, HotsetConfig, TieringParameters
from lakeml.target.kernel import Kernel
from lakeml.target.numa import NO_BALANCING

NAME = "hotset"


def job(
    kernel: Kernel, hotset: HotsetConfig, out: str, seconds: float, seed: int
) -> WorkloadConfig:
    program = kernel.files.compile(Path(__file__).with_name("hotset.c"))
    numbers = [hotset.pages, hotset.fast_pages, hotset.fast_node, hotset.slow_node, seconds, seed]
    return WorkloadConfig.running(NAME, [*map(str, (program, out, *numbers, int(hotset.unruly)))])


@contextmanager
def collected(kernel: Kernel, settings: Config, info: TraceInfo) -> Iterator[WorkloadConfig]:
    """Where its pages lie makes no difference to a recording, so one node will do."""
    hotset = loading.section(settings, NAME, HotsetConfig)
    seconds = loading.need(loading.need(settings.workload, "workload").seconds, "workload.seconds")
    info.config[NAME] = asdict(hotset)
    yield job(
        kernel, replace(hotset, slow_node=hotset.fast_node), "/dev/null", seconds, settings.seed
    )


@dataclass(frozen=True)
class Outcome:
    # The share of each tick's writes that the kernel said were on the fast node.
    fast_shares: list[float]
    ticks_a_second: int
    # Of the workload's own, at its end.
    fast_pages: int
    migrations: int

    @property
    def hit_rate(self) -> float:
        return float(np.mean(self.fast_shares))


@dataclass(frozen=True)
class LiveRig:
    kernel: Kernel
    hotset: HotsetConfig
    scan_ms: int
    scans: int
    pages_per_second: int
    # The hook moves only the experiment's own pages, and a poor policy is to be measured too.
    guard: bool = False

    def run(self, model: Model | None, seconds: float, seed: int, enforce: bool = False) -> Outcome:
        """Every run starts as first-touch does. It stays so, without a model or an agent."""
        kernel, hotset = self.kernel, self.hotset
        if model:
            kernel.slots.borrow(SLOT, model.image)
        settings = TieringParameters(
            **{key: getattr(hotset, key) for key in ("fast_node", "slow_node", "fast_pages")},
            **{key: getattr(self, key) for key in ("scan_ms", "scans", "pages_per_second")},
            process=NAME,
        ).sysfs()
        with kernel.settings.applied(NO_BALANCING | settings), kernel.files.scratch() as out:
            mode = Mode.ENFORCE if model or enforce else Mode.SHADOW
            kernel.slots.set_mode(SLOT, mode, guard=self.guard)
            kernel.programs.run_workload(job(kernel, hotset, out, seconds, seed))
            kernel.slots.set_mode(SLOT, Mode.OFF)
            told, facts = (
                json.loads(kernel.programs.run("cat", out)),
                TieringParameters.read(kernel),
            )
        if not told.pop("intact"):
            raise LakemlError("the workload's data was damaged: do not enforce on this kernel")
        return Outcome(**told, migrations=facts.promoted + facts.demoted)
