"""`lakeml adapt`: scores a live model window by window, and retrains it on the hook's calls."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from lakeml.collect.capture import Capture
from lakeml.collect.decisions import DecisionLog
from lakeml.collect.precheck import connect_checked
from lakeml.collect.recorder import prepare_workload
from lakeml.config import loading
from lakeml.config.schema import Config, WorkloadConfig
from lakeml.deploy import modes, probes, pushing
from lakeml.deploy.conditions import Conditions
from lakeml.deploy.registries import drain_from, list_registries
from lakeml.errors import LakemlError
from lakeml.history.points import LABEL_TIME
from lakeml.history.table import EventTable
from lakeml.kernel.abi import Ioctl, Mode
from lakeml.kernel.hook_definition import HookDefinition
from lakeml.kernel.status import SlotStatus
from lakeml.live import adapt_report, versions
from lakeml.live.adapt_bandit import BanditLearner, is_bandit
from lakeml.live.learner import AdaptConfig, Learner
from lakeml.live.retraining import Labels, captured_dataset, retrain
from lakeml.live.shadow import bpf_slot_of, probe_and_tuning
from lakeml.models.model import Model, load_model
from lakeml.target.kernel import Kernel
from lakeml.ui.progress import note, step

_REPORT_EVERY_S = 60
# The module looks for deadlines that have passed at this interval.
_SWEEP_S = 0.1
# A logged decision waits for its label until this many times `adapt.rows` others have been made.
_WAITING_FACTOR = 5


class _LiveSlot:
    """A slot in shadow or enforce mode, whose hook, log or registry supplies the training rows."""

    def __init__(
        self, kernel: Kernel, config: Config, options: AdaptConfig, model: Model, stack: ExitStack
    ) -> None:
        self.kernel, self._rows, self._capture = kernel, options.rows, None
        kernel.modules.load(keep=True)
        self.labels = Labels()
        self._log: DecisionLog | None = None
        self._seen_ns = 0
        named = kernel.slots.find(options.slot) if options.slot else None
        if (own := bpf_slot_of(config, model)) or (named and named.declaration):
            self.name = options.slot or str(own)
            stack.enter_context(
                kernel.settings.applied(kernel.settings.allowed_tuning(config.tuning))
            )
            self._follow_log(model, stack)
        elif options.slot in [registry.name for registry in list_registries(kernel)]:
            self.name = str(options.slot)
            if model.head == "regression":
                raise LakemlError(
                    f"slot {self.name} scores only classes, and model {model.id} is a regression: "
                    "retrain it with `lakeml train init=`"
                )
            if self.status().model != model.id:
                self.promote(model)
        else:
            probe, tuning = probe_and_tuning(config, model)
            probe = probes.for_scoring(probe, model)
            self.name = options.slot or probe.name
            if self.name != probe.name:
                kernel.slots.status(self.name)
            table = pushing.install(kernel, self.name, model, probe, again=False).table
            stack.enter_context(kernel.settings.applied(kernel.settings.allowed_tuning(tuning)))
            if kernel.slots.status(self.name).mode == "enforce":
                Conditions.of(model.provenance, self.name).check_settings(kernel, self.name)
            self._capture = Capture(kernel, self.name, table)
            self.labels = Labels(table.label_column or "label", table.scored_column)
            if isinstance(table, EventTable) and table.program.label_key:
                deadline_ns = table.program.deadline_ns
                self.labels = replace(self.labels, is_later=True, deadline_ns=deadline_ns)
        kernel.slots.ioctl(Ioctl.TRIAL, self.name, undo=0)
        if kernel.slots.status(self.name).mode == "off":
            modes.set_mode(kernel, self.name, Mode.SHADOW)

    def _follow_log(self, model: Model, stack: ExitStack) -> None:
        """Serve the model in a BPF program's slot, and take the training rows from its log."""
        status = self.kernel.slots.find(self.name)
        if status and status.declaration and status.declaration.outcome == "reward":
            raise LakemlError(f"slot {self.name} reports rewards: adapt a model of task=bandit")
        if not status or status.model != model.id:
            pushing.push_declared(self.kernel, self.name, model)
        self._log = DecisionLog(self.kernel, self.name)
        stack.enter_context(self.kernel.finally_calling(self._log.finish))
        self.labels = Labels("outcome", None, is_later=True)

    def _labelled(self, log: DecisionLog, seconds: float) -> pd.DataFrame:
        """Return the decisions whose label comes in the next ``seconds``."""
        log.poll_for(seconds)
        log.keep_last(_WAITING_FACTOR * self._rows)
        rows = log.decisions()
        rows = rows[(rows[LABEL_TIME] > self._seen_ns).fillna(False)]
        rows.attrs = {}
        self._seen_ns = rows[LABEL_TIME].max() if len(rows) else self._seen_ns
        return rows

    def status(self) -> SlotStatus:
        status = self.kernel.slots.status(self.name)
        if status.mode == "enforce" and not (self._capture or self._log):
            raise LakemlError(
                f"while slot {self.name} enforces, the outcomes of overridden calls are unknown, "
                "so it cannot score a model: put it in shadow"
            )
        return status

    def try_out(self, model: Model | None) -> None:
        self.kernel.slots.ioctl(Ioctl.TRIAL, self.name, model.image if model else b"")

    def promote(self, model: Model) -> None:
        pushing.replace_model(self.kernel, self.name, model)

    def wait_for_deadline(self, is_over: Callable[[], bool]) -> None:
        """Let a label's deadline pass, until which a new model is scored on early outcomes only."""
        if self.labels.deadline_ns:
            end = time.monotonic() + self.labels.deadline_ns / 1e9 + _SWEEP_S
            while time.monotonic() < end and not is_over():
                time.sleep(_SWEEP_S)

    def collect(self, seconds: float) -> pd.DataFrame:
        """Record the hook's scored calls for ``seconds``. Return them, with category codes."""
        if self._log:
            return self._labelled(self._log, seconds)
        if self._capture:
            self._capture.start(self._rows)
        time.sleep(seconds)
        rows = self._capture.drain() if self._capture else drain_from(self.kernel, self.name)
        if self.labels.scored:
            rows = rows[(rows[self.labels.scored] != 0).fillna(False)]
        named = rows.select_dtypes("category")
        return rows.assign(**{str(n): c.cat.codes.where(c.notna()) for n, c in named.items()})


