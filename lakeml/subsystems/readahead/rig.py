"""What the experiment needs of a page cache and its device, simulated or real."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import pandas as pd

from lakeml.models.model import Model

# The slot of each scope, which is also the name of its registry.
SLOTS = {"device": "readahead", "file": "readahead.file"}


@dataclass(frozen=True)
class Policy:
    """A fixed readahead, or a model that starts from the device's own."""

    fixed_kib: int | None = None
    model: Model | None = None
    scope: str = "device"
    class_kib: Sequence[int] = ()
    # In the mix, the file that is read at random gets no readahead at all.
    hinted: bool = False


@dataclass(frozen=True)
class Phase:
    name: str
    begin_ns: int
    end_ns: int
    operations: int


@dataclass(frozen=True)
class Outcome:
    requests: int
    size_bytes: int
    phases: Sequence[Phase]
    # By scope: ts_begin, ts_end, the features, inode, decision and chosen_kib.
    windows: Mapping[str, pd.DataFrame]

    @property
    def seconds(self) -> float:
        return (self.phases[-1].end_ns - self.phases[0].begin_ns) / 1e9

    @property
    def throughput(self) -> float:
        return sum(phase.operations for phase in self.phases) / max(self.seconds, 1e-3)


class Rig(Protocol):
    source: str
    window_ms: int
    default_kib: int

    def run(self, workload: str, policy: Policy, seed: int, training: bool = False) -> Outcome:
        """From a cold cache. No training run has the keys of a run that is scored."""
