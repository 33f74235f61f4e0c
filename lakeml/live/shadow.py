"""Runs one workload with a model in shadow, or enforcing."""

import uuid
from dataclasses import replace

from lakeml.collect.recorder import tuning_of
from lakeml.config import loading
from lakeml.config.schema import Config, ProbeConfig, TuningConfig, WorkloadConfig
from lakeml.deploy.bpf_slots import declaration_of
from lakeml.deploy.probes import for_model, for_scoring, own_probe
from lakeml.errors import LakemlError
from lakeml.history.points import hooked_symbol
from lakeml.kernel.build import modules_of_slot
from lakeml.kernel.status import HISTORY_LOSSES, Counters, SlotStatus, format_score, score_names
from lakeml.live.session import hook_session
from lakeml.models.model import Model
from lakeml.target.kernel import Kernel


def probe_and_tuning(config: Config, model: Model) -> tuple[ProbeConfig, TuningConfig | None]:
    """Return the probe and the tuning that the config names, or else those of the model's trace."""
    probe = loading.need(config.probe or own_probe(model), "probe")
    return for_model(probe, model), tuning_of(config, probe)


def bpf_slot_of(config: Config, model: Model) -> str | None:
    """Return the BPF program's slot that a model is for, unless the config names a probe."""
    declaration = declaration_of(model)
    return declaration.name if declaration and not config.probe else None


def run_in_bpf_slot(
    kernel: Kernel, model: Model, slot: str, workload: WorkloadConfig, tuning: TuningConfig | None
) -> Counters:
    """Score a model in shadow during one run, in which the slot's BPF program has to be loaded."""
    with hook_session(kernel, slot, model, tuning=tuning) as session:
        counters = session.measure(workload)
    if not counters.calls:
        reasons = counters.remarks or ["load its program before the workload, or in it"]
        raise LakemlError(f"no BPF program asked slot {slot}: {'; '.join(reasons)}")
    if not (counters.scored or counters.rewarded):
        reasons = counters.remarks or ["report it with lakeml_outcome() and the decision's key"]
        raise LakemlError(
            f"none of {counters.calls:,} calls of slot {slot} got an outcome: {'; '.join(reasons)}"
        )
    return counters


def run_in_shadow(
    kernel: Kernel,
    model: Model,
    probe: ProbeConfig,
    workload: WorkloadConfig,
    tuning: TuningConfig | None,
) -> Counters:
    """Score a model during one run. If the slot holds a model, the run gets a hook of its own."""
    probe = for_scoring(probe, model)
    kernel.modules.load(*modules_of_slot(probe.name))
    if (status := kernel.slots.find(probe.name)) and status.model and status.mode == "off":
        probe = replace(probe, name=f"shadow-{uuid.uuid4().hex[:8]}")
    with hook_session(kernel, probe, model, tuning=tuning) as session:
        counters = session.measure(workload)
    if not counters.scored:
        reasons = "; ".join([f"{counters.missing:,} had a missing value", *counters.remarks])
        if counters.decisions > counters.abstained:
            raise LakemlError(
                f"none of {counters.decisions:,} predictions at {hooked_symbol(probe)} got its "
                f"label `{probe.label}` during the run: use a longer workload, or a nearer outcome"
            )
        raise LakemlError(
            f"none of {counters.calls:,} calls of {hooked_symbol(probe)} could be scored, and "
            f"{reasons}: use a busier workload, or other fields"
        )
    return counters


def summary(counters: Counters, probe: ProbeConfig | None) -> dict[str, str]:
    """Return the figures of a run in shadow as text, by the name of their column."""
    if counters.rewarded:
        return {
            "calls": f"{counters.calls:,}",
            "disagreement": f"{counters.differed / max(counters.asked, 1):.4f}",
            "fallback_mean_reward": format_score(counters, "mean_reward"),
        }
    cells = {name: f"{getattr(counters, name):,}" for name in ("calls", "scored", "missing")}
    cells |= {name: format_score(counters, name) for name in score_names([counters])}
    if counters.balanced_accuracy is not None:
        cells["balanced_accuracy"] = format_score(counters, "balanced_accuracy")
        cells["commonest_class"] = f"{max(counters.labelled) / counters.scored:.4f}"
    unscored = ["dropped", "abstained", *(HISTORY_LOSSES if probe and probe.has_events else ())]
    unscored += [] if probe else ["unlabelled", "no_room", "out_of_bounds"]
    cells |= {name: f"{getattr(counters, name):,}" for name in unscored}
    outside = {"out_of_range": counters.out_of_range} | {
        f"out_of_range.{name}": rows
        for name, rows in counters.out_of_range_by_feature.items()
        if rows
    }
    return cells | {name: f"{rows / counters.decisions:.4f}" for name, rows in outside.items()}


def run_enforcing(
    kernel: Kernel,
    model: Model,
    hook: ProbeConfig | str,
    workload: WorkloadConfig,
    tuning: TuningConfig | None,
) -> SlotStatus:
    """Let a model decide during one run, and return the slot's status at the end of it."""
    with hook_session(kernel, hook, model, mode="enforce", tuning=tuning) as session:
        session.run_workload(workload)
        return session.status()