def _retrain(config: Config, slot: _LiveSlot, rows: pd.DataFrame, init: Model) -> Model:
    data = captured_dataset(rows, slot.labels, init)
    settings = slot.kernel.settings.read(HookDefinition.from_provenance(init.provenance).settings)
    return retrain(config, data, init, settings)


def _follow(
    slot: _LiveSlot,
    learner: Learner,
    options: AdaptConfig,
    workload: str,
    is_over: Callable[[], bool],
    report: Callable[[], object],
) -> None:
    """Pass each window to the learner until ``is_over``, and keep the report up to date."""
    before, reported = None, time.monotonic()
    rows: pd.DataFrame | None = None
    with step(f"Watching slot {slot.name}{workload and f' under {workload}'}") as show:
        slot.wait_for_deadline(is_over)
        while not is_over():
            if not before:
                before, rows = slot.status(), None
            if len(new := slot.collect(options.window_s)):
                rows = pd.concat([rows, new], ignore_index=True).tail(options.rows)
            now = slot.status()
            if now.mode == "off":
                raise LakemlError(f"slot {slot.name} was turned off, so there is nothing to follow")
            if now.model != learner.model.id or now.generation != before.generation:
                learner.follow(now.model)
                slot.wait_for_deadline(is_over)
                before = None
                continue
            assert now.counters and before.counters
            live = now.counters - before.counters
            if live.scored < options.min_calls or rows is None:
                show(f"{live.scored:,} of {live.calls:,} calls scored, {live.missing:,} missing")
                continue
            if learner.metric == "r2" and live.r2 is None:
                show(f"{live.scored:,} calls scored, all with the same label")
                continue
            if getattr(live, learner.metric) is None:
                raise LakemlError(
                    f"a hook counts only {len(live.labelled)} classes one by one, and this label "
                    "has more: add adapt.metric=agreement"
                )
            tried, earlier = now.trial_counters, before.trial_counters
            trial = tried - earlier if tried and earlier else None
            window = learner.observe(time.time(), workload, live, trial, rows)
            show(f"version {window.version}, {learner.metric} {window.quality:.3f}")
            if window.event or time.monotonic() - reported > _REPORT_EVERY_S:
                reported, _ = time.monotonic(), report()
            if window.event in ("retrained", "promoted"):
                slot.wait_for_deadline(is_over)
            before = None


def _phases(config: Config, options: AdaptConfig) -> list[WorkloadConfig]:
    """Return the workloads to run in turn, each with its share of ``adapt.seconds``."""
    if options.workloads and config.workload:
        raise LakemlError("give either workload= or adapt.workloads")
    named = [loading.load("workload", name, WorkloadConfig) for name in options.workloads]
    phases = named or ([config.workload] if config.workload else [])
    if options.seconds:
        return [replace(phase, seconds=options.seconds / len(phases)) for phase in phases]
    return phases


def _first_model(config: Config, folder: versions.Versions) -> Model:
    if not config.init and not folder.serving.exists():
        raise LakemlError(f"{config.out} has no model to go on from: add init=M.safetensors")
    model = load_model(config.init or folder.serving)
    if not is_bandit(model):
        model.float_network()
    if HookDefinition.from_provenance(model.provenance).foresees:
        raise LakemlError(
            f"a hook cannot score model {model.id}, because its label lies in the future, and its "
            "probe does not define it: retrain it with `lakeml train init=`"
        )
    return model


def run(config: Config) -> None:
    """Adapt a model until the workloads end, ``adapt.seconds`` have passed, or Ctrl-C."""
    options = loading.section(config, "adapt", AdaptConfig)
    phases = _phases(config, options)
    with ExitStack() as stack:
        folder = stack.enter_context(versions.opened(Path(loading.need(config.out, "out"))))
        model = _first_model(config, folder)
        metric = "reward" if is_bandit(model) else options.metric_for(model)
        kernel = stack.enter_context(connect_checked(config))
        learner: Learner | BanditLearner
        watch: Callable[..., None]
        if is_bandit(model):
            learner = BanditLearner(kernel, config, options, folder, model)
            stack.enter_context(kernel.finally_calling(learner.finish))
            name, watch = learner.slot, learner.follow
        else:
            slot = _LiveSlot(kernel, config, options, model, stack)
            learner = Learner(slot, folder, model, options, partial(_retrain, config, slot))
            name, watch = slot.name, partial(_follow, slot, learner, options)
        report = partial(adapt_report.save, folder, name, metric, kernel.machine.source)
        stack.callback(lambda: note(f"{learner.model.id} serves; report: {report()}"))
        follow = partial(watch, report=report)

        if not phases:
            end = time.monotonic() + (options.seconds or math.inf)
            follow("", lambda: time.monotonic() > end)
        for workload in phases:
            with (
                prepare_workload(kernel, replace(config, workload=workload)) as (ready, _),
                kernel.programs.in_background(ready) as has_ended,
            ):
                follow(workload.name, has_ended)
