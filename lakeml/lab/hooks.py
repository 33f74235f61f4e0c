"""The live steps of an experiment: load a module, and let a model watch or decide."""

from pathlib import Path

from lakeml.collect.recorder import info_of, prepared
from lakeml.config.loading import need
from lakeml.lab.run import Run
from lakeml.live.shadow import run_enforcing, run_in_shadow, setup_of
from lakeml.models.model import Model
from lakeml.system.files import PathLike
from lakeml.target.kernel import Kernel
from lakeml.ui.progress import note


def load_module(kernel: Kernel, folder: PathLike) -> None:
    """Build the folder's modules against lakeml's, and load them for as long as the run lasts."""
    kernel.load_users_modules(Path(folder))


def shadow(run: Run, kernel: Kernel, model: Model) -> None:
    """Run the workload afresh with the model in shadow, and add its live figures."""
    probe, tuning = setup_of(run.config, model)
    with prepared(kernel, run.config, info_of(kernel, probe.name)) as workload:
        counters = run_in_shadow(kernel, model, probe, workload, tuning)
    figures = {"live_agreement": counters.agreement or 0}
    if counters.balanced_accuracy is not None:
        figures["live_balanced_accuracy"] = counters.balanced_accuracy
    name = need(run.config.workload, "workload").name
    run.results.add(name, "lakeml", figures, "fraction", kernel.machine.source)


def enforce(run: Run, kernel: Kernel, model: Model) -> None:
    """Run the workload afresh while the model decides under the default guard; add counts."""
    probe, tuning = setup_of(run.config, model)
    with prepared(kernel, run.config, info_of(kernel, probe.name)) as workload:
        status = run_enforcing(kernel, model, probe, workload, tuning)
    if status.event:
        note(status.event)
    assert status.counters
    counts = {"overridden": status.counters.overridden, "guard_trips": float(bool(status.trip))}
    name = need(run.config.workload, "workload").name
    run.results.add(name, "lakeml", counts, "count", kernel.machine.source)
