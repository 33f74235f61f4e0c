"""Lends a slot to a model for one run, after which the slot's own model serves again."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from lakeml.collect.recorder import tuning_of
from lakeml.collect.table import FieldTable
from lakeml.config import loading
from lakeml.config.schema import Config, ProbeConfig, TuningConfig, WorkloadConfig
from lakeml.deploy import for_model, for_scoring, install, own_probe
from lakeml.errors import LakemlError
from lakeml.kernel.abi import Mode
from lakeml.kernel.build import modules_of_slot
from lakeml.kernel.status import Counters, SlotStatus
from lakeml.models.model import Model
from lakeml.target.conditions import Conditions
from lakeml.target.kernel import Kernel
from lakeml.ui.progress import step


def setup_of(settings: Config, model: Model) -> tuple[ProbeConfig, TuningConfig | None]:
    """The probe and the tuning that the config names, or else those of the model's trace."""
    probe = loading.need(settings.probe or own_probe(model), "probe")
    return for_model(probe, model), tuning_of(settings, probe)


def take_over(kernel: Kernel, slot: str) -> bool:
    """Claim a slot for a run, unless someone has turned its hook on. Return whether it is new."""
    is_new = kernel.claim(slot)
    if (status := kernel.find(slot)) and status.mode != "off":
        if is_new:
            kernel.release(slot)
        raise LakemlError(f"slot {slot} is in use: free it with `lakeml mode off --slot {slot}`")
    return is_new


@contextmanager
def serving(
    kernel: Kernel, model: Model, probe: ProbeConfig, tuning: TuningConfig | None
) -> Iterator[FieldTable]:
    """Lend the slot that is named like the probe to a model, with the hook off."""
    kernel.load_modules(*modules_of_slot(probe.name))
    is_claimed_here, table = take_over(kernel, probe.name), None
    try:
        table = install(kernel, probe.name, model, probe, keep=False).table
        with kernel.settings(probe.settings | kernel.allowed_tuning(tuning)):
            yield table
    finally:
        if table and kernel.session.is_usable:
            kernel.give_back(probe.name)
        if is_claimed_here and kernel.session.is_usable:
            kernel.release(probe.name)


def counters_of(kernel: Kernel, slot: str) -> Counters:
    counters = kernel.slot(slot).counters
    if not counters:
        raise LakemlError(f"slot {slot} has no hook")
    return counters


def watch(kernel: Kernel, slot: str, workload: WorkloadConfig) -> Counters:
    """What the slot's model does in shadow during one run of the workload."""
    before = counters_of(kernel, slot)
    with step(f"Running {workload.name} with the model in shadow") as show:
        kernel.set_mode(slot, Mode.SHADOW)
        kernel.run_workload(workload, lambda event: show(f"{event.values['seconds']:.0f} s"))
        kernel.set_mode(slot, Mode.OFF)
    return counters_of(kernel, slot) - before


def run_in_shadow(
    kernel: Kernel,
    model: Model,
    probe: ProbeConfig,
    workload: WorkloadConfig,
    tuning: TuningConfig | None,
) -> Counters:
    """Score a model during one run. If the slot holds a model, the run gets a hook of its own."""
    probe = for_scoring(probe, model)
    kernel.load_modules(*modules_of_slot(probe.name))
    if (status := kernel.find(probe.name)) and status.model and status.mode == "off":
        probe = replace(probe, name=f"shadow-{uuid.uuid4().hex[:8]}")
    with serving(kernel, model, probe, tuning):
        counters = watch(kernel, probe.name, workload)
    if not counters.scored:
        reasons = "; ".join([f"{counters.missing:,} had a missing value", *counters.remarks])
        raise LakemlError(
            f"none of {counters.calls:,} calls of {probe.function} could be scored, and "
            f"{reasons}: use a busier workload, or other fields"
        )
    return counters


def run_enforcing(
    kernel: Kernel,
    model: Model,
    probe: ProbeConfig,
    workload: WorkloadConfig,
    tuning: TuningConfig | None,
) -> SlotStatus:
    """Let a model decide during one run, and return the slot's status at the end of it."""
    with serving(kernel, model, for_model(probe, model), tuning):
        Conditions.of(model.provenance, probe.name).check(kernel, probe.name)
        kernel.set_mode(probe.name, Mode.ENFORCE)
        with step(f"Running {workload.name} with the model deciding") as show:
            kernel.run_workload(workload, lambda event: show(f"{event.values['seconds']:.0f} s"))
        return kernel.slot(probe.name)
