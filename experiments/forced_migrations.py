"""Pinto Larrea's thesis (UTEC 2024): can a network predict that a cache-hot task is moved?"""

from lakeml import lab
from lakeml.subsystems.sched.backends import score_live
from lakeml.subsystems.sched.forced_report import forced_page
from lakeml.subsystems.sched.params import ForcedConfig
from lakeml.subsystems.sched.policies import score_on_test_runs, score_shuffled
from lakeml.subsystems.sched.recordings import pooled_dataset, read_pairs, record_pairs

# The thesis's means over its five workloads, for the network that it put into the kernel.
PUBLISHED = {
    "forced_now": {"balanced_accuracy": 0.974, "live_balanced_accuracy": 0.961},
    "forced_later": {"balanced_accuracy": 0.924},
}


def run(run: lab.Run) -> None:
    # Refuse a bad config or input file before a guest boots.
    options = run.params("forced", ForcedConfig)
    workloads, pairs = options.load_workloads(run.config.workload), read_pairs(run)
    timed = [
        workload for workload in workloads if options.ab and (workload.job or workload.command)
    ]
    if timed:
        lab.check_ab_test(run, workloads=timed)
    else:
        run.refuse("ab", because="forced.ab is false, or no workload has a job")
    if run.config.workload:
        run.refuse("forced.workloads", because="workload= names the only workload")

    with run.kernel() as kernel:
        # Record each workload twice, unless recordings are given.
        if kernel:
            lab.reserve_slot(kernel, run.probe.name)
            pairs = pairs or record_pairs(run, kernel, workloads)

        # Our protocol: train on the first runs of all workloads, and score on the second runs.
        data = pooled_dataset(pairs, run.task)
        models = {seed: lab.train(run, data, seed) for seed in run.seeds}
        score_on_test_runs(run, pairs, data, models)

        # The thesis's protocol: balance the classes of one run, shuffle it, and split it.
        score_shuffled(run, pairs, options.shuffled_batch_size)
        run.results.add_published("paper", "thesis", "fraction", **PUBLISHED.get(run.task.name, {}))

        # Score the best model live, and time its hook. As in the thesis, only the model that moves
        # tasks early also enforces.
        ab = None
        if kernel:
            score_live(run, kernel, workloads)
        if kernel and timed:
            ab = lab.ab_test(run, kernel, run.best_model(), timed, enforce=run.task.foresees)
            run.results.add_published("paper", "thesis", "ratio", latency_ratio=27)

    page = forced_page(run, pairs, ab)
    run.finish(page, ["balanced_accuracy", "pr_auc", "live_balanced_accuracy"])


if __name__ == "__main__":
    lab.main("forced_migrations")
