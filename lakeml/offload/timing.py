"""Jobs that the module's C code times: an application on the engine or the worker, or a ping."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from lakeml.errors import LakemlError
from lakeml.kernel.abi import SLOT_LEN, Ioctl, encode_name
from lakeml.models.model import Model
from lakeml.offload import abi
from lakeml.offload.caller import Caller
from lakeml.offload.options import POLICIES, ServiceSettings

_LAP_COLUMNS = [
    "start_ns",
    "ns",
    "sent_ns",
    "heard_ns",
    "on_worker",
    "fallbacks",
    "threshold",
    "usage",
]
LONG_DEADLINE = ServiceSettings(deadline_us=600 * 10**6)


class Round(NamedTuple):
    """Calls that are timed together. With ``staged``, their input is on the device beforehand."""

    policy: str
    batch: int
    calls: int = 1
    staged: bool = False
    pause_us: int = 0


@dataclass(frozen=True)
class TimingJob:
    """An application and its inputs, as in ``struct lakeml_contest``."""

    kind: abi.Job
    # One row for each item: a feature vector, a query or an AES-GCM record.
    items: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))
    data: bytes = b""
    model: str = "none"
    columns: str = ""
    k: int = 0

    @classmethod
    def for_model(cls, name: str, model: Model, rows: np.ndarray) -> "TimingJob":
        """Return a job that runs a model on rows. The worker must have the model under ``name``."""
        decimals = model.parts.integer.inputs.decimals
        columns = "".join(f"{d} {f}\n" for d, f in zip(decimals, model.features, strict=True))
        return cls(abi.Job.MODEL, model.fixed_point(rows), model.image, name, columns)

    @classmethod
    def for_search(cls, references: np.ndarray, queries: np.ndarray, k: int) -> "TimingJob":
        """Return a job that finds each query's ``k`` nearest references."""
        data = references.astype(np.int16).tobytes()
        return cls(abi.Job.KNN, queries.astype(np.int16), data, k=k)

    def run(
        self,
        caller: Caller,
        rounds: Sequence[Round],
        settings: ServiceSettings = LONG_DEADLINE,
        limit_s: float = 3600,
    ) -> tuple[pd.DataFrame, bytes]:
        """Run the rounds for up to ``limit_s``. Return their timings, and the last output."""
        size, columns = self.items[:1].nbytes, self.columns.encode() + b"\0"
        shape = (len(rounds), len(self.items), size, len(self.data), len(columns), self.k)
        names = (settings.pack(), encode_name(self.model, SLOT_LEN, "model"))
        parts = [abi.CONTEST.pack(self.kind, *shape, round(limit_s * 1000), *names)]
        parts += [
            abi.ROUND.pack(POLICIES.index(policy), staged, batch, calls, pause_us)
            for policy, batch, calls, staged, pause_us in rounds
        ]
        for part in (self.items.tobytes(), self.data, columns):
            parts += [part, bytes(-len(part) % 8)]
        item_bytes = {abi.Job.MODEL: 8, abi.Job.KNN: 4 * self.k}.get(self.kind, size)
        start = len(rounds) * abi.LAP.size
        out_size = start + item_bytes * max(planned.batch for planned in rounds)
        try:
            done, answer = caller.job(Ioctl.CONTEST, b"".join(parts), out_size)
        except LakemlError as error:
            if not error.errno:
                raise
            raise LakemlError(f"{error} ({os.strerror(error.errno)})", errno=error.errno) from error
        laps = pd.DataFrame(
            abi.LAP.iter_unpack(answer[: done * abi.LAP.size]), columns=_LAP_COLUMNS
        )
        output = answer[start : start + item_bytes * rounds[done - 1].batch]
        return pd.DataFrame(rounds[:done]).join(laps), output
