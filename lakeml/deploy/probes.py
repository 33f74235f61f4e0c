"""Chooses the probe that computes a model's features and its label in the kernel."""

from dataclasses import replace
from typing import TYPE_CHECKING

from lakeml.config.schema import ProbeConfig
from lakeml.errors import LakemlError
from lakeml.history import points
from lakeml.history.program import Program
from lakeml.history.syntax import errors_of, names_in
from lakeml.kernel.build import module_names, module_of_slot
from lakeml.kernel.hook_definition import HookDefinition
from lakeml.kernel.status import SlotStatus
from lakeml.target.kernel import Kernel

if TYPE_CHECKING:
    from lakeml.models.model import Model


def _named_probe(name: str) -> ProbeConfig | None:
    from lakeml.config import loading

    return loading.load("probe", name, ProbeConfig) if name in loading.choices("probe") else None


def own_probe(model: "Model") -> ProbeConfig | None:
    """Return the probe that recorded a model's trace. Raise if it would change unknown settings."""
    if not (probe := HookDefinition.from_provenance(model.provenance).probe):
        return None
    named = _named_probe(probe.name)
    if probe.settings and (not named or named.settings != probe.settings):
        raise LakemlError(
            f"probe {probe.name} changes kernel settings, which are never taken from a model: "
            "name the probe's file"
        )
    return probe


def _program(probe: ProbeConfig) -> Program:
    return Program(probe, points.event_types(probe), points.columns_of(probe))


def _field_names(probe: ProbeConfig) -> list[str]:
    """Return the names of the fields that a hook has for each prediction, with the history's."""
    if not probe.has_events:
        return [*probe.fields, *probe.returned]
    program = _program(probe)
    returned = [] if probe.points else probe.returned
    return [*program.event_types[program.predicting].columns, *returned, *program.history_fields]


def _expressions(probe: ProbeConfig, texts: list[str]) -> dict[str, list[str]]:
    """Return the expressions of every name that these texts read, directly or through fields."""
    found: dict[str, list[str]] = {}
    pending = list(texts)
    with errors_of(probe.name):
        while pending:
            for name in names_in(pending.pop()) - found.keys():
                of_history = [probe.history[name]] if name in probe.history else []
                found[name] = [*points.definitions(probe, name), *of_history]
                pending += found[name]
    return found


def redefined_fields(probe: ProbeConfig, model: "Model") -> list[str]:
    """Return the fields behind a model's features that its own probe defines in another way."""
    if not (own := HookDefinition.from_provenance(model.provenance).probe) or probe.script:
        return []
    # KEY.recent() makes the columns NAME_1, NAME_2 and so on of the history field NAME.
    stems = [name.rpartition("_")[0] for name in model.features if name not in own.history]
    names = [name for name in model.features if name.isidentifier()]
    names += [stem for stem in stems if stem in own.history]
    trained, given = _expressions(own, names), _expressions(probe, names)
    return sorted(name for name in trained if given.get(name) and given[name] != trained[name])


def learned_column(probe: ProbeConfig, model: "Model") -> str | None:
    """Return the column that a model has learned, or None if that is the probe's label."""
    hook = HookDefinition.from_provenance(model.provenance)
    # If the user has changed the probe's label since the recording, trust that it is the model's.
    if hook.label or (hook.probe and hook.probe.label != probe.label):
        return None
    # A label that is an expression is recorded as the column `label`, as is every event's label.
    is_field = probe.label in _field_names(probe)
    columns = [probe.label] * is_field + ["label"] * (probe.has_events or not is_field)
    return None if probe.label and hook.learned_column in columns else hook.learned_column


def for_model(probe: ProbeConfig, model: "Model") -> ProbeConfig:
    """Return a copy of the probe whose `label` and `scored` are those that the model learned."""
    if probe.script:
        raise LakemlError(f"probe {probe.name} records events, and cannot feed a hook")
    hook = HookDefinition.from_provenance(model.provenance)
    label, scored = hook.label or probe.label, hook.scored or probe.scored
    watch_only = probe.watch_only or label != probe.label
    return replace(probe, label=label, scored=scored, watch_only=watch_only)


def _labels_the_result(probe: ProbeConfig) -> bool:
    """Return whether the label is a yes or no that comes from the hooked call's own result."""
    if not probe.label or probe.label in probe.categories:
        return False
    if probe.has_events and _program(probe).label_key not in (None, points.CALL):
        return False
    read = _expressions(probe, [probe.label])
    return "ret" in read and not read.keys() & probe.history.keys()


def is_bundled(slot: str) -> bool:
    """Return whether one of lakeml's own modules provides a slot's hook."""
    return module_of_slot(slot) in module_names()


def for_slot(probe: ProbeConfig, slot: str) -> ProbeConfig:
    """Return the probe, made watch-only if a bundled hook would mistake its label for a decision.

    A project's own hook is written for its probe, so only `watch_only` stops that from enforcing.
    """
    if not is_bundled(slot) or probe.label_decides or _labels_the_result(probe):
        return probe
    return replace(probe, watch_only=True)


def for_scoring(probe: ProbeConfig, model: "Model") -> ProbeConfig:
    """Return the probe whose label is what the model predicts. Raise if a hook cannot know it."""
    if HookDefinition.from_provenance(model.provenance).foresees:
        raise LakemlError(
            f"the label of model {model.id} lies in the future, and its probe does not define it, "
            "so a hook cannot score it: score a new trace with `lakeml evaluate`, or train on a "
            "probe with a later label, such as KEY.within(10ms)"
        )
    probe = for_model(probe, model)
    learned = learned_column(probe, model)
    if learned in _field_names(probe):
        return replace(probe, label=str(learned), watch_only=True)
    if learned:
        raise LakemlError(
            f"model {model.id} predicts {learned!r}, which probe {probe.name} cannot work out, so "
            "a hook cannot score it: name the probe, and give probe.label=EXPRESSION, or train "
            "with task.live_label=EXPRESSION"
        )
    if not probe.label:
        raise LakemlError(
            f"probe {probe.name} has no label to score model {model.id} against: name the probe, "
            "and give probe.label=EXPRESSION"
        )
    return probe


def _is_for_slot(probe: ProbeConfig, slot: str, status: SlotStatus | None) -> bool:
    """Return whether a model's own probe, and not the slot's fields, must supply its features."""
    if not status:
        return probe.name == slot
    if points.hooked_symbol(probe) == status.function:
        return True
    # The slot's fields would mean other things under the same names, so the push has to fail.
    return not is_bundled(slot) and bool(status.fields) and (probe.name == slot or probe.has_events)


def choose_probe(kernel: Kernel, slot: str, model: "Model") -> ProbeConfig | None:
    """Return the probe that computes a model's features, or None to keep the slot's fields."""
    status, stored = kernel.slots.find(slot), HookDefinition.from_provenance(model.provenance).probe
    if stored and _is_for_slot(stored, slot, status):
        return own_probe(model)
    if status and status.fields != 0:
        return None
    if probe := _named_probe(slot):
        return probe
    kernel.slots.status(slot)
    raise LakemlError(f"slot {slot} has no fields yet: name the probe that defines them")
