"""Times code with the portable C stopwatch, in this process or inside the module."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from lakeml.kernel import abi
from lakeml.kernel.abi import Path, Subject
from lakeml.models.arrays import Floats, Ints
from lakeml.target.slots import Slots


@dataclass(frozen=True)
class TimingPlan:
    """What to time: for each sample, touch ``evict_kib`` of memory, then make ``calls`` calls."""

    rows: Ints  # Indices into the inputs, of which each call takes `batch`.
    batch: int = 1
    calls: int = 1
    samples: int = 1
    evict_kib: int = 0


class Runtime(Protocol):
    """An implementation of inference that can be timed."""

    def time(self, plan: TimingPlan) -> Floats:
        """Return the nanoseconds of each sample."""

    def decide(self, rows: Ints) -> np.ndarray:
        """Return the decisions of the timed code, for the rows with these indices."""


@dataclass
class PortableRuntime:
    """A runtime in portable C: the engine, the int64 baseline, or a calibration loop."""

    slots: Slots
    subject: Subject
    inputs: Ints
    model: bytes = b""
    path: Path = Path.BEST
    # The value of one integer step in a regression's output.
    unit: float = 1
    ran_on: Path = Path.SCALAR

    def _run(self, plan: TimingPlan) -> tuple[Ints, Ints]:
        rows = self.inputs[plan.rows]
        shape = (*rows.shape, plan.batch, plan.calls, plan.samples, plan.evict_kib)
        job = abi.TIMING.pack(self.subject, self.path, *shape) + rows.tobytes() + self.model
        path, answer = self.slots.time(job, 8 * (plan.samples + len(rows)))
        self.ran_on = Path(path)
        values = np.frombuffer(answer, np.int64)
        return values[: plan.samples], values[plan.samples :]

    def time(self, plan: TimingPlan) -> Floats:
        return self._run(plan)[0].astype(np.float64)

    def decide(self, rows: Ints) -> np.ndarray:
        parts = np.array_split(rows, rows.size * self.inputs[0].nbytes // (8 << 20) + 1)
        return (
            np.concatenate([self._run(TimingPlan(part, samples=0))[1] for part in parts])
            * self.unit
        )


def without_model(slots: Slots, subject: Subject, path: Path = Path.BEST) -> PortableRuntime:
    """Return a calibration loop: the clock's own overhead, or the CPU's peak multiply-add rate."""
    return PortableRuntime(slots, subject, np.zeros((1, 1), np.int64), path=path)
