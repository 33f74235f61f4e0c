"""The keys `sched_ext.*`."""

from dataclasses import dataclass

from lakeml.config.schema import check_names, check_range
from lakeml.errors import LakemlError

__all__ = ["POLICIES", "SchedExtConfig"]

POLICIES = ("default", "fifo", "moving-average", "lakeml")
# Their latencies must fit into the 16 MiB that a workload may print.
_MAX_REQUESTS = 1_000_000


@dataclass
class SchedExtConfig:
    """The keys ``sched_ext.*``, which conf/experiment/sched_ext.yaml describes."""

    policies: list[str]
    seconds: float
    record_seconds: float
    requests_per_second: float
    jobs: list[str]
    jobs_per_cpu: int

    def __post_init__(self) -> None:
        check_names("sched_ext.policies", self.policies, POLICIES)
        if len(set(self.policies)) < len(self.policies):
            raise LakemlError("sched_ext.policies names a policy twice: list each once")
        for key in ("policies", "jobs"):
            if not getattr(self, key):
                raise LakemlError(f"sched_ext.{key} is empty: list at least one")
        check_range("sched_ext.jobs_per_cpu", self.jobs_per_cpu, 1, 32)
        for key in ("seconds", "record_seconds"):
            seconds = getattr(self, key)
            check_range(f"sched_ext.{key}", seconds, 1, 3600)
            if not 100 <= seconds * self.requests_per_second <= _MAX_REQUESTS:
                raise LakemlError(
                    f"a run needs 100 to {_MAX_REQUESTS:,} requests: "
                    f"change sched_ext.{key} or sched_ext.requests_per_second"
                )
