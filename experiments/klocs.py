"""KLOCs (Kannan et al., ASPLOS 2021): does it pay to tier kernel objects by file and socket?"""

from dataclasses import replace
from pathlib import Path

from lakeml.config.loading import section
from lakeml.config.schema import WorkloadConfig
from lakeml.errors import LakemlError
from lakeml.lab import Run, main
from lakeml.live.session import reserve_slot
from lakeml.models.model import Model
from lakeml.subsystems.klocs import learning, report
from lakeml.subsystems.klocs.live import LiveRig
from lakeml.subsystems.klocs.params import SLOT, KlocsConfig, KobjectsConfig
from lakeml.subsystems.klocs.study import Recording
from lakeml.system.files import bundled_trace
from lakeml.target.kernel import Kernel
from lakeml.target.numa import check_nodes
from lakeml.ui.progress import step

_BUNDLED_RUNS = 3


def _recordings(run: Run, kernel: Kernel | None, options: KlocsConfig) -> list[list[Recording]]:
    """Of each run of the workloads. There are two at least: one to learn from."""
    runs: list[list[Recording]] = []
    for number in range(max(len(run.seeds), 2) if kernel else _BUNDLED_RUNS):
        runs.append([])
        for name in dict.fromkeys(options.workloads):
            if kernel:
                workload = WorkloadConfig(
                    name, script="lakeml.subsystems.klocs.workloads.collected"
                )
                settings = replace(run.config, workload=workload, seed=run.config.seed + number)
                run.record(kernel, path := run.folder / f"traces/{name}-{number}.parquet", settings)
            else:
                path = bundled_trace(f"kobjects-{name}-{number}")
            runs[-1].append(Recording.of(name, path, options))
    return runs


def _run_live(run: Run, rig: LiveRig, tried: list[tuple[Model, list[Recording]]]) -> None:
    source = rig.kernel.machine.source
    with step("Placing a closed file and an active one"):
        run.results.add("files-live", "klocs", rig.placement(), "fraction", source)
    for policy in ("naive", "klocs", "lakeml"):
        for seed, (model, recordings) in zip(run.seeds, tried, strict=True):
            for each in recordings:
                rule, learned = ("klocs", model) if policy == "lakeml" else (policy, None)
                with step(f"Running {each.name} under {policy}, seed {seed}"):
                    it = rig.run(each.name, rule, each.stock_pages, seed, learned)
                shares = {
                    "cache_fast_share": it.fast_accesses / max(it.accesses, 1),
                    "attributed_share": it.attributed_bytes / max(it.tracked_bytes, 1),
                    "metadata_share": it.metadata_bytes / each.whole.peak,
                }
                run.results.add(f"{each.name}-live", policy, shares, "fraction", source)
                moves = {"migrations": float(it.promoted + it.demoted)}
                run.results.add(f"{each.name}-live", policy, moves, "pages", source)


def run(run: Run) -> None:
    config, options = run.config, section(run.config, "klocs", KlocsConfig)
    files = section(config, "kobjects", KobjectsConfig)
    if config.init:
        raise LakemlError("this experiment trains from scratch: leave init= out")
    if config.trace and config.target.name != "none":
        raise LakemlError("with a kernel the experiment records its own traces: add target=none")
    if config.target.name == "none" and not config.trace and len(run.seeds) > _BUNDLED_RUNS:
        raise LakemlError(f"{_BUNDLED_RUNS} runs are bundled: for more seeds, add target=guest")
    own = config.trace and Recording.of(Path(config.trace).stem, Path(config.trace), options)

    with run.kernel() as kernel:
        if kernel:
            check_nodes(kernel, options.fast_node, options.slow_node)
            kernel.modules.load("lakeml_klocs")
            reserve_slot(kernel, SLOT)
            if kernel.slots.status(SLOT).generation:
                raise LakemlError(
                    "slot klocs is in use, and the paper's rule decides only in an empty one: "
                    "load the modules afresh"
                )
        runs, tried = _recordings(run, kernel, options), []
        for seed in run.seeds:
            # Each seed is scored on a run that its model has not seen.
            unseen = [own] if own else runs[(seed - config.seed) % len(runs)]
            with step(f"Learning and simulating, seed {seed}"):
                past = [each.whole for one in runs if one is not unseen for each in one]
                tried.append((model := learning.train(past, seed), unseen))
                for each in unseen:
                    each.characterise(run.results)
                    each.simulate(run.results, model)
        clock = {"tick_ms": options.tick_ms, "cold_ticks": options.cold_ticks}
        tried[0][0].provenance["klocs"] = clock
        tried[0][0].save(run.folder / "model.safetensors")
        if kernel:
            _run_live(run, LiveRig(kernel, options, files), tried)

    names = [each.name for each in tried[0][1]]
    report.add_published(run.results, names)
    shown = [*names, *(f"{name}-live" for name in (*names, "files"))]
    metrics = ["speedup", "speedup_paid", "fast_share", "migrations"]
    metrics += ["attributed_share", "inactive_on_slow", "active_on_fast"]
    run.finish(report.page(run.results, options, names), metrics, workloads=shown)


if __name__ == "__main__":
    main("klocs")
