"""KML (Akgun et al., 2021): does a model that picks the readahead save the device any work?"""

from lakeml import lab
from lakeml.subsystems.readahead.backends import (
    SimulatedBackend,
    choose_workloads,
    open_backend,
    read_given_trace,
)
from lakeml.subsystems.readahead.classifiers import score_classifier, train_classifier
from lakeml.subsystems.readahead.cross_validation import cross_validate, has_labels
from lakeml.subsystems.readahead.params import CLASSIFIERS, KmlConfig, PagecacheConfig
from lakeml.subsystems.readahead.policies import learn_per_file, save_models
from lakeml.subsystems.readahead.report import write_report
from lakeml.subsystems.readahead.runs import Policy
from lakeml.subsystems.readahead.sweep import SizeSweep


def run(run: lab.Run) -> None:
    options, trace = run.params("kml", KmlConfig), read_given_trace(run)

    # Labelled windows, such as KML's published ones, can be classified but not replayed.
    if trace is not None and has_labels(trace):
        cross_validate(run, trace)
        return
    chosen = options.chosen_policies
    if "kml" not in chosen:
        run.refuse("model", "quantize", because="they configure kml, which kml.policies lacks")
    run.refuse("kml.folds", because="only a trace of labelled windows is cross-validated")
    simulator = SimulatedBackend(run.params("pagecache", PagecacheConfig), options)
    workloads = choose_workloads(run, simulator, trace)

    with open_backend(run, simulator) as backend:
        # lakeml's method: learn each size's outcome in the simulator, and tune the rules there too.
        per_file = learn_per_file(run, simulator)

        # KML's method: run four workloads at each size, and train classifiers on their windows.
        sweep = SizeSweep(backend, run.config.seed)
        classifiers = {
            seed: {
                name: train_classifier(run, sweep, name, seed)
                for name in chosen
                if name in CLASSIFIERS
            }
            for seed in run.seeds
        }
        confusion = [
            {name: score_classifier(run, sweep, name, policy) for name, policy in named.items()}
            for named in classifiers.values()
        ]
        for seed in run.seeds:
            save_models(run, classifiers[seed] | per_file.named(seed), seed, sweep.window_ms)

        # Compare the policies on the same operations, with keys that no model has seen.
        def policies(workload: str, seed: int) -> dict[str, Policy]:
            available = sweep.baselines(workload) | classifiers[seed]
            available |= per_file.for_workload(run, workload, seed)
            return {name: available[name] for name in chosen if name in available}

        outcomes = lab.compare(run, sweep, workloads, policies)

    # Report the fixed sizes too. After a live run, check the simulator against them.
    lab.compare(run, sweep, workloads, sweep.finished_sizes, run.seeds[:1])
    if backend is not simulator:
        recorded = {name: name for name in workloads if simulator.can_replay(name)}
        lab.compare(run, simulator, recorded, sweep.finished_sizes, run.seeds[:1])
    write_report(run, sweep, per_file, outcomes, confusion[0])


if __name__ == "__main__":
    lab.main("kml")
