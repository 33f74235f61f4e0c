"""Puts a model into a slot, and sets what the slot's hook does with it."""

import errno
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from lakeml.collect.resolve import resolve_on
from lakeml.collect.table import FieldTable
from lakeml.config.schema import ProbeConfig
from lakeml.errors import LakemlError, suggest
from lakeml.kernel.abi import Ioctl, Mode
from lakeml.kernel.build import CORE, module_of_slot
from lakeml.runner.settings import hook_owner
from lakeml.system.files import PathLike
from lakeml.target.conditions import Conditions, saved_conditions
from lakeml.target.connect import connect, is_throwaway
from lakeml.target.kernel import Kernel
from lakeml.target.slots import Slots
from lakeml.ui.progress import note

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
                f"{subject} need a kernel, and the target is none: use guest, local or ssh"
            )
        yield slots


def _named_probe(name: str) -> ProbeConfig | None:
    from lakeml.config import loading

    return loading.load("probe", name, ProbeConfig) if name in loading.choices("probe") else None


def own_probe(model: "Model") -> ProbeConfig | None:
    """The one that recorded the model's trace. A model file is not trusted with kernel settings."""
    if not (stored := model.provenance.get("probe")):
        return None
    try:
        probe = replace(ProbeConfig(**stored), script=None)
    except TypeError as error:
        raise LakemlError(f"model {model.id} has a damaged probe: name one") from error
    ours = _named_probe(probe.name)
    if probe.settings and (not ours or ours.settings != probe.settings):
        raise LakemlError(
            f"probe {probe.name} changes kernel settings, which are never taken from a model: "
            "name the probe's file"
        )
    return probe


def _learned_column(probe: ProbeConfig, model: "Model") -> str | None:
    """Return the column that a model has learned, unless the probe's label stands for it."""
    keys, recorded_by = model.provenance.get("task_keys"), model.provenance.get("probe")
    if (
        not isinstance(keys, dict)
        or keys.get("live_label")
        or "label" in model.provenance.get("hook", {})
    ):
        return None
    # The user has given another label than the recording had, and so says what the model predicts.
    if isinstance(recorded_by, dict) and recorded_by.get("label") != probe.label:
        return None
    # A label that is an expression is recorded as the column `label`.
    column = probe.label if probe.label in probe.fields | probe.returned else "label"
    return keys.get("label") if keys.get("label") != column else None


def for_model(probe: ProbeConfig, model: "Model") -> ProbeConfig:
    """Return the probe with the label that the model learned, and the calls that it is for."""
    if not probe.function:
        raise LakemlError(f"probe {probe.name} records events, and cannot feed a hook")
    hook = model.provenance.get("hook", {})
    label, scored = hook.get("label", probe.label), hook.get("scored", probe.scored)
    watch_only = probe.watch_only or label != probe.label
    return replace(probe, label=label, scored=scored, watch_only=watch_only)


def for_scoring(probe: ProbeConfig, model: "Model") -> ProbeConfig:
    """Return the probe whose label is what the model predicts. Raise if a hook cannot know it."""
    if model.head == "regression":
        raise LakemlError(
            f"model {model.id} is a regression, and a hook can only count how often a class was "
            "right: record a trace, and compare model.predict() with it"
        )
    if model.provenance.get("foresees"):
        raise LakemlError(
            f"the label of model {model.id} lies in the future, so a hook cannot score it during a "
            "call: score a new trace with `lakeml evaluate`"
        )
    probe = for_model(probe, model)
    if not (learned := _learned_column(probe, model)):
        return probe
    if learned in probe.fields | probe.returned:
        return replace(probe, label=learned, watch_only=True)
    raise LakemlError(
        f"model {model.id} predicts {learned!r}, which probe {probe.name} cannot work out during a "
        f"call, so a hook cannot score it: name the probe, and give probe.label=EXPRESSION, or "
        "train with task.live_label=EXPRESSION"
    )


