"""Chooses the closed loop's drives, and runs the live ones: a mirror over three disks."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import numpy as np
import pandas as pd

from lakeml import lab
from lakeml.deploy.registries import drain_from
from lakeml.errors import LakemlError
from lakeml.models.model import Model
from lakeml.offload import services
from lakeml.offload.caller import Caller, run_worker
from lakeml.offload.options import MAX_DEADLINE_US, MAX_WAIT_US, ServiceSettings, WorkerConfig
from lakeml.subsystems.blockio import replayer
from lakeml.subsystems.blockio.disks import open_disks
from lakeml.subsystems.blockio.drives import Drives, Policy, Replay
from lakeml.subsystems.blockio.mirror import Mirror
from lakeml.subsystems.blockio.params import MODELS, REPLICAS, RULES, DiskConfig, LoopConfig
from lakeml.subsystems.blockio.scenarios import check_workload
from lakeml.subsystems.blockio.schema import SCHEMA
from lakeml.subsystems.blockio.simulator import Simulator
from lakeml.system.files import cache_dir, temporary_folder

__all__ = ["open_drives"]

_NAME = "lakeml-linnos"
_WALL_CLOCK_SECONDS = 10
# A replica's registry then takes about 100 MiB. Of a longer replay, the trace holds the end.
_MAX_REGISTRY_ROWS = 1 << 17


@contextmanager
def open_drives(run: lab.Run, params: LoopConfig) -> Iterator[Drives]:
    """Yield three simulated drives with ``target=none``, and otherwise a mirror on the kernel.

    Keys that those drives would ignore, and a workload that they cannot run, are refused first.
    """
    disk, offload = run.params("disk", DiskConfig), run.params("offload", ServiceSettings)
    worker_config = run.params("worker", WorkerConfig)
    check_workload(run)
    if not run.has_kernel:
        run.refuse("offload", because="it is for a kernel's mirror (add target=guest for one)")
        yield Simulator(params)
        return
    run.refuse("loop.inference_ns", because="inference in a kernel takes its real time")
    run.refuse("loop.writes", because="a mirror sends every write to all of its replicas")
    if not (has_worker := offload.policy in ("worker", "auto")):
        run.refuse("worker", because=f"offload.policy={offload.policy} starts no worker")
    if disk.paths and not disk.write:
        raise LakemlError(
            f"the experiment writes, which destroys the data on {', '.join(disk.paths)}: "
            "allow that with disk.write=true"
        )
    with run.required_kernel() as kernel, ExitStack() as stack:
        drives = MirroredDrives(kernel, disk, offload, run.config.seed)
        if has_worker:
            drives.worker = stack.enter_context(run_worker(kernel, worker_config))
            run.versions["worker"] = drives.worker.device
        yield drives


class MirroredDrives(Drives):
    """A live mirror over three disks. Each is the home replica for a third of its address range.

    All times are wall-clock times divided by the disks' slowdown.
    """

    policies = (*RULES, *MODELS)
    worker: Caller | None = None

    def __init__(
        self, kernel: lab.Kernel, disk: DiskConfig, offload: ServiceSettings, seed: int
    ) -> None:
        self._kernel, self._disk, self._offload = kernel, disk, offload
        kernel.modules.load("lakeml_mirror")
        with open_disks(kernel, disk, REPLICAS, seed) as disks:
            self.capacity_bytes = disks.capacity // REPLICAS // replayer.BLOCK * replayer.BLOCK
            self.source, self.max_seconds = disks.source, _WALL_CLOCK_SECONDS / disks.slowdown

    def replay(self, requests: pd.DataFrame, policy: Policy, seed: int) -> Replay:
        kernel = self._kernel
        with open_disks(kernel, self._disk, REPLICAS, seed) as disks, ExitStack() as stack:
            plan = requests.assign(
                submit_ns=lambda rows: rows.submit_ns * disks.slowdown,
                offset_bytes=lambda rows: rows.home * self.capacity_bytes + rows.offset_bytes,
            )
            mirror = Mirror(_NAME, disks.paths, disks.capacity, chunk=self.capacity_bytes)
            window = min(_MAX_REGISTRY_ROWS, 4 * len(plan))
            # The replicas need not be equal, because the replay discards what it reads.
            mirror = replace(mirror, window=window, slowdown=disks.slowdown, assume_clean=True)
            stack.enter_context(mirror.created(kernel))
            job = stack.enter_context(replayer.prepared(kernel, _NAME, plan, mirror.path, True))
            mirror.set_heuristic(kernel, policy.routing)
            mirror.set_hedge_rule(kernel, policy.hedge)
            mirror.set_hedge_percent(kernel, policy.hedge_percent)
            for slot, model in zip(mirror.slots, policy.models, strict=False):
                if model:
                    # No guard: the mirror is this run's own, and a poor model must be measured too.
                    hook = stack.enter_context(lab.hook_session(kernel, slot, model, guard=False))
                    self._configure_service(slot, model, disks.slowdown)
                    hook.set_mode("enforce")
            if model := policy.hedge_model:
                session = lab.hook_session(kernel, mirror.hedge_slot, model, guard=False)
                stack.enter_context(session).set_mode("enforce")
            kernel.programs.run_workload(job.workload)
            results, rerouted = job.results() // disks.slowdown, mirror.rerouted_reads(kernel)
            counts = mirror.hedge_counts(kernel)
            parts = [drain_from(kernel, slot, "blockio")[SCHEMA.names] for slot in mirror.slots]
            status = services.status(kernel)[1]
            answered = sum((Counter(status[slot].rows) for slot in mirror.slots), Counter[str]())
        trace = pd.concat(parts).sort_values("submit_ns", ignore_index=True)
        extra = lab.metrics("us", **replayer.lateness_us(results))
        if answered:
            extra += lab.metrics("fraction", worker_share=answered["worker"] / answered.total())
        reads = max(counts["reads"], 1)
        return Replay(
            results.latency_ns.to_numpy(np.int64),
            trace.astype({"is_read": bool, "device": str}),
            rerouted=rerouted / reads,
            extra_reads=counts["extra_reads"] / reads,
            extra_metrics=extra,
        )

    def _configure_service(self, slot: str, model: Model, slowdown: int) -> None:
        if self.worker:
            # The path is new each time, because a guest may have cached an older file's content.
            with temporary_folder(cache_dir()) as folder:
                model.save(path := f"{folder}/model.safetensors")
                self.worker.register(slot, path)
        wait_us = min(self._offload.wait_us * slowdown, MAX_WAIT_US)
        deadline_us = min(self._offload.deadline_us * slowdown, MAX_DEADLINE_US)
        settings = replace(self._offload, wait_us=wait_us, deadline_us=deadline_us)
        services.configure(self._kernel, slot, settings)
