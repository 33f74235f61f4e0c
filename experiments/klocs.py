"""KLOCs (Kannan et al., ASPLOS 2021): does it pay to tier kernel objects by file and socket?"""

from dataclasses import replace

from lakeml import LakemlError, lab
from lakeml.subsystems.klocs.backends import (
    LiveBackend,
    SimulatedBackend,
    paper_scenario,
    sweep_scenarios,
)
from lakeml.subsystems.klocs.learning import score_model, train_policy
from lakeml.subsystems.klocs.params import KlocsConfig, KobjectsConfig
from lakeml.subsystems.klocs.policies import LIVE_POLICIES, Policy, kind_ablation, tuned_policies
from lakeml.subsystems.klocs.recordings import Scenario, base_scenarios, split_recordings
from lakeml.subsystems.klocs.report import write_report


def add_paper_ratios(results: lab.Results, workload: str) -> None:
    """Add the figures that the paper claims: its rule's gains, if migrations are free."""
    for other in ("naive", "nimble"):
        pair = (results.values(workload, policy, "speedup") for policy in ("klocs-paper", other))
        gains = [
            lab.Metric(f"over_{other}", ours / theirs, "ratio")
            for ours, theirs in zip(*pair, strict=True)
        ]
        results.add_metrics(workload, "klocs-paper", gains, lab.SIMULATED)


def run(run: lab.Run) -> None:
    options, files = run.params("klocs", KlocsConfig), run.params("kobjects", KobjectsConfig)
    if run.config.trace and run.has_kernel:
        raise LakemlError("with a kernel the experiment records its own traces: add target=none")

    with run.kernel() as kernel:
        if live := kernel and LiveBackend(kernel, options, files):
            live.reserve()

        # Each seed is scored on one run of the workloads, tuned on one, and trained on the rest.
        parts = split_recordings(run, kernel, options)
        learned = {
            seed: train_policy(run, options, part.training, part.validation, seed)
            for seed, part in parts.items()
        }

        def policies(scenario: Scenario, seed: int) -> dict[str, Policy]:
            return tuned_policies(run, scenario, seed, learned[seed])

        def live_policies(scenario: Scenario, seed: int) -> dict[str, Policy]:
            tuned = policies(scenario, seed)
            return {name: tuned[name] for name in LIVE_POLICIES}

        simulator, workloads = SimulatedBackend(), base_scenarios(parts, options)
        for stock in workloads:
            for seed, split in stock.splits.items():
                split.test.characterise(run.results)
                score_model(run.results, split.test, learned[seed])

            # A stock kernel can move only the page cache. The paper's can move every object.
            paper = paper_scenario(stock)
            scenarios = [stock, *sweep_scenarios(stock, options), paper]
            lab.compare(
                run, simulator, {scenario.name: scenario for scenario in scenarios}, policies
            )
            add_paper_ratios(run.results, paper.name)
            kinds = replace(paper, name=f"{stock.name}-kinds", reported=["speedup"])
            lab.compare(run, simulator, {kinds.name: kinds}, kind_ablation())
            if live:
                real = replace(stock, name=f"{stock.name}-live")
                lab.compare(run, live, {real.name: real}, live_policies)
        if live:
            placement = live.measure_placement()
            run.results.add("files-live", "klocs", placement, "fraction", live.source)

    write_report(run, options, [scenario.name for scenario in workloads])


if __name__ == "__main__":
    lab.main("klocs")
