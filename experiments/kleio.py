"""Kleio (Doudali et al., HPDC 2019) and SOL: does learning place pages better in tiered memory?"""

from dataclasses import replace

from lakeml import LakemlError, Model, lab
from lakeml.subsystems.tiering.accesses import load
from lakeml.subsystems.tiering.comparison import Lineup, Simulator, custom_policies, lstm_worker
from lakeml.subsystems.tiering.learning import Learner, rule_model
from lakeml.subsystems.tiering.live import LiveTiers, Placement, check_nodes
from lakeml.subsystems.tiering.params import HotsetConfig, TiersConfig
from lakeml.subsystems.tiering.report import HEADLINE, page


def check_overrides(run: lab.Run, options: TiersConfig) -> None:
    """Refuse the keys that the chosen policies and workload would ignore."""
    if run.config.trace and run.has_kernel:
        raise LakemlError("with a kernel the experiment records its own trace: add target=none")
    if "lakeml" not in options.policies:
        keys = [f"model.{key}" for key in vars(run.config.model) if key != "device"]
        run.refuse(*keys, "quantize", "tiers.min_count", because="tiers.policies lacks lakeml")
        if "kleio" not in options.policies:
            run.refuse("model", because="no policy of tiers.policies trains a model")
    if options.lstm_on != "worker":
        run.refuse("worker", because="tiers.lstm_on is not worker")
    if not run.has_kernel:
        run.refuse("tiers.live_seconds", "tiers.pages_per_second", because="there is no kernel")


def run(run: lab.Run) -> None:
    config, options = run.config, run.params("tiers", TiersConfig)
    hotset = replace(run.params("hotset", HotsetConfig), fast_share=options.fast_share)
    check_overrides(run, options)
    custom, learner = custom_policies(options), Learner(config.model, config.quantize)

    with run.kernel() as kernel:
        # Get a trace of page accesses, and cut it into epochs.
        is_hotset = run.workload.name == "hotset"
        if kernel and is_hotset:
            check_nodes(kernel, hotset)
        path = lab.trace(run, kernel, run.workload.name)
        with lab.step(f"Reading {path}"):
            accesses = load(path, options.epochs)

        # Train lakeml's model on the early epochs.
        early, models = accesses.epochs(options.training_epochs), {}
        capacity = accesses.capacity(options.fast_share)
        for seed in run.seeds if "lakeml" in options.policies else ():
            models[seed] = learner.train(early, capacity, seed, options.min_count)
            run.save_model(models[seed], seed)

        # Score every policy on the later epochs, in the simulator.
        with lstm_worker(run, kernel, options.lstm_on) as worker:
            lineup = Lineup(options, models, custom, config.model.device, worker)
            lab.compare(run, Simulator(options), {path.stem: accesses}, lineup)
        run.results.add_published("paper", "kleio", "share", time_gap_closed=0.8)

        # Run the workload again under the module, which scans as it did for the recording.
        def placements(_: HotsetConfig, seed: int) -> dict[str, Placement]:
            rules = [name for name in ("history", "moving-average") if name in options.policies]
            named: dict[str, Model] = {name: rule_model(name) for name in rules}
            named |= {"lakeml": models[seed]} if models else {}
            return {"first-touch": Placement()} | {name: Placement(named[name]) for name in named}

        live = {}
        if kernel and is_hotset and accesses.sampling["method"] == "bits":
            scans = accesses.sampling["scan_ms"], accesses.scans_per_epoch
            backend = LiveTiers(kernel, *scans, options.live_seconds, options.pages_per_second)
            live = lab.compare(run, backend, {"hotset-live": hotset}, placements)
        elif kernel:
            lab.note("There is no live run: that needs workload=hotset and pages.method=bits")

    report = page(run.results, path.stem, accesses, options, models, live)
    run.finish(report, HEADLINE, options.names)


if __name__ == "__main__":
    lab.main("kleio")
