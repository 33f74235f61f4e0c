"""The `none` target: the portable core in this process. Any slot exists, and has no hook."""

import itertools
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from lakeml.engine.net import Net, time_job
from lakeml.errors import LakemlError
from lakeml.kernel import abi
from lakeml.kernel.status import SlotStatus
from lakeml.target.slots import Slots


@dataclass
class _Pushed:
    net: Net
    generation: int


class NoKernel(Slots):
    """Slots that run their models in this process."""

    def __init__(self) -> None:
        # Each slot's previous model, if any, then its current one.
        self._models: defaultdict[str, list[_Pushed]] = defaultdict(list)
        self._generations = itertools.count(1)

    def status(self, slot: str) -> SlotStatus:
        abi.encode_name(slot, abi.SLOT_LEN, "slot")
        status = SlotStatus(slot, abi.MAX_COST)
        if models := self._models[slot]:
            net = models[-1].net
            status.model, status.generation = net.id, models[-1].generation
            status.cost, status.inputs, status.outputs = net.cost, net.inputs, net.outputs
            status.path = net.path.name.lower()
            status.previous = models[0].net.id if len(models) > 1 else None
        return status

    def statuses(self) -> list[SlotStatus]:
        return [self.status(slot) for slot in self._models]

    def push(self, slot: str, image: bytes) -> int:
        pushed = _Pushed(Net(image), next(self._generations))
        self._models[slot] = [*self._models[slot][-1:], pushed]
        return pushed.generation

    def rollback(self, slot: str) -> int:
        if len(self._models[slot]) < 2:
            raise LakemlError(f"slot '{slot}' has no earlier model to roll back to")
        self._models[slot].reverse()
        return self._models[slot][-1].generation

    def infer(self, slot: str, rows: bytes) -> bytes:
        if not self._models[slot]:
            raise LakemlError(f"slot '{slot}' holds no model")
        net = self._models[slot][-1].net
        return net.infer(np.frombuffer(rows, np.int64).reshape(-1, net.inputs)).tobytes()

    def time(self, job: bytes, out_size: int) -> tuple[int, bytes]:
        return time_job(job, out_size)
