"""Chooses the probe that computes a model's features and its label in the kernel."""

from dataclasses import replace
from typing import TYPE_CHECKING

from lakeml.config.schema import ProbeConfig
from lakeml.errors import LakemlError
from lakeml.history.points import hooked_symbol
from lakeml.kernel.hook_definition import HookDefinition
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


def learned_column(probe: ProbeConfig, model: "Model") -> str | None:
    """Return the column that a model has learned, or None if that is the probe's label."""
    hook = HookDefinition.from_provenance(model.provenance)
    # If the user has changed the probe's label since the recording, trust that it is the model's.
    if hook.label or (hook.probe and hook.probe.label != probe.label):
        return None
    # A label that is an expression is recorded as the column `label`.
    column = probe.label if probe.label in probe.fields | probe.returned else "label"
    return hook.learned_column if hook.learned_column != column else None


def for_model(probe: ProbeConfig, model: "Model") -> ProbeConfig:
    """Return a copy of the probe whose `label` and `scored` are those that the model learned."""
    if probe.script:
        raise LakemlError(f"probe {probe.name} records events, and cannot feed a hook")
    hook = HookDefinition.from_provenance(model.provenance)
    label, scored = hook.label or probe.label, hook.scored or probe.scored
    watch_only = probe.watch_only or label != probe.label
    return replace(probe, label=label, scored=scored, watch_only=watch_only)


def for_scoring(probe: ProbeConfig, model: "Model") -> ProbeConfig:
    """Return the probe whose label is what the model predicts. Raise if a hook cannot know it."""
    if model.head == "regression":
        raise LakemlError(
            f"model {model.id} is a regression, and a hook can only count how often a class was "
            "right: record a trace, and compare model.predict() with it"
        )
    if HookDefinition.from_provenance(model.provenance).foresees:
        raise LakemlError(
            f"the label of model {model.id} lies in the future, so a hook cannot score it during a "
            "call: score a new trace with `lakeml evaluate`"
        )
    probe = for_model(probe, model)
    if not (learned := learned_column(probe, model)):
        return probe
    if learned in probe.fields | probe.returned:
        return replace(probe, label=learned, watch_only=True)
    raise LakemlError(
        f"model {model.id} predicts {learned!r}, which probe {probe.name} cannot work out during a "
        f"call, so a hook cannot score it: name the probe, and give probe.label=EXPRESSION, or "
        "train with task.live_label=EXPRESSION"
    )


def choose_probe(kernel: Kernel, slot: str, model: "Model") -> ProbeConfig | None:
    """Return the probe that computes a model's features, or None to keep the slot's fields."""
    status, stored = kernel.slots.find(slot), HookDefinition.from_provenance(model.provenance).probe
    if stored and (hooked_symbol(stored) == status.function if status else stored.name == slot):
        return own_probe(model)
    if status and status.fields != 0:
        return None
    if probe := _named_probe(slot):
        return probe
    kernel.slots.status(slot)
    raise LakemlError(f"slot {slot} has no fields yet: name the probe that defines them")