def hold_while_on(kernel: Kernel, slot: str, settings: dict[str, str]) -> None:
    """For a slot that has no probe to say what its hook needs."""
    kernel.declare(hook_owner(slot), settings)
    if kernel.slot(slot).mode != "off":
        kernel.apply(hook_owner(slot), keep=True)
    kernel.save(slot)


def _choose_probe(kernel: Kernel, slot: str, model: "Model") -> ProbeConfig | None:
    """None if the slot's features stay as they are."""
    status = kernel.find(slot)
    stored = model.provenance.get("probe")
    key, wanted = ("function", status.function) if status else ("name", slot)
    if isinstance(stored, dict) and stored.get(key) == wanted:
        return own_probe(model)
    if status and status.fields != 0:
        return None
    if probe := _named_probe(slot):
        return probe
    kernel.slot(slot)
    raise LakemlError(f"slot {slot} has no fields yet: name the probe that defines them")


@dataclass(frozen=True)
class Installed:
    table: FieldTable
    generation: int


def _make_hook(kernel: Kernel, slot: str, function: str, keep: bool) -> bool:
    """Return whether the hook is of our making, and not of a command that got there first."""
    try:
        kernel.ioctl(Ioctl.HOOK, slot, function.encode(), undo=None if keep else 0)
    except LakemlError as error:
        if error.errno != errno.EEXIST:
            raise
        return False
    return True


def _conditions_for(kernel: Kernel, slot: str, model: "Model") -> Conditions:
    """Return a model's conditions. Raise if it would at once enforce under other ones."""
    conditions = Conditions.of(model.provenance, slot)
    if (status := kernel.find(slot)) and status.mode == "enforce":
        conditions.check(kernel, slot)
    _check_shared_parameters(kernel, slot, conditions)
    return conditions


def _check_shared_parameters(kernel: Kernel, slot: str, conditions: Conditions) -> None:
    """The hooks of one module have one set of parameters, which must suit all that are on."""
    for other in kernel.status() if conditions.parameters else ():
        if other.slot == slot or other.mode in (None, "off"):
            continue
        for path, value in saved_conditions(kernel, other.slot, other.model).parameters.items():
            if conditions.parameters.get(path, value) != value:
                raise LakemlError(
                    f"this model needs {path} to be {conditions.parameters[path]}, and the one in "
                    f"slot {other.slot} needs {value}: turn that slot off first"
                )


def reclaim_parameters(kernel: Kernel, slot: str, conditions: Conditions) -> None:
    """Set a model's parameters again, if a push into its module's other slot has replaced them."""
    _check_shared_parameters(kernel, slot, conditions)
    now = kernel.read_settings(list(conditions.parameters))
    for other in kernel.status() if now else ():
        theirs = saved_conditions(kernel, other.slot, other.model).parameters.items()
        if any(now.get(path) == [value] != [conditions.parameters[path]] for path, value in theirs):
            conditions.apply(kernel)
            return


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
    table = resolve_on(kernel, probe)
    if not (status := kernel.find(slot)):
        # A hook of our own making must not take the place of a missing module's.
        kernel.check_not_missing(CORE, module_of_slot(slot))
    if status and not again and (status.model, status.fields) == (model.id, len(table.fields)):
        return Installed(table, status.generation or 0)
    _conditions_for(kernel, slot, model)
    is_new = not status and _make_hook(kernel, slot, probe.function, keep)
    try:
        generation = (kernel.push if keep else kernel.borrow)(slot, model.image, table.pack())
    except LakemlError:
        if is_new and kernel.session.is_usable:
            kernel.ioctl(Ioctl.HOOK, slot)
        raise
    if keep:
        kernel.declare(hook_owner(slot), probe.settings)
        if status and status.mode != "off":
            kernel.apply(hook_owner(slot), keep=True)
        kernel.save(slot, model, probe)
    return Installed(table, generation)


