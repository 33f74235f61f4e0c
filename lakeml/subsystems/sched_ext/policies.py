"""The schedulers to compare, and how to put each in charge of a kernel."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from lakeml import Dataset, LakemlError, Model, lab

__all__ = ["SLOT", "SOURCE", "MovingAverage", "Scheduler", "schedulers"]

SOURCE = Path(__file__).with_name("scheduler.bpf.c")
SLOT = "next_run"
# The scheduler keeps a moving average with the weight 1 / 2**shift for each of these.
_SHIFTS = range(5)


@dataclass(frozen=True)
class MovingAverage:
    """The rule: a task's next run is the average of its past ones, the last weighing 1/2**shift."""

    shift: int

    @classmethod
    def tuned(cls, data: Dataset) -> "MovingAverage":
        """Return the rule with the least squared error on the validation rows."""
        rules = [cls(shift) for shift in _SHIFTS]
        if missing := [rule.feature for rule in rules if rule.feature not in data.features]:
            raise LakemlError(
                f"the trace has no feature {missing[0]}: "
                "use the trace.parquet of a run of experiment=sched_ext"
            )
        x, y = data.validation.x, data.validation.y
        return min(rules, key=lambda rule: float(np.mean((rule.predict(x) - y) ** 2)))

    @property
    def feature(self) -> str:
        """The feature that holds this average."""
        return f"average_{2**self.shift}_ns"

    def predict(self, rows: pd.DataFrame) -> np.ndarray:
        """Return the predicted run of each row, in ns."""
        return rows[self.feature].to_numpy(float)


@dataclass(frozen=True)
class Scheduler:
    """The BPF scheduler with these macros and this model. Without macros, the kernel's own."""

    defines: dict[str, int] | None = None
    model: Model | None = None

    @contextmanager
    def in_charge(self, kernel: lab.Kernel) -> Iterator[None]:
        """Let this scheduler run every ordinary task during a `with` block."""
        if self.defines is None:
            yield
            return
        mode = "enforce" if self.model else "off"
        with (
            lab.bpf_policy(kernel, SOURCE, self.defines),
            # A guard would let the rule make some of the decisions that count as the model's.
            lab.hook_session(kernel, SLOT, self.model, mode=mode, guard=False),
        ):
            yield


def schedulers(rule: MovingAverage, model: Model) -> dict[str, Scheduler]:
    """Return every policy by name."""
    return {
        "default": Scheduler(),
        "fifo": Scheduler({"FIFO": 1}),
        "moving-average": Scheduler({"RULE_SHIFT": rule.shift}),
        "lakeml": Scheduler({"RULE_SHIFT": rule.shift}, model),
    }
