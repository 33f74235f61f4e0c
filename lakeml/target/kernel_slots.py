"""The slots of lakeml.ko: their models, modes, guards and counters."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, Literal

from lakeml.config.schema import ProbeConfig, check_range
from lakeml.errors import LakemlError, suggest
from lakeml.kernel.abi import HOOK_OF_BPF, NO_DEFAULT_GUARD, RATIO_ONE, Ioctl, Mode
from lakeml.kernel.bpf_slot import Declaration
from lakeml.kernel.build import CORE, module_of_slot
from lakeml.kernel.guards import Guard
from lakeml.kernel.status import SlotStatus
from lakeml.runner import claims, machine, policy, saved
from lakeml.runner.requests import request
from lakeml.runner.wire import Frame
from lakeml.target.slots import Slots
from lakeml.ui.progress import note

if TYPE_CHECKING:
    from lakeml.models.model import Model
    from lakeml.target.kernel import Kernel

_INFER_BYTES = 8 << 20


class KernelSlots(Slots):
    """A kernel's slots. Nothing here checks a model's conditions: lakeml.deploy does that."""

    kernel: "Kernel"

    def __init__(self, kernel: "Kernel") -> None:
        self.kernel, self._session = kernel, kernel.session

    def ioctl(
        self,
        command: Ioctl,
        slot: str,
        data: bytes = b"",
        arg: int = 0,
        out_size: int = 0,
        table: bytes = b"",
        undo: int | None = None,
        cpu: int | None = None,
    ) -> tuple[int, bytes]:
        """Make an ioctl on /dev/lakeml, and return its result and its output.

        With ``undo``, the ioctl is repeated with that ``arg`` when this client disconnects.
        """
        call = request(machine.ioctl, command, slot, arg, out_size, table.hex(), undo, cpu)
        return self._session.send(call, data)

    def statuses(self) -> list[SlotStatus]:
        return [SlotStatus.from_json(slot) for slot in self._session.call(machine.status)]

    def find(self, slot: str) -> SlotStatus | None:
        """Return a slot's status, or None if there is no such slot."""
        return next((status for status in self.statuses() if status.slot == slot), None)

    def status(self, slot: str) -> SlotStatus:
        by_name = {status.slot: status for status in self.statuses()}
        if slot in by_name:
            return by_name[slot]
        self.kernel.modules.check_not_missing(CORE, module_of_slot(slot))
        if not by_name:
            raise LakemlError("lakeml.ko is not loaded on this target: `lakeml push` loads it")
        raise LakemlError(f"there is no slot {slot!r}: {suggest(slot, by_name)}")

    def push(self, slot: str, image: bytes, table: bytes = b"") -> int:
        """Swap a model in. Without a field table, it gets that of the model that it replaces."""
        return self.ioctl(Ioctl.PUSH, slot, image, table=table)[0]

    def borrow(self, slot: str, image: bytes, table: bytes = b"") -> int:
        """Push a model until ``give_back``, or until this client disconnects."""
        return self.ioctl(Ioctl.BORROW, slot, image, table=table, undo=0)[0]

    def give_back(self, slot: str) -> None:
        """Turn a borrowed slot's hook off, and leave its models as they were before."""
        self.ioctl(Ioctl.GIVE_BACK, slot)

    def claim(self, slot: str) -> bool:
        """Keep other clients from changing a slot. Return whether the claim is a new one."""
        return self._session.call(claims.claim, slot)

    @contextmanager
    def claimed(self, slot: str) -> Iterator[None]:
        """Claim a slot for a `with` block. An earlier claim by this client stays in place."""
        is_new = self.claim(slot)
        with self.kernel.finally_calling(
            lambda: self._session.call(claims.release, slot) if is_new else None
        ):
            yield

    def rollback(self, slot: str) -> int:
        return self.ioctl(Ioctl.ROLLBACK, slot)[0]

    def infer(self, slot: str, rows: bytes) -> bytes:
        status = self.status(slot)
        if not status.inputs or not status.outputs:
            raise LakemlError(f"slot '{slot}' holds no model")
        row, answer = 8 * status.inputs, 8 * (1 + status.outputs)
        chunk = _INFER_BYTES // max(row, answer) * row
        answers = []
        for start in range(0, len(rows), chunk):
            part = rows[start : start + chunk]
            count = len(part) // row
            answers.append(self.ioctl(Ioctl.INFER, slot, part, count, count * answer)[1])
        return b"".join(answers)

    def time(self, job: bytes, out_size: int) -> tuple[int, bytes]:
        return self.ioctl(Ioctl.TIME, "scratch", job, out_size=out_size)

    def set_mode(self, slot: str, mode: Mode, keep: bool = False, guard: bool = True) -> None:
        """Set a hook's mode. Without ``keep``, the hook turns off when this client disconnects."""
        arg = mode | (0 if guard else NO_DEFAULT_GUARD)
        self.ioctl(Ioctl.MODE, slot, arg=arg, undo=None if keep else Mode.OFF)

    def set_guard(self, slot: str, guard: Guard | None, keep: bool = True) -> None:
        """Set or remove a hook's limits. Without ``keep``, they go when this client disconnects."""
        self.ioctl(Ioctl.GUARD, slot, guard.pack() if guard else b"", undo=None if keep else 0)

    def explore(self, slot: str, probability: float, keep: bool = False) -> None:
        """Make an enforcing slot take a random action with this probability, or with 0 stop that.

        Without ``keep``, it stops when this client disconnects.
        """
        check_range("the probability of exploring", probability, 0, 1)
        arg = math.ceil(probability * RATIO_ONE - 1e-6)
        self.ioctl(Ioctl.EXPLORE, slot, arg=arg, undo=None if keep else 0)

    def declare(self, declaration: Declaration, keep: bool = False) -> None:
        """Make a BPF program's slot. Without ``keep``, it goes when this client disconnects."""
        data, undo = declaration.pack(), None if keep else 0
        self.ioctl(Ioctl.HOOK, declaration.name, data, HOOK_OF_BPF, undo=undo)

    def follow_trips(self, on_event: Callable[[SlotStatus | None], None]) -> None:
        """Call ``on_event`` with None, then with each slot whose guard trips, until Ctrl-C."""

        def forward(event: Frame) -> None:
            on_event(event.values["slot"] and SlotStatus.from_json(event.values["slot"]))

        self._session.send(request(machine.events), on_event=forward)

    def install_policy(self, service: str, bpf_object: bytes) -> None:
        """Load an eBPF program through the kernel's verifier, as a service's offload policy."""
        self._session.send(request(policy.install, service), bpf_object)

    def save(
        self,
        slot: str,
        pushed: "Model | None" = None,
        probe: ProbeConfig | None = None,
        conditions: dict[str, Any] | None = None,
        change: Literal["mode", "guard", "rollback"] | None = None,
    ) -> None:
        """Record a slot after a lasting change, so that an installation restores it at boot."""
        model_id, image = (pushed.id, pushed.image) if pushed else (None, b"")
        fields = asdict(probe) if probe else None
        call = request(saved.slot, slot, model_id, fields, change, conditions)
        if self._session.send(call, image)[0]:
            note(f"The model in slot {slot} will not outlast a boot: push it to keep it")

    def saved_probe(self, slot: str, model_id: str | None) -> ProbeConfig | None:
        """Return the probe that was saved when this model was pushed, if any."""
        stored = self._session.call(saved.probe, slot, model_id)
        return ProbeConfig(**stored) if stored else None

    def saved_conditions(self, slot: str, model_id: str | None) -> dict[str, Any]:
        """Return the ``conditions`` that were saved when this model was pushed, if any."""
        return self._session.call(saved.conditions, slot, model_id)
