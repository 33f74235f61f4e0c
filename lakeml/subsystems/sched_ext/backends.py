"""Runs the workload in a kernel: to record the scheduler's decisions, or to measure a policy."""

from dataclasses import dataclass

import pandas as pd

from lakeml import LakemlError, lab
from lakeml.subsystems.sched_ext.params import SchedExtConfig
from lakeml.subsystems.sched_ext.policies import SLOT, SOURCE, Scheduler
from lakeml.subsystems.sched_ext.workloads import Measurement, measure, redis_and_batch

__all__ = ["Live", "record_runs"]

# No measurement has this seed, so none repeats the requests that the model has learned from.
_RECORDING_SEED = -1
_STATE = "/sys/kernel/sched_ext/state"


def record_runs(kernel: lab.Kernel, params: SchedExtConfig) -> pd.DataFrame:
    """Schedule the workload by the rule, and return a trace of each run's features and length."""
    workload = redis_and_batch(kernel, params, params.record_seconds, _RECORDING_SEED)
    with lab.bpf_policy(kernel, SOURCE), lab.hook_session(kernel, SLOT, mode="shadow") as session:
        return session.record(workload)


@dataclass(frozen=True)
class Live:
    """The backend that measures schedulers in a kernel."""

    kernel: lab.Kernel

    @property
    def source(self) -> str:
        return lab.source_of(self.kernel)

    def run(self, params: SchedExtConfig, scheduler: Scheduler, seed: int) -> Measurement:
        """Start the workload afresh under a scheduler, and measure it."""
        if self.kernel.settings.read([_STATE]).get(_STATE) == "enabled":
            raise LakemlError("another sched_ext scheduler is running: stop it first")
        workload = redis_and_batch(self.kernel, params, params.seconds, seed)
        with scheduler.in_charge(self.kernel):
            return measure(self.kernel, workload)
