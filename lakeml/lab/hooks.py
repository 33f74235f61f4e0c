"""The live steps of an experiment: load a module, and run a model in shadow or enforcing."""

from pathlib import Path

from lakeml.collect.recorder import prepare_workload
from lakeml.config.schema import ProbeConfig, TuningConfig
from lakeml.kernel.status import Counters
from lakeml.lab.run import Run
from lakeml.live.shadow import (
    bpf_slot_of,
    probe_and_tuning,
    run_enforcing,
    run_in_bpf_slot,
    run_in_shadow,
)
from lakeml.models.model import Model
from lakeml.models.scoring import metric_unit
from lakeml.system.files import PathLike
from lakeml.target.kernel import Kernel
from lakeml.ui.progress import note


def load_module(kernel: Kernel, folder: PathLike) -> None:
    """Build a folder's kernel modules, and load them for as long as the run lasts.

    The folder needs a ``Kbuild``, in which ``$(LAKEML)`` is the path of lakeml's built modules.
    If a different build of your modules is loaded, replace it, or raise if it is in use.
    """
    kernel.modules.load_project(Path(folder))


def _hook_and_tuning(run: Run, model: Model) -> tuple[ProbeConfig | str, TuningConfig | None]:
    if slot := bpf_slot_of(run.config, model):
        return slot, run.config.tuning
    return probe_and_tuning(run.config, model)


def shadow(run: Run, kernel: Kernel, model: Model) -> Counters:
    """Run the workload with the model in shadow, and return the hook's counters.

    The results get ``live_agreement`` and ``live_balanced_accuracy`` for the policy ``lakeml``,
    or ``live_mae`` and ``live_r2`` if the model is a regression.
    """
    hook, tuning = _hook_and_tuning(run, model)
    with prepare_workload(kernel, run.config) as (workload, source):
        if isinstance(hook, str):
            counters = run_in_bpf_slot(kernel, model, hook, workload, tuning)
        else:
            counters = run_in_shadow(kernel, model, hook, workload, tuning)
    for name in ("agreement", "balanced_accuracy", "mae", "r2"):
        if (score := getattr(counters, name)) is not None:
            run.results.add(
                run.workload.name, "lakeml", {f"live_{name}": score}, metric_unit(name), source
            )
    return counters


def enforce(run: Run, kernel: Kernel, model: Model) -> None:
    """Run the workload once while the model decides, under the default guard.

    The results get the counts ``overridden`` and ``guard_trips`` for the policy ``lakeml``.
    """
    hook, tuning = _hook_and_tuning(run, model)
    with prepare_workload(kernel, run.config) as (workload, source):
        status = run_enforcing(kernel, model, hook, workload, tuning)
    if status.event:
        note(status.event)
    assert status.counters
    counts = {"overridden": status.counters.overridden, "guard_trips": float(bool(status.trip))}
    run.results.add(run.workload.name, "lakeml", counts, "count", source)
