"""Can a model predict a probe's label? Record, train, compare with baselines, and score live."""

from pathlib import Path

from lakeml import Dataset, LakemlError, dataset, lab
from lakeml.lab.probe_report import NO_HISTORY, headline, probe_page


def _given_dataset(run: lab.Run) -> Dataset | None:
    """Return the dataset of trace=, if there is one. Refuse bad input before a guest boots."""
    data = None
    if run.config.trace:
        # With probe= too, that probe's history and label are computed over the recorded events.
        data = dataset(Path(run.config.trace), run.task, probe=run.config.probe)
    elif not (run.probe.label or run.task.label):
        raise LakemlError(f"probe {run.probe.name} has nothing to predict: give it a `label`")
    if run.has_kernel and not run.config.workload:
        raise LakemlError(
            "workload is not set: add workload=NAME, one that `lakeml list workload` shows, or "
            "workload=command workload.command='...'"
        )
    return data


def run(run: lab.Run) -> None:
    given = _given_dataset(run)
    with run.kernel() as kernel:
        # Record the probe under the workload, unless a trace is given.
        data = given or dataset(lab.trace(run, kernel), run.task)
        present = [name for name in data.features if name not in data.history_features]

        # Train on the earlier rows, and score every policy on the later ones.
        importances = []
        for seed in run.seeds:
            policies = {"lakeml": lab.train(run, data, seed)}
            importances.append(lab.importance(policies["lakeml"], data, seed))
            if data.history_features and present:
                policies[NO_HISTORY] = lab.train(run, data.with_features(present), seed, NO_HISTORY)
            for name, policy in (policies | lab.baselines(data, seed)).items():
                lab.score(run, data, name, policy)

        # Run the workload afresh, while the kernel computes the features and scores the best model.
        live = lab.shadow(run, kernel, run.best_model()) if kernel else None

    metrics = headline(data)
    lead = lab.lead(run.results, metrics[0], higher_is_better=not data.is_regression)
    run.finish(probe_page(run, data, importances, live), metrics, leads=[lead])


if __name__ == "__main__":
    lab.main("probe")
