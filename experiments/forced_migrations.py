"""Pinto Larrea's thesis (UTEC 2024): can a network predict that a cache-hot task is moved?"""

from lakeml import lab
from lakeml.subsystems.sched.backends import probe_for, score_live, time_enforcing
from lakeml.subsystems.sched.forced_report import accuracy_lead, forced_page
from lakeml.subsystems.sched.params import ForcedConfig
from lakeml.subsystems.sched.policies import compare_policies, score_shuffled
from lakeml.subsystems.sched.recordings import read_pairs, record_pairs, sets_of_calls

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
    foresees = run.task.foresees
    if not foresees:
        run.refuse("forced.history", "forced.stock_workload", because="task is not forced_later")
    if run.config.trace:
        run.refuse("forced.stock_workload", because="trace= takes the place of the recordings")
    stock = read_pairs(run, stock=True) if foresees else []
    stock_workloads = options.load_stock_workloads() if foresees else []

    with run.kernel() as kernel:
        # Record each workload twice, unless recordings are given. If the scheduler is tuned, also
        # record one under its stock settings.
        if kernel:
            lab.reserve_slot(kernel, run.probe.name)
        if kernel and not pairs:
            pairs = record_pairs(run, kernel, workloads)
            if kernel.settings.allowed_tuning(run.config.tuning):
                stock = record_pairs(run, kernel, stock_workloads, stock=True)

        # Our protocol: fit every policy to the first runs, and score it on the second runs.
        sets = sets_of_calls(pairs, stock, run.task)
        comparisons = [compare_policies(run, calls, is_main=calls is sets[0]) for calls in sets]

        # The thesis's protocol: balance the classes of one run, shuffle it, and split it.
        score_shuffled(run, pairs, options.shuffled_batch_size)
        run.results.add_published("paper", "thesis", "fraction", **PUBLISHED.get(run.task.name, {}))

        # Score the best model live, and time its hook. As in the thesis, only the model that moves
        # tasks early also enforces. It then takes turns with the best rule.
        ab = None
        if kernel:
            score_live(run, kernel, workloads)
        if kernel and timed:
            model = run.best_model()
            probe = probe_for(run, model)
            ab = lab.ab_test(run, kernel, model, timed, enforce=foresees, probe=probe)
            run.results.add_published("paper", "thesis", "ratio", latency_ratio=27)
            if foresees:
                time_enforcing(run, kernel, timed)

    page = forced_page(run, pairs, stock, comparisons, ab)
    leads = [accuracy_lead(run.results, comparisons[0]), lab.lead(run.results, "job_time")]
    run.finish(page, ["balanced_accuracy", "pr_auc", "live_balanced_accuracy"], leads=leads)


if __name__ == "__main__":
    lab.main("forced_migrations")
