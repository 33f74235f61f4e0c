"""The closed loop's drives on a kernel: a mirror over three disks, fed by the replayer."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from lakeml import config
from lakeml.errors import LakemlError
from lakeml.kernel.abi import Mode
from lakeml.registry import drain_from
from lakeml.schema import Config
from lakeml.subsystems.blockio import replayer
from lakeml.subsystems.blockio.disks import DiskConfig, open_disks
from lakeml.subsystems.blockio.mirror import Mirror
from lakeml.subsystems.blockio.rig import CLASSIFIER, MODELS, REPLICAS, Policy, Replay
from lakeml.subsystems.blockio.schema import SCHEMA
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

    @classmethod
    def on(cls, kernel: Kernel, settings: Config) -> "LiveRig":
        options = config.section(settings, "disk", DiskConfig)
        if options.paths and not options.write:
            raise LakemlError(
                f"the experiment writes, which destroys the data on {', '.join(options.paths)}: "
                "allow that with disk.write=true"
            )
        kernel.load_modules()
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
            with (
                mirror.created(self.kernel),
                replayer.prepared(self.kernel, _NAME, plan, mirror.path, write=True) as replay,
            ):
                self._install(mirror, policy)
                self.kernel.run_workload(replay.workload)
                results, moved = replay.results() // disks.slowdown, mirror.moved(self.kernel)
                trace = self._trace(mirror)
        # A write that was left out has no latency.
        latency = np.full(len(requests), -1)
        latency[kept] = results.latency_ns
        return Replay(latency, trace, moved, lateness_us=replayer.lateness(results))

    def _install(self, mirror: Mirror, policy: Policy) -> None:
        if policy.name in _HEURISTICS:
            mirror.set_heuristic(self.kernel, policy.name)
        for slot, model in zip(mirror.slots, policy.models, strict=False):
            if model:
                self.kernel.push(slot, model._image)
                # The slot goes with the mirror, so there is nothing to undo.
                self.kernel.set_mode(slot, Mode.ENFORCE, keep=True)

    def _trace(self, mirror: Mirror) -> pd.DataFrame:
        parts = [drain_from(self.kernel, slot, "blockio")[SCHEMA.names] for slot in mirror.slots]
        trace: pd.DataFrame = pd.concat(parts).sort_values("submit_ns", ignore_index=True)
        return trace.astype({"is_read": bool, "device": str})
