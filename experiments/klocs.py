"""KLOCs (Kannan et al., ASPLOS 2021): does it pay to tier kernel objects by file and socket?"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from lakeml import LakemlError, lab
from lakeml.subsystems.klocs.backends import (
    LiveBackend,
    Scenario,
    SimulatedBackend,
    sweep_scenarios,
)
from lakeml.subsystems.klocs.params import POLICIES, KlocsConfig, KobjectsConfig
from lakeml.subsystems.klocs.policies import Policy, kind_ablation, score_model, train_model
from lakeml.subsystems.klocs.recordings import split_recordings
from lakeml.subsystems.klocs.report import write_report


def run(run: lab.Run) -> None:
    options, files = run.params("klocs", KlocsConfig), run.params("kobjects", KobjectsConfig)
    if run.config.trace and run.has_kernel:
        raise LakemlError("with a kernel the experiment records its own traces: add target=none")

    with run.kernel() as kernel:
        if live := kernel and LiveBackend(kernel, options, files):
            live.reserve()

        # Each seed holds out one run of the workloads, and trains its model on the other runs.
        training, held_out = split_recordings(run, kernel, options)
        models = {seed: train_model(run, training[seed], seed) for seed in run.seeds}

        def policies(names: Sequence[str]) -> Callable[[Scenario, int], dict[str, Policy]]:
            return lambda _, seed: {
                name: Policy(name, models[seed] if name == "lakeml" else None) for name in names
            }

        simulator, on_stock_kernel = SimulatedBackend(), policies(["naive", "klocs", "lakeml"])
        for name, recordings in held_out.items():
            for seed, recording in recordings.items():
                recording.characterise(run.results)
                score_model(run.results, recording, models[seed])

            # Simulate the paper's kernel, which can move every kind of object.
            base = Scenario(recordings, options.fast_share, options.ratio)
            lab.compare(run, simulator, sweep_scenarios(name, base, options), policies(POLICIES))
            lab.compare(run, simulator, {f"{name}-kinds": base}, kind_ablation())
            for other in ("naive", "nimble"):
                pair = (run.results.values(name, policy, "speedup") for policy in ("klocs", other))
                gains = [
                    lab.Metric(f"over_{other}", ours / theirs, "ratio")
                    for ours, theirs in zip(*pair, strict=True)
                ]
                run.results.add_metrics(name, "klocs", gains, lab.SIMULATED)

            # A stock kernel can move only the page cache. Simulate that, and measure it live.
            stock = replace(base, reported=["cache_fast_share"], page_cache_only=True)
            lab.compare(run, simulator, {f"{name}-stock": stock}, on_stock_kernel)
            if live:
                lab.compare(run, live, {f"{name}-live": stock}, on_stock_kernel)
        if live:
            placement = live.measure_placement()
            run.results.add("files-live", "klocs", placement, "fraction", live.source)

    write_report(run, options, [*held_out])


if __name__ == "__main__":
    lab.main("klocs")
