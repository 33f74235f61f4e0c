"""The closed loop's drives on a kernel: a mirror over three disks, fed by the replayer."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from lakeml.config import loading
from lakeml.config.schema import Config
from lakeml.deploy.registries import drain_from
from lakeml.errors import LakemlError
from lakeml.kernel.abi import Mode
from lakeml.models.model import Model
from lakeml.offload import services
from lakeml.offload.caller import Caller
from lakeml.offload.options import MAX_DEADLINE_US, MAX_WAIT_US, Settings
from lakeml.subsystems.blockio import replayer
from lakeml.subsystems.blockio.disks import open_disks
from lakeml.subsystems.blockio.mirror import Mirror
from lakeml.subsystems.blockio.params import DiskConfig
from lakeml.subsystems.blockio.rig import CLASSIFIER, MODELS, REPLICAS, Policy, Replay
from lakeml.subsystems.blockio.schema import SCHEMA
from lakeml.system.files import cache_dir, temporary_folder
from lakeml.target.kernel import Kernel

_NAME = "lakeml-linnos"
_SECONDS = 10
# About 100 MiB for each replica. Of a longer replay, the trace holds the end.
_WINDOW = 1 << 17
_HEURISTICS = ("random", "least-pending")


@dataclass
class LiveRig:
    """Each home has a third of the mirror. Times are the drives': the clock's over the slowdown."""

    kernel: Kernel
    options: DiskConfig
    source: str
    capacity_bytes: int
    longest_seconds: float
    policies: Collection[str] = ("baseline", *_HEURISTICS, *MODELS, CLASSIFIER)
    # What the replicas' services are set to, and the worker if they may use one.
    offload: Settings | None = None
    worker: Caller | None = None

    @classmethod
    def on(cls, kernel: Kernel, settings: Config) -> "LiveRig":
        options = loading.section(settings, "disk", DiskConfig)
        if options.paths and not options.write:
            raise LakemlError(
                f"the experiment writes, which destroys the data on {', '.join(options.paths)}: "
                "allow that with disk.write=true"
            )
        kernel.modules.load("lakeml_mirror")
        with open_disks(kernel, options, REPLICAS, settings.seed) as disks:
            third = disks.capacity // REPLICAS // replayer.BLOCK * replayer.BLOCK
            return cls(kernel, options, disks.source, third, _SECONDS / disks.slowdown)

    def replay(self, requests: pd.DataFrame, policy: Policy, seed: int) -> Replay:
        """Every write goes to all three drives, so a third of them gives each its usual load."""
        is_read = requests.is_read.to_numpy(bool)
        kept = is_read | (np.cumsum(~is_read) % REPLICAS == 0)
        with open_disks(self.kernel, self.options, REPLICAS, seed) as disks:
            plan = requests[kept].assign(
                submit_ns=lambda rows: rows.submit_ns * disks.slowdown,
                offset_bytes=lambda rows: rows.home * self.capacity_bytes + rows.offset_bytes,
            )
            mirror = Mirror(_NAME, disks.paths, disks.capacity, chunk=self.capacity_bytes)
            mirror = replace(mirror, window=min(_WINDOW, 4 * len(plan)), slowdown=disks.slowdown)
            # The replay discards what it reads, and the disks' data has been given up.
            mirror = replace(mirror, assume_clean=True)
            with (
                mirror.created(self.kernel),
                replayer.prepared(self.kernel, _NAME, plan, mirror.path, write=True) as replay,
            ):
                self._install(mirror, policy)
                self.kernel.programs.run_workload(replay.workload)
                results, moved = replay.results() // disks.slowdown, mirror.moved(self.kernel)
                trace, there = self._trace(mirror), self._worker_share(mirror)
        # A write that was left out has no latency.
        latency = np.full(len(requests), -1)
        latency[kept] = results.latency_ns
        return Replay(latency, trace, moved, None, replayer.lateness(results), there)

    def _install(self, mirror: Mirror, policy: Policy) -> None:
        if policy.name in _HEURISTICS:
            mirror.set_heuristic(self.kernel, policy.name)
        for slot, model in zip(mirror.slots, policy.models, strict=False):
            if model:
                self.kernel.slots.push(slot, model.image)
                self._offload(slot, model, mirror.slowdown)
                # The mirror is the experiment's own, and a poor model is to be measured too.
                self.kernel.slots.set_mode(slot, Mode.ENFORCE, guard=False)

    def _offload(self, slot: str, model: Model, slowdown: int) -> None:
        if self.worker:
            # A new name each time: a guest may keep what it has read of a file.
            with temporary_folder(cache_dir()) as folder:
                model.save(path := f"{folder}/model.safetensors")
                self.worker.register(slot, path)
        if settings := self.offload:
            wait_us = min(settings.wait_us * slowdown, MAX_WAIT_US)
            deadline_us = min(settings.deadline_us * slowdown, MAX_DEADLINE_US)
            services.configure(
                self.kernel, slot, replace(settings, wait_us=wait_us, deadline_us=deadline_us)
            )

    def _worker_share(self, mirror: Mirror) -> float | None:
        found = services.status(self.kernel)[1]
        rows = sum((Counter(found[slot].rows) for slot in mirror.slots), Counter[str]())
        return rows["worker"] / rows.total() if rows else None

    def _trace(self, mirror: Mirror) -> pd.DataFrame:
        parts = [drain_from(self.kernel, slot, "blockio")[SCHEMA.names] for slot in mirror.slots]
        trace: pd.DataFrame = pd.concat(parts).sort_values("submit_ns", ignore_index=True)
        return trace.astype({"is_read": bool, "device": str})
