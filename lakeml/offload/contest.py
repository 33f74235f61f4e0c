"""Has the caller's C time an application on each side, or the channel alone."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from lakeml.errors import LakemlError
from lakeml.kernel.abi import SLOT_LEN, Ioctl, encode_name
from lakeml.models.model import Model
from lakeml.offload import abi
from lakeml.offload.caller import Caller
from lakeml.offload.options import POLICIES, Settings

_LAP = ["start_ns", "ns", "sent_ns", "heard_ns", "on_worker", "fallbacks", "threshold", "usage"]


@dataclass(frozen=True)
class Round:
    policy: str
    batch: int
    calls: int = 1
    staged: bool = False
    pause_us: int = 0


@dataclass(frozen=True)
class Contest:
    job: abi.Job
    # A row for each.
    items: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))
    data: bytes = b""
    model: str = "none"
    columns: str = ""
    k: int = 0

    @classmethod
    def of_model(cls, name: str, model: Model, rows: np.ndarray) -> "Contest":
        """The worker must have it under that name."""
        decimals = model.parts.integer.inputs.decimals
        columns = "".join(f"{d} {f}\n" for d, f in zip(decimals, model.features, strict=True))
        return cls(abi.Job.MODEL, model.fixed_point(rows), model.image, name, columns)

    @classmethod
    def of_search(cls, references: np.ndarray, queries: np.ndarray, k: int) -> "Contest":
        return cls(
            abi.Job.KNN, queries.astype(np.int16), references.astype(np.int16).tobytes(), k=k
        )

    def run(
        self, caller: Caller, rounds: Sequence[Round], settings: Settings, limit_s: float = 3600
    ) -> tuple[pd.DataFrame, bytes]:
        """A row for each round that began in time, and the output of the last call."""
        size, columns = self.items[:1].nbytes, self.columns.encode() + b"\0"
        shape = (len(rounds), len(self.items), size, len(self.data), len(columns), self.k)
        names = (settings.pack(), encode_name(self.model, SLOT_LEN, "model"))
        parts = [abi.CONTEST.pack(self.job, *shape, round(limit_s * 1000), *names)]
        parts += [
            abi.ROUND.pack(POLICIES.index(it.policy), it.staged, it.batch, it.calls, it.pause_us)
            for it in rounds
        ]
        for part in (self.items.tobytes(), self.data, columns):
            parts += [part, bytes(-len(part) % 8)]
        each = {abi.Job.MODEL: 8, abi.Job.KNN: 4 * self.k}.get(self.job, size)
        start = len(rounds) * abi.LAP.size
        try:
            done, answer = caller.job(
                Ioctl.CONTEST, b"".join(parts), start + each * max(it.batch for it in rounds)
            )
        except LakemlError as error:
            if not error.errno:
                raise
            raise LakemlError(f"{error} ({os.strerror(error.errno)})", errno=error.errno) from error
        laps = pd.DataFrame(abi.LAP.iter_unpack(answer[: done * abi.LAP.size]), columns=_LAP)
        asked = pd.DataFrame([vars(it) for it in rounds[:done]])
        return asked.join(laps), answer[start : start + each * rounds[done - 1].batch]