def replace_model(kernel: Kernel, slot: str, model: "Model") -> int:
    """Push a model that takes the slot's features as they are, and return its generation."""
    conditions = _conditions_for(kernel, slot, model)
    before = kernel.read_settings(list(conditions.parameters))
    # The parameters of a run that owns the slot must not change, not even for a moment.
    is_claimed_here = bool(before) and kernel.claim(slot)
    try:
        conditions.apply(kernel)
        generation = kernel.push(slot, model.image)
    except LakemlError:
        if kernel.session.is_usable:
            kernel.write({path: values[0] for path, values in before.items() if values})
        raise
    finally:
        if is_claimed_here and kernel.session.is_usable:
            kernel.release(slot)
    kernel.save(slot, model)
    return generation


def push(
    model: "Model | PathLike", slot: str, target: str = "guest", *, probe: PathLike | None = None
) -> int:
    """Swap ``model`` into ``slot``, or raise and change nothing. Returns its generation.

    ``probe`` is the name or YAML file that defines the features of the slot's hook. By default it
    is the one that recorded the model's trace. Failing that they stay as they are, and a first
    model gets the probe that is named like the slot. A slot that does not exist is made, with a
    hook on the probe's function.
    """
    from lakeml.config import loading
    from lakeml.models.model import Model, load_model

    name = "the model" if isinstance(model, Model) else str(model)
    model = model if isinstance(model, Model) else load_model(model)
    chosen = loading.load("probe", probe, ProbeConfig) if probe else None
    with open_slots(target, load=True) as slots:
        try:
            if isinstance(slots, Kernel) and (
                chosen := chosen or _choose_probe(slots, slot, model)
            ):
                chosen = for_model(chosen, model)
                if learned := _learned_column(chosen, model):
                    note(
                        f"The model predicts {learned!r}. The slot's agreement compares it with "
                        f"`{chosen.label}`, and so is not its accuracy"
                    )
                return install(slots, slot, model, chosen).generation
            slots.slot(slot)
            if isinstance(slots, Kernel):
                return replace_model(slots, slot, model)
            return slots.push(slot, model.image)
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


def turn(kernel: Kernel, slot: str, mode: Mode, guard: bool = True) -> None:
    """Set a mode for good. The settings that the hook's probe needs hold while the hook is on."""
    if mode != Mode.OFF:
        status = kernel.slot(slot)
        conditions = saved_conditions(kernel, slot, status.model)
        if mode == Mode.ENFORCE and status.can_enforce:
            conditions.check(kernel, slot)
        reclaim_parameters(kernel, slot, conditions)
    kernel.set_mode(slot, mode, keep=True, guard=guard)
    if mode == Mode.OFF:
        kernel.restore(hook_owner(slot))
    else:
        kernel.apply(hook_owner(slot), keep=True)
    kernel.save(slot, change="mode")


@contextmanager
def hook_settings(kernel: Kernel, slots: Sequence[str]) -> Iterator[None]:
    """Hold what these slots' hooks need when they are on, whatever their modes."""
    with ExitStack() as stack:
        for slot in slots:
            needed = kernel.session.call("declared", owner=hook_owner(slot))[0]
            stack.enter_context(kernel.settings(needed))
        yield


def set_mode(name: str, slot: str, target: str, guard: bool = True) -> None:
    modes = {mode.name.lower(): mode for mode in Mode}
    if name not in modes:
        raise LakemlError(f"there is no mode {name!r}: {suggest(name, modes)}")
    with open_kernel(target, "hooks") as kernel:
        kernel.slot(slot)
        turn(kernel, slot, modes[name], guard)


def unhook(slot: str, target: str) -> None:
    with open_kernel(target, "hooks") as kernel:
        kernel.slot(slot)
        kernel.ioctl(Ioctl.HOOK, slot)
        kernel.restore(hook_owner(slot))
        kernel.save(slot)


def rollback(slot: str, target: str) -> int:
    with open_slots(target) as slots:
        status = slots.slot(slot)
        if not isinstance(slots, Kernel):
            return slots.rollback(slot)
        conditions = saved_conditions(slots, slot, status.previous)
        if status.mode == "enforce":
            conditions.check(slots, slot)
        _check_shared_parameters(slots, slot, conditions)
        generation = slots.rollback(slot)
        conditions.apply(slots)
        slots.save(slot, change="rollback")
        return generation
