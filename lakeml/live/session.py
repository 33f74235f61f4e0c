"""A hook session: one run's exclusive use of a slot, which is left as it was found."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

import pandas as pd

from lakeml.collect.decisions import POLL_S, DecisionLog
from lakeml.collect.resolve import Table
from lakeml.config.schema import ProbeConfig, TuningConfig, WorkloadConfig, check_names
from lakeml.deploy.bpf_slots import declare_for
from lakeml.deploy.conditions import Conditions
from lakeml.deploy.probes import choose_probe, for_model
from lakeml.deploy.pushing import install
from lakeml.errors import LakemlError
from lakeml.kernel.abi import Ioctl, Mode
from lakeml.kernel.build import modules_of_slot
from lakeml.kernel.guards import Guard
from lakeml.kernel.status import Counters, SlotStatus
from lakeml.models.model import Model
from lakeml.runner.settings import hook_owner
from lakeml.target.kernel import Kernel
from lakeml.target.parameters import ModuleParameters
from lakeml.ui.progress import step

MODES = ("off", "shadow", "enforce")


def _check_is_off(kernel: Kernel, slot: str) -> None:
    if (status := kernel.slots.find(slot)) and status.mode != "off":
        if not status.mode:
            raise LakemlError(f"slot {slot} has no hook: `lakeml status` lists those that do")
        raise LakemlError(f"slot {slot} is in use: free it with `lakeml mode off --slot {slot}`")


def reserve_slot(kernel: Kernel, slot: str) -> None:
    """Keep other commands from changing a slot until the run ends. Raise if its hook is on.

    Call it before long work, such as a recording, to learn early that a session would be refused.
    """
    with kernel.slots.claimed(slot):
        _check_is_off(kernel, slot)
    kernel.slots.claim(slot)


class HookSession:
    """The control of one hook during a run. ``hook_session`` makes one.

    Attributes:
        kernel: The kernel that has the hook.
        slot: The name of the hook's slot.
        table: The fields that the hook reads, if a probe defines them.
    """

    def __init__(
        self,
        kernel: Kernel,
        slot: str,
        cleanup: ExitStack,
        probe: ProbeConfig | None,
        scored: str | None,
        settings: Mapping[str, str],
    ) -> None:
        self.kernel, self.slot = kernel, slot
        self.table: Table | None = None
        self._cleanup, self._probe, self._scored, self._settings = cleanup, probe, scored, settings
        self._mode, self._has_default_guard = "off", True
        self._conditions = Conditions()
        self._is_borrowed = False
        self._installed_probe: ProbeConfig | None = None

    def push(self, model: Model) -> None:
        """Put a model into the slot until the session ends. The counters restart from zero."""
        kernel, slot = self.kernel, self.slot
        conditions = Conditions.of(model.provenance, slot)
        conditions.check(kernel, slot, enforcing=self._mode == "enforce")
        unhook = partial(kernel.slots.ioctl, Ioctl.HOOK, slot)
        if not self._probe and declare_for(kernel, slot, model, keep=False):
            self._cleanup.enter_context(kernel.finally_calling(unhook))
        if probe := self._probe or choose_probe(kernel, slot, model):
            probe = for_model(probe, model)
            probe = replace(probe, scored=self._scored or probe.scored)
            installed = install(kernel, slot, model, probe, keep=False)
            self.table, self._installed_probe = installed.table, probe
            if installed.is_new_hook:
                self._cleanup.enter_context(kernel.finally_calling(unhook))
        else:
            kernel.slots.status(slot)
            kernel.slots.borrow(slot, model.image)
        if not self._is_borrowed:
            give_back = partial(kernel.slots.give_back, slot)
            self._cleanup.enter_context(kernel.finally_calling(give_back))
        self._is_borrowed, self._conditions = True, conditions
        self._apply(probe.settings if probe else self._declared_settings(), conditions.parameters)

    def keep_model(self) -> None:
        """Use the slot as it is: with the model that `lakeml push` has left there, or with none."""
        kernel, slot = self.kernel, self.slot
        self._conditions = conditions = Conditions.saved(kernel, slot, self.status().model)
        parameters = conditions.parameters if conditions.are_displaced(kernel) else {}
        self._apply(self._declared_settings(), parameters)

    def _declared_settings(self) -> dict[str, str]:
        return self.kernel.settings.declared(hook_owner(self.slot))

    def _apply(self, of_hook: Mapping[str, str], of_model: Mapping[str, str]) -> None:
        settings = {**of_hook, **of_model, **self._settings}
        self._cleanup.enter_context(self.kernel.settings.applied(settings))

    def set_guard(self, guard: bool | Guard) -> None:
        """Choose the guard for the next ``set_mode``: the default one, none, or given limits."""
        self._has_default_guard = bool(guard)
        if isinstance(guard, Guard):
            slots, before = self.kernel.slots, self.status().guard
            slots.set_guard(self.slot, guard, keep=bool(before))
            restore = partial(slots.set_guard, self.slot, before)
            self._cleanup.enter_context(self.kernel.finally_calling(restore))

    def check_can_enforce(self) -> None:
        """Raise unless the kernel's settings are those that the model was trained under."""
        self._conditions.check(self.kernel, self.slot, enforcing=True)

    def set_mode(self, mode: str) -> None:
        """Set the hook's mode to "off", "shadow" or "enforce"."""
        check_names("mode", [mode], MODES)
        if mode == "enforce":
            self.check_can_enforce()
        self.kernel.slots.set_mode(self.slot, Mode[mode.upper()], guard=self._has_default_guard)
        self._mode = mode

    def turn_off(self) -> None:
        """Turn the hook off, if this session has turned it on."""
        if self._mode != "off":
            self.set_mode("off")

    def status(self) -> SlotStatus:
        """Return the slot's status, with its mode, its guard and the reason for any trip."""
        return self.kernel.slots.status(self.slot)

    def counters(self) -> Counters:
        """Return the hook's counters since its model last changed."""
        if not (counters := self.status().counters):
            raise LakemlError(f"slot {self.slot} has no hook")
        return counters

    def run_workload(self, workload: WorkloadConfig) -> float | None:
        """Run a workload in the present mode. Return the seconds that its command took, if any."""
        with step(f"Running {workload.name} with slot {self.slot} in mode {self._mode}") as show:
            return self.kernel.programs.run_workload(
                workload, lambda event: show(f"{event.values['seconds']:.0f} s")
            )

    def explore(self, probability: float) -> None:
        """Take a random action with this probability, until the hook leaves the mode enforce."""
        self.kernel.slots.explore(self.slot, probability)

    @contextmanager
    def logging(self) -> Iterator[DecisionLog]:
        """Log the slot's decisions and their outcomes during a `with` block."""
        log = DecisionLog(self.kernel, self.slot, self._installed_probe, self._conditions.settings)
        with self.kernel.finally_calling(log.finish):
            yield log

    def record(self, workload: WorkloadConfig) -> pd.DataFrame:
        """Run a workload in the present mode, and return a trace of the slot's decisions."""
        with (
            step(f"Recording the decisions of slot {self.slot} under {workload.name}"),
            self.logging() as log,
            self.kernel.programs.in_background(workload) as has_ended,
        ):
            while not has_ended():
                log.poll_for(POLL_S)
        trace = log.decisions()
        trace.attrs["workload"] = workload.name
        return trace

    def measure(self, workload: WorkloadConfig, mode: str = "shadow") -> Counters:
        """Run a workload in a mode, turn the hook off, and return the counters of that run."""
        before = self.counters()
        self.set_mode(mode)
        self.run_workload(workload)
        self.turn_off()
        return self.counters() - before


