"""The live steps of an experiment: load a module, and let a model watch or decide."""

from pathlib import Path

from lakeml.collect.recorder import prepare_workload
from lakeml.config.loading import need
from lakeml.kernel.status import Counters
from lakeml.lab.run import Run
from lakeml.live.shadow import probe_and_tuning, run_enforcing, run_in_shadow
from lakeml.models.model import Model
from lakeml.system.files import PathLike
from lakeml.target.kernel import Kernel
from lakeml.ui.progress import note


def load_module(kernel: Kernel, folder: PathLike) -> None:
    """Build the folder's modules against lakeml's, and load them for as long as the run lasts."""
    kernel.modules.load_project(Path(folder))


def shadow(run: Run, kernel: Kernel, model: Model) -> Counters:
    """Run the workload with the model in shadow, add its live metrics, and return its counters."""
    probe, tuning = probe_and_tuning(run.config, model)
    with prepare_workload(kernel, run.config) as (workload, _):
        counters = run_in_shadow(kernel, model, probe, workload, tuning)
    figures = {"live_agreement": counters.agreement or 0}
    if counters.balanced_accuracy is not None:
        figures["live_balanced_accuracy"] = counters.balanced_accuracy
    name = need(run.config.workload, "workload").name
    run.results.add(name, "lakeml", figures, "fraction", kernel.machine.source)
    return counters


def enforce(run: Run, kernel: Kernel, model: Model) -> None:
    """Run the workload afresh while the model decides under the default guard; add counts."""
    probe, tuning = probe_and_tuning(run.config, model)
    with prepare_workload(kernel, run.config) as (workload, _):
        status = run_enforcing(kernel, model, probe, workload, tuning)
    if status.event:
        note(status.event)
    assert status.counters
    counts = {"overridden": status.counters.overridden, "guard_trips": float(bool(status.trip))}
    name = need(run.config.workload, "workload").name
    run.results.add(name, "lakeml", counts, "count", kernel.machine.source)
