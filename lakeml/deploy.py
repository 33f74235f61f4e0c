"""Puts a model into a slot, and sets what the slot's hook does with it."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from lakeml.collect.resolve import resolve_on
from lakeml.errors import LakemlError, suggest
from lakeml.files import PathLike
from lakeml.kernel.abi import Mode
from lakeml.kernel.status import Counters, SlotStatus
from lakeml.progress import note, step
from lakeml.schema import ProbeConfig, TuningConfig, WorkloadConfig
from lakeml.target.connect import connect, is_throwaway
from lakeml.target.kernel import Kernel
from lakeml.target.slots import Slots

if TYPE_CHECKING:
    from lakeml.models.model import Model


@contextmanager
def open_slots(target: str, load: bool = False) -> Iterator[Slots]:
    """For commands whose work should outlast them. A real kernel gets modules only on ``load``."""
    throwaway = is_throwaway(target)
    if throwaway and target == "guest":
        note("No guest is up, so this one ends with the command: `lakeml guest up` keeps one")
    with connect(target) as slots:
        if isinstance(slots, Kernel) and (load or throwaway):
            slots.load_modules(keep=True)
        yield slots


@contextmanager
def open_kernel(target: str, subject: str) -> Iterator[Kernel]:
    with open_slots(target) as slots:
        if not isinstance(slots, Kernel):
            raise LakemlError(
                f"{subject} need a kernel, and the target is none: use guest or local"
            )
        yield slots


def _probe(name: PathLike) -> ProbeConfig:
    from lakeml import config

    return config.load("probe", name, ProbeConfig)


def _hook(slot: str) -> str:
    """The owner of the kernel settings that a slot's hook needs while it is on."""
    return f"hook {slot}"


def _push_with_probe(kernel: Kernel, slot: SlotStatus, image: bytes, probe: ProbeConfig) -> int:
    generation = kernel.push(slot.slot, image, resolve_on(kernel, probe).pack())
    kernel.declare(_hook(slot.slot), probe.settings)
    if slot.mode != "off":
        kernel.apply(_hook(slot.slot), keep=True)
    return generation


def push(
    model: "Model | PathLike", slot: str, target: str = "guest", *, probe: PathLike | None = None
) -> int:
    """Swap ``model`` into ``slot``, or raise and change nothing. Returns its generation.

    ``probe`` is the name or YAML file that defines the features of the slot's hook. By default
    they stay as they are; a first model gets the probe that is named like the slot.
    """
    from lakeml.models.model import Model, load_model

    name = "the model" if isinstance(model, Model) else str(model)
    image = (model if isinstance(model, Model) else load_model(model))._image
    with open_slots(target, load=True) as slots:
        status = slots.slot(slot)
        try:
            if isinstance(slots, Kernel) and (probe or status.fields == 0):
                return _push_with_probe(slots, status, image, _probe(probe or slot))
            return slots.push(slot, image)
        except LakemlError as error:
            remedy = {
                errno.ENODATA: "train on the hook's features, or pass the probe that defines it",
                errno.E2BIG: "make it smaller",
            }.get(error.errno)
            if not remedy:
                raise
            raise LakemlError(
                f"{name} was refused: {error}: {remedy}", errno=error.errno
            ) from error


def set_mode(name: str, slot: str, target: str) -> None:
    """The settings that the hook's probe needs hold for as long as the hook is on."""
    modes = {mode.name.lower(): mode for mode in Mode}
    if name not in modes:
        raise LakemlError(f"there is no mode {name!r}: {suggest(name, modes)}")
    with open_kernel(target, "hooks") as slots:
        slots.slot(slot)
        slots.set_mode(slot, modes[name], keep=True)
        if modes[name] == Mode.OFF:
            slots.restore(_hook(slot))
        else:
            slots.apply(_hook(slot), keep=True)


def check_free(kernel: Kernel, slot: str) -> None:
    """An experiment must not take over a hook that someone has turned on."""
    if any(each.slot == slot and each.mode != "off" for each in kernel.status()):
        raise LakemlError(f"slot {slot} is in use: free it with `lakeml mode off --slot {slot}`")


def run_in_shadow(
    kernel: Kernel,
    model: "Model",
    probe: ProbeConfig,
    workload: WorkloadConfig,
    tuning: TuningConfig | None,
) -> Counters:
    """Run the workload afresh while the model watches, in the slot that is named like the probe."""
    slot = probe.name
    kernel.load_modules()
    check_free(kernel, slot)
    serving = kernel.slot(slot).model
    kernel.push(slot, model._image, resolve_on(kernel, probe).pack())
    if not serving:
        kernel.declare(_hook(slot), probe.settings)
    try:
        with (
            kernel.settings(probe.settings | kernel.allowed_tuning(tuning)),
            step(f"Running {workload.name} again, with the model in shadow") as show,
        ):
            kernel.set_mode(slot, Mode.SHADOW)
            kernel.run_workload(workload, lambda event: show(f"{event.values['seconds']:.0f} s"))
            kernel.set_mode(slot, Mode.OFF)
        counters = kernel.slot(slot).counters
    finally:
        if serving and kernel.session.is_usable:
            kernel.rollback(slot)
    if not counters or not counters.scored:
        raise LakemlError(f"no call of {probe.function} could be scored: use a busier workload")
    return counters
