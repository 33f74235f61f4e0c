"""Runs under the module."""

import json
import shlex
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from lakeml.errors import LakemlError
from lakeml.kernel.abi import Mode
from lakeml.models.model import Model
from lakeml.subsystems.klocs import residence, workloads
from lakeml.subsystems.klocs.params import (
    SLOT,
    KlocsConfig,
    KlocsParameters,
    KobjectsConfig,
)
from lakeml.target.kernel import Kernel
from lakeml.target.numa import NO_BALANCING

_SETTLING_S = 3


@dataclass(frozen=True)
class LiveRig:
    kernel: Kernel
    options: KlocsConfig
    files: KobjectsConfig
    # The hook moves only the experiment's own pages, and a poor policy is to be measured too.
    guard: bool = False

    @contextmanager
    def enforcing(self, policy: str, fast_pages: int) -> Iterator[str]:
        """Yields a new folder."""
        kernel = self.kernel
        keys = ("fast_node", "slow_node", "pages_per_second", "tick_ms", "cold_ticks")
        settings = KlocsParameters(
            **{key: getattr(self.options, key) for key in keys},
            enabled=[workloads.PROCESS],
            fast_pages=fast_pages,
            policy=policy,
        ).sysfs()
        kernel.modules.load("lakeml_klocs")
        with (
            workloads.new_folder(kernel, self.files) as (folder, _),
            kernel.settings.applied(NO_BALANCING | settings),
        ):
            kernel.slots.set_mode(SLOT, Mode.ENFORCE, guard=self.guard)
            yield folder
            kernel.slots.set_mode(SLOT, Mode.OFF)

    def run(
        self, workload: str, policy: str, fast_pages: int, seed: int, model: Model | None = None
    ) -> KlocsParameters:
        """The module's counts. A model stays in the slot, so run the rules first."""
        if model:
            self.kernel.slots.borrow(SLOT, model.image)
        with self.enforcing(policy, fast_pages) as folder:
            self.kernel.programs.run_workload(
                workloads.job(self.kernel, workload, self.files, folder, seed)
            )
            return KlocsParameters.read(self.kernel)

    def placement(self) -> dict[str, float]:
        """Where a closed file and an active one lie, by the kernel's own account."""
        kernel, budget = self.kernel, residence.BUDGET_MIB * 256
        program = [kernel.python, "-IS", kernel.files.upload(Path(residence.__file__))]
        with (
            self.enforcing("klocs", budget) as folder,
            kernel.programs.in_background(
                workloads.enabled("files", folder, shlex.join(program))
            ) as ended,
        ):
            while not ended() and not kernel.files.exists(f"{folder}/ready"):
                time.sleep(0.5)
            time.sleep(_SETTLING_S + 5 * self.options.tick_ms / 1000)
            # Looking is a use, which must move nothing.
            kernel.slots.set_mode(SLOT, Mode.SHADOW)
            seen = json.loads(kernel.programs.run(*program, folder))
        if not all(is_intact for _, is_intact in seen.values()):
            raise LakemlError("a file's data was damaged: do not enforce on this kernel")
        closed, active = seen["closed"][0], seen["active"][0]
        fast, slow = str(self.options.fast_node), str(self.options.slow_node)
        return {
            "inactive_on_slow": closed.get(slow, 0) / sum(closed.values()),
            "active_on_fast": active.get(fast, 0) / sum(active.values()),
            "budget_used": (closed.get(fast, 0) + active.get(fast, 0)) / budget,
        }
