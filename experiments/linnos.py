"""LinnOS in a closed loop, as in LAKE: does a model route and hedge reads better than a rule?"""

from lakeml import lab
from lakeml.subsystems.blockio.backends import open_drives
from lakeml.subsystems.blockio.drives import Outcome
from lakeml.subsystems.blockio.loop_report import add_lake_means, loop_page
from lakeml.subsystems.blockio.params import MODELS, NETWORKS, LoopConfig
from lakeml.subsystems.blockio.policies import Trainer, choose_policies
from lakeml.subsystems.blockio.scenarios import load_scenarios


def run(run: lab.Run) -> None:
    params = run.params("loop", LoopConfig)
    if "lakeml" not in params.policies:
        run.refuse("model", because="it configures the policy lakeml, which loop.policies omits")
    if not set(params.policies) & set(NETWORKS):
        run.refuse("quantize", "loop.epochs", because="loop.policies lists no network")
    if not set(params.policies) & set(MODELS):
        keys = ("loop.inference_ns", "offload", "worker")
        run.refuse(*keys, because="no policy in loop.policies has a model")
    if not set(params.policies) & {*MODELS, lab.BEST_RULE}:
        run.refuse("loop.rows", because="no policy in loop.policies learns from rows")
    if not set(params.policies) & {"hedge", lab.BEST_RULE, "lakeml"}:
        run.refuse("loop.copy_mbps", because="no policy in loop.policies hedges")

    outcomes: dict[tuple[str, str], list[Outcome]] = {}
    with open_drives(run, params) as drives:
        names = choose_policies(run, params, drives.policies)
        scenarios = load_scenarios(run, drives.capacity_bytes, drives.max_seconds)
        for scenario in scenarios:
            # Record the training requests, and tune the rules and the models' hyperparameters.
            trainer = Trainer(run, drives, scenario, names)

            # For each seed, fit the models, and replay other requests under every policy.
            outcomes |= lab.compare(run, drives, {scenario.name: scenario}, trainer.fit_policies)
            add_lake_means(run.results, scenario)

    page = loop_page(run.results, outcomes, scenarios, drives.source)
    leads = [lab.lead(run.results, "mean_latency", [scenario.name]) for scenario in scenarios]
    run.finish(page, ["mean_latency", "p99_latency", "extra_reads", "rerouted"], leads=leads)


if __name__ == "__main__":
    lab.main("linnos")
