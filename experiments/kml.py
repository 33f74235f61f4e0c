"""KML (Akgun et al., 2021): does a model that picks the readahead save the device any work?"""

from lakeml import lab
from lakeml.subsystems.readahead.backends import (
    SimulatedBackend,
    choose_workloads,
    open_backend,
    read_given_trace,
)
from lakeml.subsystems.readahead.cross_validation import cross_validate, has_labels
from lakeml.subsystems.readahead.params import MODELS, KmlConfig, PagecacheConfig
from lakeml.subsystems.readahead.policies import score_classifier, train_policy
from lakeml.subsystems.readahead.report import write_report
from lakeml.subsystems.readahead.runs import Policy
from lakeml.subsystems.readahead.sweep import SizeSweep


def run(run: lab.Run) -> None:
    options, trace = run.params("kml", KmlConfig), read_given_trace(run)
    chosen = dict.fromkeys(["default", *options.policies])
    is_labelled = trace is not None and has_labels(trace)
    learned = [name for name in chosen if name in MODELS]
    if is_labelled and not learned:
        learned = list(MODELS)
    if "kml" not in learned:
        run.refuse("model", "quantize", because="kml.policies lacks kml, the only network")

    # Labelled windows, such as KML's published ones, can be classified but not replayed.
    if trace is not None and is_labelled:
        cross_validate(run, trace, learned)
        return
    run.refuse("kml.folds", because="only a trace of labelled windows is cross-validated")
    simulator = SimulatedBackend(run.params("pagecache", PagecacheConfig), options)
    workloads = choose_workloads(run, simulator, trace)

    with open_backend(run, simulator) as backend:
        # Run the four training workloads at each size, and train the classifiers on their windows.
        sweep = SizeSweep(backend, run.config.seed)
        trained = {
            seed: {name: train_policy(run, sweep, name, seed) for name in learned}
            for seed in run.seeds
        }
        confusion = [
            {name: score_classifier(run, sweep, name, policy) for name, policy in named.items()}
            for named in trained.values()
        ]

        # Compare the policies on the same operations, with keys that no model has seen.
        def policies(workload: str, seed: int) -> dict[str, Policy]:
            available = sweep.baselines(workload) | trained[seed]
            return {name: available[name] for name in chosen if name in available}

        outcomes = lab.compare(run, sweep, workloads, policies)

    # Report the fixed sizes too. After a live run, check the simulator against them.
    lab.compare(run, sweep, workloads, sweep.finished_sizes, run.seeds[:1])
    if backend is not simulator and simulator.files.matches_bundled_traces:
        lab.compare(run, simulator, workloads, sweep.finished_sizes, run.seeds[:1])
    write_report(run, sweep, outcomes, confusion[0])


if __name__ == "__main__":
    lab.main("kml")
