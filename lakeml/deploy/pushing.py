"""Pushes a model into a slot, and rolls a push back."""

import errno
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

from lakeml.collect.resolve import Table, resolve_on
from lakeml.config.schema import ProbeConfig
from lakeml.deploy.bpf_slots import declaration_of, declare_for
from lakeml.deploy.conditions import Conditions
from lakeml.deploy.probes import (
    choose_probe,
    for_model,
    for_slot,
    is_bundled,
    learned_column,
    redefined_fields,
)
from lakeml.deploy.targets import open_slots
from lakeml.errors import LakemlError
from lakeml.kernel.abi import Ioctl
from lakeml.kernel.build import CORE, module_of_slot
from lakeml.runner.settings import hook_owner
from lakeml.system.files import PathLike
from lakeml.target.kernel import Kernel
from lakeml.ui.progress import note

if TYPE_CHECKING:
    from lakeml.models.model import Model


@dataclass(frozen=True)
class Installed:
    """A pushed model's fields and generation, and whether its hook was made for it."""

    table: Table
    generation: int
    is_new_hook: bool = False


def _make_hook(kernel: Kernel, slot: str, function: str, keep: bool) -> bool:
    """Hook a function. Return False if another command has just made the same slot."""
    try:
        kernel.slots.ioctl(Ioctl.HOOK, slot, function.encode(), undo=None if keep else 0)
    except LakemlError as error:
        if error.errno != errno.EEXIST:
            raise
        return False
    return True


def _checked_conditions(kernel: Kernel, slot: str, model: "Model") -> Conditions:
    """Return a model's training conditions. Raise if they rule out the slot in its current mode."""
    conditions, status = Conditions.of(model.provenance, slot), kernel.slots.find(slot)
    conditions.check(kernel, slot, enforcing=bool(status and status.mode == "enforce"))
    return conditions


def install(
    kernel: Kernel,
    slot: str,
    model: "Model",
    probe: ProbeConfig,
    keep: bool = True,
    again: bool = True,
) -> Installed:
    """Push a model with its fields. If there is no such slot, the probe's function gets a hook.

    Without ``again``, a model that serves already stays, and so does the one to roll back to.
    """
    probe = for_slot(probe, slot)
    table = resolve_on(kernel, probe)
    if not (status := kernel.slots.find(slot)):
        # A generic hook must not take the slot of a module that has failed to load.
        kernel.modules.check_not_missing(CORE, module_of_slot(slot))
    if status and status.function and status.function != table.function:
        remove = "" if is_bundled(slot) else f", or run `lakeml unhook --slot {slot}` first"
        raise LakemlError(
            f"the fields are for {table.function}, and slot '{slot}' hooks {status.function}: "
            f"push into another slot, with --probe{remove}"
        )
    if redefined := redefined_fields(probe, model):
        note(f"Probe {probe.name} defines {', '.join(redefined)} unlike the model's training trace")
    if status and not again and (status.model, status.fields) == (model.id, len(table.fields)):
        return Installed(table, status.generation or 0)
    conditions = _checked_conditions(kernel, slot, model)
    is_new = not status and _make_hook(kernel, slot, table.function, keep)
    try:
        swap_in = kernel.slots.push if keep else kernel.slots.borrow
        generation = swap_in(slot, model.image, table.pack())
    except LakemlError:
        if is_new and kernel.is_connected:
            kernel.slots.ioctl(Ioctl.HOOK, slot)
        raise
    if keep:
        kernel.settings.declare(hook_owner(slot), probe.settings)
        if status and status.mode != "off":
            kernel.settings.apply(hook_owner(slot), keep=True)
        kernel.slots.save(slot, model, probe, asdict(conditions))
    return Installed(table, generation, is_new)


def replace_model(kernel: Kernel, slot: str, model: "Model") -> int:
    """Push a model without changing the slot's fields, and return its generation number."""
    conditions = _checked_conditions(kernel, slot, model)
    before = kernel.settings.read(conditions.parameters)
    # The parameters of a run that owns the slot must not change, not even for a moment.
    with kernel.slots.claimed(slot) if before else nullcontext():
        try:
            conditions.apply(kernel)
            generation = kernel.slots.push(slot, model.image)
        except LakemlError:
            if kernel.is_connected:
                kernel.settings.write(before)
            raise
    kernel.slots.save(slot, model, conditions=asdict(conditions))
    return generation


def push_declared(kernel: Kernel, slot: str, model: "Model") -> int:
    """Push the model of a BPF program's slot, which is made first if the program has not run."""
    is_new = declare_for(kernel, slot, model, keep=True)
    try:
        return replace_model(kernel, slot, model)
    except LakemlError:
        if is_new and kernel.is_connected:
            kernel.slots.ioctl(Ioctl.HOOK, slot)
        raise


def push(
    model: "Model | PathLike", slot: str, target: str = "guest", *, probe: PathLike | None = None
) -> int:
    """Swap ``model`` into ``slot``, and return its generation, or raise and change nothing.

    ``probe`` is the name or YAML file that defines the features of the slot's hook. By default it
    is the one that recorded the model's trace. Failing that they stay as they are, and a first
    model gets the probe that is named like the slot. A slot that does not exist is made, with a
    hook on the probe's function, or as the BPF program declared it whose log trained the model.
    A bandit's off-policy estimates are printed first.
    """
    from lakeml.collect.precheck import check_probe
    from lakeml.config import loading
    from lakeml.models.estimate_table import format_estimates
    from lakeml.models.model import Model, load_model

    name = "the model" if isinstance(model, Model) else str(model)
    model = model if isinstance(model, Model) else load_model(model)
    if estimates := model.provenance.get("off_policy"):
        for line in format_estimates(estimates).splitlines():
            note(line)
    chosen = loading.load("probe", probe, ProbeConfig) if probe else None
    with loading.located(probe):
        check_probe(chosen and for_model(chosen, model), target)
    with loading.located(probe), open_slots(target, load=True) as slots:
        try:
            kernel = slots.kernel
            if kernel and not chosen and declaration_of(model):
                return push_declared(kernel, slot, model)
            if kernel and (chosen := chosen or choose_probe(kernel, slot, model)):
                chosen = for_model(chosen, model)
                if not chosen.label:
                    note(f"Probe {chosen.name} has no label, so the slot will score nothing")
                elif learned := learned_column(chosen, model):
                    note(
                        f"The model predicts {learned!r}. The slot's score compares it with "
                        f"`{chosen.label}`, and so is not its accuracy"
                    )
                elif for_slot(chosen, slot) != chosen:
                    note(
                        f"`{chosen.label}` is not the decision of slot {slot}, so the model runs "
                        "only in shadow. To let it decide, give its probe `label_decides: true`"
                    )
                return install(kernel, slot, model, chosen).generation
            slots.status(slot)
            return replace_model(kernel, slot, model) if kernel else slots.push(slot, model.image)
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


def rollback(slot: str, target: str) -> int:
    """Bring back a slot's previous model with its module parameters, and return its generation."""
    with open_slots(target) as slots:
        status = slots.status(slot)
        if not (kernel := slots.kernel):
            return slots.rollback(slot)
        conditions = Conditions.saved(kernel, slot, status.previous)
        conditions.check(kernel, slot, enforcing=status.mode == "enforce")
        generation = slots.rollback(slot)
        conditions.apply(kernel)
        kernel.slots.save(slot, change="rollback")
        return generation