@contextmanager
def hook_session(
    kernel: Kernel,
    hook: str | ProbeConfig,
    model: Model | None = None,
    *,
    mode: str = "off",
    guard: bool | Guard = True,
    parameters: ModuleParameters | None = None,
    settings: Mapping[str, str] | None = None,
    tuning: TuningConfig | None = None,
    scored: str | None = None,
    require_empty: bool = False,
) -> Iterator[HookSession]:
    """Claim and set up a hook's slot for a `with` block. Afterwards its modules stay loaded.

    Args:
        kernel: The kernel to use.
        hook: A slot's name, or a probe, whose slot is named like it and is made if need be.
        model: The model to borrow the slot for. With None, the slot keeps what it holds.
        mode: The mode to start in: "off", "shadow" or "enforce".
        guard: True for the default guard, False for none, or limits of your own.
        parameters: The parameters of the hook's module. They take precedence over the model's.
        settings: Other values to set under /proc/sys or /sys, by path.
        tuning: Kernel settings that a real machine gets only if the tuning allows that.
        scored: The condition for the calls to score, in place of the probe's and the model's.
        require_empty: Refuse a slot that holds a model, so as to measure the module's own rule.
    """
    slot, probe = (hook, None) if isinstance(hook, str) else (hook.name, hook)
    values = dict(kernel.settings.allowed_tuning(tuning))
    if parameters:
        parameters.check()
        values |= {**parameters.kernel_settings, **parameters.sysfs()}
    kernel.modules.load(*modules_of_slot(slot))
    with kernel.slots.claimed(slot), ExitStack() as cleanup:
        _check_is_off(kernel, slot)
        session = HookSession(kernel, slot, cleanup, probe, scored, {**values, **(settings or {})})
        if require_empty and session.status().model:
            raise LakemlError(
                f"slot {slot} is in use, and the module's own rule decides only in an empty one: "
                "load the modules afresh"
            )
        if model:
            session.push(model)
        else:
            session.keep_model()
        session.set_guard(guard)
        with kernel.finally_calling(session.turn_off):
            if mode != "off":
                session.set_mode(mode)
            yield session
