"""Kleio (Doudali et al., HPDC 2019) and SOL: what does learning earn in placing pages in tiers?"""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from lakeml.config.loading import need, section
from lakeml.errors import LakemlError
from lakeml.lab import Run, main
from lakeml.offload.caller import started
from lakeml.offload.options import WorkerConfig
from lakeml.subsystems.tiering import live, report, shared
from lakeml.subsystems.tiering.accesses import load
from lakeml.subsystems.tiering.params import HotsetConfig, TiersConfig
from lakeml.subsystems.tiering.study import Study, custom_policy
from lakeml.system.files import bundled_trace
from lakeml.target.kernel import Kernel
from lakeml.target.numa import check_nodes
from lakeml.ui.progress import note, step


def _run_live(
    run: Run, kernel: Kernel, study: Study, hotset: HotsetConfig
) -> dict[str, live.Outcome]:
    """With the scans and the epochs that the models learned from. Returns the first seed's runs."""
    options = study.options
    first: dict[str, live.Outcome] = {}
    scan_ms = study.accesses.attrs["config"]["sampling"]["scan_ms"]
    rig = live.LiveRig(
        kernel, hotset, scan_ms, study.accesses.scans_an_epoch, options.pages_per_second
    )
    rules = {name: shared.rule_model(name) for name in shared.RULES if name in options.policies}
    for seed in run.seeds:
        ours = {"lakeml": study.models[seed]} if study.models else {}
        for name, model in ({"first-touch": None} | rules | ours).items():
            with step(f"Running {live.NAME} under {name}, seed {seed}"):
                outcome = rig.run(model, options.live_seconds, seed + 1)
            first.setdefault(name, outcome)
            counts = {"migrations": float(outcome.migrations), "fast_pages": outcome.fast_pages}
            source = kernel.machine.source
            run.results.add(
                f"{live.NAME}-live", name, {"hit_rate": outcome.hit_rate}, "fraction", source
            )
            run.results.add(f"{live.NAME}-live", name, counts, "pages", source)
    return first


def run(run: Run) -> None:
    config, options = run.config, section(run.config, "tiers", TiersConfig)
    hotset = replace(section(config, live.NAME, HotsetConfig), fast_share=options.fast_share)
    workload = need(config.workload, "workload").name
    worker = section(config, "worker", WorkerConfig)
    if config.init:
        raise LakemlError("this experiment trains from scratch: leave init= out")
    if config.trace and config.target.name != "none":
        raise LakemlError("with a kernel the experiment records its own trace: add target=none")
    if workload != live.NAME and config.target.name == "none":
        raise LakemlError(
            f"workload {workload} has to be recorded: add target=guest, or give trace="
        )
    for name, spec in options.custom.items():
        custom_policy(name, spec)

    with run.kernel() as kernel:
        is_live = kernel is not None and workload == live.NAME
        if kernel:
            if is_live:
                check_nodes(kernel, hotset.fast_node, hotset.slow_node)
            path = run.folder / f"{workload}.parquet"
            run.record(kernel, path)
        else:
            path = Path(config.trace or bundled_trace(need(run.experiment.bundled_trace, "trace")))

        # Learn from the early epochs, and score every policy on the later ones.
        with step(f"Reading {path}"):
            accesses = load(path, options.epochs)
        study = Study(path.stem, accesses, options, run.results, config.model.device)
        with ExitStack() as stack:
            if options.lstm_on == "worker":
                caller = stack.enter_context(started(kernel, worker))
                study.worker, run.versions["worker"] = (
                    (caller, run.folder / "models"),
                    caller.device,
                )
            study.run(run.seeds)
        for seed, model in study.models.items():
            if scan_ms := accesses.attrs.get("config", {}).get("sampling", {}).get("scan_ms"):
                model.provenance["tiering"] |= {
                    "scan_ms": scan_ms,
                    "scans": accesses.scans_an_epoch,
                }
            model.save(run.folder / "models" / f"seed{seed}.safetensors")
            if seed == config.seed:
                model.save(run.folder / "model.safetensors")
        run.results.add(
            "paper", "kleio", {"time_gap_closed": report.PUBLISHED_GAP}, "share", "published"
        )

        # Only hotset can tell where each of its accesses went, and the module sees only bits.
        outcomes = {}
        if kernel and is_live and accesses.attrs["config"]["sampling"]["method"] == "bits":
            outcomes = _run_live(run, kernel, study, hotset)
        elif kernel:
            note("There is no live run: that takes workload=hotset and pages.method=bits")
        source = kernel.machine.source if kernel else "simulated"

    run.finish(report.page(study, outcomes, source), report.HEADLINE, report.shown(study))


if __name__ == "__main__":
    main("kleio")
