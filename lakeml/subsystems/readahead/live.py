"""The experiment's page cache on a kernel: real programs, steered by lakeml_readahead.ko."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from lakeml.deploy.registries import drain_from
from lakeml.kernel.abi import Mode
from lakeml.live.session import reserve_slot
from lakeml.subsystems.readahead.params import KmlConfig, PagecacheConfig, ReadaheadParameters
from lakeml.subsystems.readahead.rig import SLOTS, Outcome, Policy
from lakeml.subsystems.readahead.workloads import Files, open_files
from lakeml.target.kernel import Kernel


@dataclass
class LiveRig:
    files: Files
    source: str
    window_ms: int
    default_kib: int
    # The hooks steer only the experiment's own disk, and a poor policy is to be measured too.
    guard: bool = False

    def run(self, workload: str, policy: Policy, seed: int, training: bool = False) -> Outcome:
        """Both hooks watch every run, so that each policy pays for the probes."""
        kernel = self.files.kernel
        job = self.files.job(workload, 2 * seed + (not training), policy.hinted)
        if policy.model:
            kernel.slots.borrow(SLOTS[policy.scope], policy.model.image)
        settings = ReadaheadParameters(
            self.window_ms, [*policy.class_kib] or None, self.files.device
        ).sysfs()
        fixed = self.default_kib if policy.fixed_kib is None else policy.fixed_kib
        with kernel.settings.applied(settings | self.files.readahead(fixed)):
            for scope, slot in SLOTS.items():
                enforces = policy.model and scope == policy.scope
                kernel.slots.set_mode(
                    slot, Mode.ENFORCE if enforces else Mode.SHADOW, guard=self.guard
                )
                drain_from(kernel, slot, "readahead")
            kernel.programs.run_workload(job)
            for slot in SLOTS.values():
                kernel.slots.set_mode(slot, Mode.OFF)
        windows = {scope: drain_from(kernel, slot, "readahead") for scope, slot in SLOTS.items()}
        return replace(self.files.outcome(workload), windows=windows)


@contextmanager
def open_rig(
    kernel: Kernel, options: PagecacheConfig, kml: KmlConfig, seed: int
) -> Iterator[LiveRig]:
    kernel.modules.load("lakeml_readahead")
    for slot in SLOTS.values():
        reserve_slot(kernel, slot)
    with open_files(kernel, options, seed) as files:
        own = int(kernel.programs.run("cat", files.setting))
        default = own if options.readahead_kib is None else options.readahead_kib
        yield LiveRig(files, files.source, kml.window_on(files.source), default)
