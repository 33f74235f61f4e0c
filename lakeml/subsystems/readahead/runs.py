"""The policy that one run of a workload is given, and the outcome of that run."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lakeml.models.model import Model
from lakeml.report.results import Metric
from lakeml.subsystems.readahead.params import CLASSES, SCANS
from lakeml.subsystems.readahead.programs import Phase

__all__ = ["Policy"]


@dataclass(frozen=True)
class Policy:
    """A fixed readahead size, or a model that picks one of ``class_kib`` for a device or file."""

    # The size to use, or to start from with a model. None stands for the device's default.
    fixed_kib: int | None = None
    model: Model | None = None
    scope: str = "device"
    class_kib: Sequence[int] = ()
    # Whether the program advises the kernel of random access: RocksDB for all its files, as it does
    # by default, or fio for the file of the workload `mix` that it reads at random.
    advise_random: bool = False


@dataclass(frozen=True)
class Outcome:
    """What the device read during one run, and the feature windows of that run."""

    policy: Policy
    requests: int
    size_bytes: int
    cost_seconds: float
    phases: Sequence[Phase]
    # By scope, a row for each window: ts_begin, ts_end, the features, inode, decision, chosen_kib.
    windows: Mapping[str, pd.DataFrame]

    @property
    def seconds(self) -> float:
        return (self.phases[-1].end_ns - self.phases[0].begin_ns) / 1e9

    def busiest_windows(self) -> pd.DataFrame:
        """Return, for each window, the row of the file or device with the most reads and faults."""
        ordered = self.windows[self.policy.scope].sort_values(["ts_end", "asks"])
        return ordered.drop_duplicates("ts_end", keep="last")

    def _lag(self, phase: Phase) -> int:
        """Count a phase's windows until the model picks a size in the right half of its range."""
        windows = self.busiest_windows()
        chosen = windows.chosen_kib[windows.ts_end.between(phase.begin_ns, phase.end_ns)]
        middle = np.sqrt(min(self.policy.class_kib) * max(self.policy.class_kib))
        is_right = chosen >= middle if phase.name in SCANS else chosen.between(1, middle)
        return int(np.append(is_right, True).argmax()) + 1

    def metrics(self) -> Iterator[Metric]:
        operations = sum(phase.operations for phase in self.phases)
        yield Metric("throughput", operations / max(self.seconds, 1e-3), "ops/s")
        yield Metric("device_requests", self.requests, "requests")
        yield Metric("device_bytes", self.size_bytes, "bytes")
        yield Metric("device_cost", 1000 * self.cost_seconds, "ms")
        changes = [phase for phase in self.phases[1:] if phase.name in CLASSES]
        if changes and self.policy.model:
            yield Metric("lag", max(map(self._lag, changes)), "windows")
