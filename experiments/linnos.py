"""LinnOS in a closed loop, as in LAKE: does rerouting the reads predicted slow cut latency?"""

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
        keys = ("loop.rows", "loop.inference_ns", "offload", "worker")
        run.refuse(*keys, because="no policy in loop.policies has a model")

    outcomes: dict[tuple[str, str], list[Outcome]] = {}
    with open_drives(run, params) as drives:
        names = choose_policies(run, params, drives.policies)
        scenarios = load_scenarios(run, drives.capacity_bytes, drives.max_seconds)
        for scenario in scenarios:
            # Record a run without rerouting, and choose each model's hyperparameters on it.
            with lab.step(f"Recording {scenario.name} to learn from"):
                trace = drives.record(scenario, run.config.seed)
            trainer = Trainer(run, scenario, trace, names)

            # For each seed, fit the models, and replay other requests under every policy.
            outcomes |= lab.compare(run, drives, {scenario.name: scenario}, trainer.fit_policies)
            add_lake_means(run.results, scenario)

    page = loop_page(run.results, outcomes, scenarios, drives.source)
    run.finish(page, ["mean_latency", "p99_latency", "rerouted"])


if __name__ == "__main__":
    lab.main("linnos")
