"""Wave (Humphries et al.): can a policy outside the kernel schedule in microseconds?"""

from functools import partial

from lakeml import lab
from lakeml.subsystems.tiering.accesses import load
from lakeml.subsystems.tiering.learning import Learner, deployable, tune_rules
from lakeml.subsystems.tiering.live import LiveTiers, Placement, check_nodes
from lakeml.subsystems.tiering.params import HotsetConfig, TiersConfig
from lakeml.subsystems.tiering.sol import SAMPLING, loop_ms, page_out_shares
from lakeml.subsystems.wave.live import live_rocksdb, memory_agent
from lakeml.subsystems.wave.params import WaveConfig
from lakeml.subsystems.wave.parts import Simulator, add_sol_times, add_timings, add_vm_gains, trials
from lakeml.subsystems.wave.policies import check_policies
from lakeml.subsystems.wave.report import add_published, page
from lakeml.subsystems.wave.workloads import service_times


def schedule_live(run: lab.Run, kernel: lab.Kernel, options: WaveConfig) -> None:
    """Serve RocksDB under each policy, after timing some requests for the model to learn from."""
    with live_rocksdb(kernel, options, run.folder) as backend:
        with lab.step("Timing RocksDB's requests"):
            data = backend.calibrate(run.config.seed)
        if "lakeml" in options.policies:
            lab.train(run, data, run.config.seed, "live")
        policies = {name: name for name in ("kernel", *options.policies, *options.custom)}
        lab.compare(
            run, backend, {"rocksdb-live": run.folder / "models/live.safetensors"}, policies
        )


def tier_live(run: lab.Run, kernel: lab.Kernel, options: WaveConfig, learner: Learner) -> None:
    """Place hotset's pages by agents: SOL, and a model and a rule that are tuned on a recording."""
    hotset, seed = run.params("hotset", HotsetConfig), run.config.seed
    past = load(lab.trace(run, kernel, "hotset"), run.config.sections["epochs"])
    # The agents are compared by their hit rates, so the model is chosen as if nothing else cost.
    by_hits = TiersConfig(migration_ns=0, inference_ns=0)
    epochs, capacity = past.epochs(), hotset.fast_pages
    rules = {str(rule): rule for rule in tune_rules(epochs, capacity, by_hits).values()}
    best = lab.best_rule(run, "hotset-live", rules, lambda rule: rule.validation_ns)
    run.save_model(learner.train(epochs, capacity, seed, by_hits, best), seed, "memory")
    run.save_model(deployable(best, epochs), seed, "memory-rule")

    agent = partial(memory_agent, kernel)
    placements = {
        "first-touch": Placement(),
        "sol": Placement(agent=partial(agent, "sol"), sampling=SAMPLING),
    }
    for policy, name in (("lakeml", "memory"), (lab.BEST_RULE, "memory-rule")):
        model = run.folder / f"models/{name}.safetensors"
        placements[policy] = Placement(agent=partial(agent, "lakeml", model))
    backend = LiveTiers(
        kernel, past.sampling["scan_ms"], past.scans_per_epoch, options.live_seconds
    )
    lab.compare(run, backend, {"hotset-live": hotset}, placements)


def run(run: lab.Run) -> None:
    options, hotset = run.params("wave", WaveConfig), run.params("hotset", HotsetConfig)
    check_policies(options.custom.values(), run.config.model.loss)
    tables = trials(options)
    learned = {table["lakeml"].requests for table in tables.values() if "lakeml" in table}
    if not learned and not (run.has_kernel and "lakeml" in options.policies):
        run.refuse("model", "quantize", because="no chosen part runs the policy lakeml")
    if not (run.has_kernel and "sol" in options.parts):
        keys = ("wave.memory_model", "wave.memory_precision", "epochs", "hotset", "pages", "probe")
        run.refuse(*keys, "workload", "tuning", because="only a live run of the part sol uses it")
    learner = Learner.load(options.memory_model, options.memory_precision)

    # Time the native code first, while no guest is running.
    for seed in run.seeds:
        with lab.step(f"Timing natively, seed {seed}"):
            if "micro" in options.parts:
                add_timings(run.results, options)
            if "vms" in options.parts:
                add_vm_gains(run.results, options)
            if "sol" in options.parts:
                add_sol_times(run.results, options.sol_gib, partial(loop_ms, seed=seed))
                shares = page_out_shares(load(lab.trace(run, None), 20).epochs(), seed)
                run.results.add("sol", "sol", shares, "fraction", lab.SIMULATED)

    # Learn service times from one set of requests. The main model is that of `varied`.
    models = {
        (kind, seed): lab.train(
            run, service_times(kind, options, seed), seed, "" if kind == "varied" else kind
        )
        for kind in sorted(learned)
        for seed in run.seeds
    }

    # Simulate the schedulers on another set, and put the paper's figures beside ours.
    simulator = Simulator(options, models)
    lab.compare(run, simulator, tables, partial(simulator.with_best_rule, run))
    add_published(run.results, options)

    # With a kernel, run real agents too.
    with run.kernel() as kernel:
        if kernel:
            if "sol" in options.parts:
                check_nodes(kernel, hotset)
            schedule_live(run, kernel, options)
            if "sol" in options.parts:
                tier_live(run, kernel, options, learner)

    shown = ["ladder", "mixed", "decision-coherent", "rocksdb-live", "hotset-live"]
    shown = shown if run.results.frame().workload.isin(shown).any() else []
    headline = ["saturation", "host_ns", "get_p99", "hit_rate"]
    leads = [lab.lead(run.results, "get_p99", [workload]) for workload in ("mixed", "varied")]
    run.finish(page(run.results, options), headline, workloads=shown, leads=leads)


if __name__ == "__main__":
    lab.main("wave")
