"""The config keys of the forced-migration experiment."""

from dataclasses import dataclass, field, replace

from lakeml.config import loading
from lakeml.config.schema import WorkloadConfig
from lakeml.errors import LakemlError

__all__ = ["ForcedConfig"]


@dataclass
class ForcedConfig:
    """The config keys ``forced.*``, which docs/reference/keys.md describes."""

    workloads: list[str] = field(default_factory=list)
    seconds: float | None = None
    ab: bool = True
    shuffled_batch_size: int = 32
    history: dict[str, str] | None = None
    stock_workload: str | None = None

    def load_workloads(self, single: WorkloadConfig | None) -> list[WorkloadConfig]:
        """Return the workloads to run: the one of ``workload=``, or else ``forced.workloads``."""
        named = (loading.load("workload", name, WorkloadConfig) for name in self.workloads)
        if not (chosen := [single] if single else list(named)):
            raise LakemlError("forced.workloads is empty: name some, or add workload=NAME")
        return [*map(self._timed, chosen)]

    def load_stock_workloads(self) -> list[WorkloadConfig]:
        """Return the workload of ``forced.stock_workload`` in a list, which is empty for null."""
        names = filter(None, [self.stock_workload])
        return [self._timed(loading.load("workload", name, WorkloadConfig)) for name in names]

    def _timed(self, workload: WorkloadConfig) -> WorkloadConfig:
        return replace(workload, seconds=self.seconds or workload.seconds)
