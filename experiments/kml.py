"""KML (Akgun et al., 2021): does a model that picks the readahead save the device any work?"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pandas as pd

from lakeml.config.loading import section
from lakeml.config.schema import check_names
from lakeml.data.datasets import about, read_source
from lakeml.data.trace import TraceInfo
from lakeml.errors import LakemlError
from lakeml.lab import Run, main
from lakeml.models.job import check_precision
from lakeml.subsystems.readahead import kml, learning, published, report
from lakeml.subsystems.readahead.live import open_rig
from lakeml.subsystems.readahead.params import (
    CHANGING,
    MODELS,
    POLICIES,
    WORKLOADS,
    KmlConfig,
    PagecacheConfig,
)
from lakeml.subsystems.readahead.rig import Policy, Rig
from lakeml.subsystems.readahead.simulator import Accesses, Simulator, is_recorded
from lakeml.subsystems.readahead.study import Study, scope_of


def _cross_validate(run: Run, options: KmlConfig, trace: pd.DataFrame, path: Path) -> None:
    """Windows that come with their classes can be classified, but not replayed."""
    with about(path):
        rows = published.checked(trace, options.folds)
    source = TraceInfo.of(trace).results_source
    for name in [name for name in options.policies if name in MODELS] or MODELS:
        for split in published.SPLITS:
            for seed in run.seeds:
                scored = []
                for known, held in published.folds_of(rows, split, options.folds, seed):
                    model = learning.fit(name, known, run.config, seed)
                    scored.append(held.assign(said=model.predict(held)))
                published.add(run.results, path.stem, name + split, pd.concat(scored), source)
        model.save(run.folder / "models" / f"{name}.safetensors")
    if len(rows) == published.SHIPPED_WINDOWS:
        shipped = {"right": float(published.SHIPPED_RIGHT)}
        run.results.add(path.stem, "kml-shipped", shipped, "windows", "published")
    run.finish(published.page(run.results, rows, options.folds), published.HEADLINE)


@contextmanager
def _rig(run: Run, simulator: Simulator) -> Iterator[Rig]:
    with run.kernel() as kernel:
        if kernel:
            with open_rig(kernel, simulator.files, simulator.options, run.config.seed) as rig:
                yield rig
        else:
            yield simulator


def _compare(run: Run, study: Study, workloads: list[str]) -> None:
    # Sweep the training workloads: that gives each class its size, and the windows to learn from.
    class_kib, wanted = study.class_kib(), dict.fromkeys(["default", *study.options.policies])
    for seed in run.seeds:
        policies = {"default": Policy(study.rig.default_kib), "best-fixed": study.best_fixed()}
        for name in (name for name in wanted if name in MODELS):
            rows = study.labelled(scope_of(name), training=True)
            model = learning.fit(name, rows, run.config, seed)
            model.provenance["readahead"] = {"kib": class_kib, "window_ms": study.rig.window_ms}
            if seed == study.seed:
                model.save(run.folder / "models" / f"{name}.safetensors")
            study.score_model(name, model)
            policies[name] = Policy(model=model, scope=scope_of(name), class_kib=class_kib)

        # Every policy does the same operations, with keys that no model has seen.
        for workload in workloads:
            for name in wanted:
                if name != "oracle":
                    study.score(workload, name, policies[name], seed)
                elif workload != CHANGING:  # No one size is right for all of its phases.
                    study.score(workload, name, study.oracle(workload), seed)


def run(run: Run) -> None:
    config, options = run.config, section(run.config, "kml", KmlConfig)
    simulator = Simulator(section(config, "pagecache", PagecacheConfig), options)
    check_precision(config.quantize.precision)
    if config.init:
        raise LakemlError("this experiment trains from scratch: give init= to `lakeml train`")
    workloads = (
        [config.workload.name] if config.workload else list(dict.fromkeys(options.workloads))
    )
    check_names("workload", workloads, WORKLOADS)
    if config.trace:
        path, trace = Path(config.trace), read_source(config.trace)
        if {*kml.FEATURES, "label"} <= set(trace.columns):
            _cross_validate(run, options, trace, path)
            return
        if config.target.name != "none":
            raise LakemlError(f"{path}: only the simulator replays a trace: add target=none")
        workloads = [path.name if path.stem in WORKLOADS else path.stem]
        with about(path):
            simulator.own[workloads[0]] = Accesses(trace)
    if config.target.name == "none" and not is_recorded(simulator.files):
        raise LakemlError(
            "the bundled recordings fix pagecache.data_mib, .operations and .engine: "
            "leave those alone, or add target=guest"
        )

    with _rig(run, simulator) as rig:
        study = Study(rig, options, run.results, config.seed)
        _compare(run, study, workloads)

    # Where the kernel ran the programs that were recorded, hold the simulator against it.
    swept = study.score_sweeps(workloads)
    if rig is not simulator and is_recorded(simulator.files):
        twin = replace(study, rig=simulator, outcomes={}, _runs={})
        for workload, kib in swept:
            twin.score(workload, f"fixed-{kib}kib", Policy(kib), config.seed)
    run.finish(report.page(study), report.HEADLINE, POLICIES)


if __name__ == "__main__":
    main("kml")
