"""Wave (Humphries et al.): can a policy outside the kernel schedule in microseconds?"""

from lakeml.config.loading import section
from lakeml.errors import LakemlError
from lakeml.lab import Run, main
from lakeml.subsystems.tiering import accesses, shared
from lakeml.subsystems.tiering.live import NAME, LiveRig
from lakeml.subsystems.tiering.params import HotsetConfig, TiersConfig
from lakeml.subsystems.wave import live, report
from lakeml.subsystems.wave.params import WaveConfig
from lakeml.subsystems.wave.policies import Scheduler
from lakeml.subsystems.wave.study import Study
from lakeml.target.kernel import Kernel
from lakeml.target.numa import check_nodes
from lakeml.ui.progress import step


def _schedule_live(run: Run, kernel: Kernel, options: WaveConfig) -> None:
    with live.rpc_rig(kernel, options, run.folder) as rig:
        with step("Timing RocksDB's requests"):
            rig.learn(run.config.seed)
        for seed in run.seeds:
            for policy in ("kernel", *options.policies, *options.custom):
                with step(f"Serving RocksDB under {policy}, seed {seed}"):
                    outcome = rig.run(policy, seed)
                tails = {"get_p99": outcome.p99_us(), "range_p99": outcome.p99_us(of_gets=False)}
                tails["mean"] = float(outcome.latency_us.mean())
                run.results.add("rocksdb-live", policy, tails, "us", kernel.machine.source)


def _tier_live(run: Run, kernel: Kernel, options: WaveConfig, hotset: HotsetConfig) -> None:
    """lakeml's model learns from a recording of another run."""
    tiers, path = TiersConfig(), run.folder / "models/memory.safetensors"
    run.record(kernel, trace := run.folder / f"{NAME}.parquet")
    past = accesses.load(trace, run.config.sections["epochs"])
    shared.train(past.epochs(), hotset.fast_pages, tiers.min_count, run.config.seed).save(path)
    scan_ms = past.attrs["config"]["sampling"]["scan_ms"]
    rig = LiveRig(kernel, hotset, scan_ms, past.scans_an_epoch, tiers.pages_per_second)
    for seed in run.seeds:
        for policy in ("first-touch", "sol", "lakeml"):
            with step(f"Running {NAME} under {policy}, seed {seed}"):
                if policy == "first-touch":
                    outcome = rig.run(None, options.live_seconds, seed + 1)
                else:
                    model = path if policy == "lakeml" else None
                    outcome = live.tier(rig, policy, model, options.live_seconds, seed + 1)
            figures = {"hit_rate": outcome.hit_rate}
            run.results.add(f"{NAME}-live", policy, figures, "fraction", kernel.machine.source)


def run(run: Run) -> None:
    options = section(run.config, "wave", WaveConfig)
    hotset = section(run.config, NAME, HotsetConfig)
    if run.config.trace or run.config.init:
        raise LakemlError("this experiment makes its own requests: leave trace= and init= out")
    for spec in options.custom.values():
        Scheduler(spec, 1)

    # Before a guest boots, so that the machine is quiet.
    for seed in run.seeds:
        study = Study(options, run.results, seed)
        for part in dict.fromkeys(options.parts):
            with step(f"Seed {seed}: {part}"):
                getattr(study, part)()
        if seed == run.config.seed and "varied" in study.models:
            study.models["varied"].save(run.folder / "model.safetensors")
    report.add_published(run.results, options)

    with run.kernel() as kernel:
        if kernel:
            kernel.programs.check_has_lakeml("an agent")
            if "sol" in options.parts:
                check_nodes(kernel, hotset.fast_node, hotset.slow_node)
            kernel.modules.load()
            _schedule_live(run, kernel, options)
            if "sol" in options.parts:
                _tier_live(run, kernel, options, hotset)

    shown = ["ladder", "mixed", "decision-coherent", "rocksdb-live", f"{NAME}-live"]
    metrics = ["saturation", "host_ns", "get_p99", "hit_rate"]
    shown = shown if run.results.frame().workload.isin(shown).any() else []
    run.finish(report.page(run.results, options), metrics, workloads=shown)


if __name__ == "__main__":
    main("wave")
