"""Kleio (Doudali et al., HPDC 2019) and SOL: does learning place pages better in tiered memory?"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from lakeml import LakemlError, Model, lab
from lakeml.subsystems.tiering.accesses import Accesses, load
from lakeml.subsystems.tiering.comparison import Lineup, Simulator, custom_policies, lstm_worker
from lakeml.subsystems.tiering.learning import Learner, deployable, tune_rules
from lakeml.subsystems.tiering.live import (
    LiveProgram,
    LiveTiers,
    Outcome,
    Placement,
    Traffic,
    check_nodes,
)
from lakeml.subsystems.tiering.params import HotsetConfig, TiersConfig
from lakeml.subsystems.tiering.report import HEADLINE, page


def check_overrides(run: lab.Run, options: TiersConfig) -> None:
    """Refuse the keys that the chosen policies and workload would ignore."""
    if run.config.trace and run.has_kernel:
        raise LakemlError("with a kernel the experiment records its own trace: add target=none")
    if "lakeml" not in options.policies:
        keys = [f"model.{key}" for key in vars(run.config.model) if key != "device"]
        run.refuse(*keys, "quantize", because="tiers.policies lacks lakeml")
        if "kleio" not in options.policies:
            run.refuse(
                "model", "tiers.inference_ns", because="no policy of tiers.policies has a model"
            )
    if "kleio" not in options.policies and run.config.model.kind != "network":
        run.refuse("model.device", because="no policy of tiers.policies trains a network")
    if options.lstm_on != "worker":
        run.refuse("worker", because="tiers.lstm_on is not worker")
    if not run.has_kernel:
        keys = ["tiers.live_seconds", "tiers.warm_up_seconds", "tiers.pages_per_second"]
        run.refuse(*keys, because="there is no kernel")
    elif run.workload.name == "hotset":
        run.refuse("tiers.warm_up_seconds", because="hotset is measured from its start")


def has_two_nodes(kernel: lab.Kernel, hotset: HotsetConfig) -> bool:
    """Return whether the kernel has the fast and the slow NUMA node."""
    try:
        check_nodes(kernel, hotset)
    except LakemlError:
        return False
    return True


def run_live(
    run: lab.Run,
    kernel: lab.Kernel,
    accesses: Accesses,
    hotset: HotsetConfig,
    rules: Mapping[str, Model],
    models: Mapping[int, Model],
) -> Mapping[tuple[str, str], Sequence[Outcome | Traffic]]:
    """Run the workload again under the module, which scans as it did for the recording."""
    options, name = run.params("tiers", TiersConfig), f"{run.workload.name}-live"
    sampling = accesses.sampling

    def policies(_: object, seed: int) -> dict[str, Model]:
        named = {**rules, "lakeml": models[seed]} if models else {**rules}
        # first-touch is only a point of reference, so it runs once.
        return {key: named[key] for key in named if key != "first-touch" or seed == run.seeds[0]}

    def placements(_: object, seed: int) -> dict[str, Placement]:
        # hotset itself places its pages as first-touch does.
        named = policies(_, seed)
        return {key: Placement(None if key == "first-touch" else named[key]) for key in named}

    if run.workload.name == "hotset":
        scans = sampling["scan_ms"], accesses.scans_per_epoch
        backend = LiveTiers(kernel, *scans, options.live_seconds, options.pages_per_second, options)
        return lab.compare(run, backend, {name: hotset}, placements)
    nodes, capacity = (hotset.fast_node, hotset.slow_node), accesses.capacity(options.fast_share)
    program = LiveProgram(kernel, sampling["process"], nodes, capacity, options, run.config)
    with lab.prepare_workload(kernel, run.config) as (workload, _):
        return lab.compare(run, program, {name: workload}, policies)


def run(run: lab.Run) -> None:
    config, options = run.config, run.params("tiers", TiersConfig)
    hotset = replace(run.params("hotset", HotsetConfig), fast_share=options.fast_share)
    check_overrides(run, options)
    custom, learner = custom_policies(options), Learner(config.model, config.quantize)

    with run.kernel() as kernel:
        # Get a trace of page accesses, and cut it into epochs.
        if kernel and run.workload.name == "hotset":
            check_nodes(kernel, hotset)
        path = lab.trace(run, kernel, run.workload.name)
        with lab.step(f"Reading {path}"):
            accesses = load(path, options.epochs)
        name = f"{path.stem}-untouched" if options.promote_untouched else path.stem

        # Tune the rules and train lakeml's model, on the early epochs.
        early, models = accesses.epochs(options.training_epochs), {}
        capacity = accesses.capacity(options.fast_share)
        with lab.step("Tuning the rules"):
            rules = tune_rules(early, capacity, options)
        labelled = {str(rule): rule for rule in rules.values()}
        best = lab.best_rule(run, name, labelled, lambda rule: rule.validation_ns)
        for seed in run.seeds if "lakeml" in options.policies else ():
            models[seed] = learner.train(early, capacity, seed, options, best)
            run.save_model(models[seed], seed)

        # Score every policy on the later epochs, in the simulator.
        with lstm_worker(run, kernel, options.lstm_on) as worker:
            lineup = Lineup(options, rules, models, custom, config.model.device, worker)
            lab.compare(run, Simulator(options), {name: accesses}, lineup)
        run.results.add_published("paper", "kleio", "share", time_gap_closed=0.8)

        live: Mapping[tuple[str, str], Sequence[Outcome | Traffic]] = {}
        if kernel and accesses.sampling["method"] == "bits" and has_two_nodes(kernel, hotset):
            run.results.name_best_rule(f"{run.workload.name}-live", str(best))
            baselines = {"first-touch": rules["first-touch"], lab.BEST_RULE: best}
            as_models = {policy: deployable(rule, early) for policy, rule in baselines.items()}
            # The live metric has no inference time, so the live models are chosen without it.
            free, live_models = replace(options, inference_ns=0), dict(models)
            for seed in models:
                if free != options:
                    live_models[seed] = learner.train(early, capacity, seed, free, best)
                run.save_model(live_models[seed], seed, "live")
            live = run_live(run, kernel, accesses, hotset, as_models, live_models)
        elif kernel:
            lab.note("There is no live run: that needs two NUMA nodes and pages.method=bits")

    report = page(run.results, name, accesses, options, models, live)
    leads = [lab.lead(run.results, metric) for metric in ("run_time", "placement_cost")]
    run.finish(report, HEADLINE, options.names, leads=leads)


if __name__ == "__main__":
    lab.main("kleio")
