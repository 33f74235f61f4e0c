"""Does a CPU scheduler that predicts each task's next run cut a server's tail latency?"""

from lakeml import dataset, lab, write_trace
from lakeml.subsystems.sched_ext.backends import Live, record_runs
from lakeml.subsystems.sched_ext.params import SchedExtConfig
from lakeml.subsystems.sched_ext.policies import SOURCE, MovingAverage, Scheduler, schedulers
from lakeml.subsystems.sched_ext.report import HEADLINE, add_differences, sched_ext_page
from lakeml.subsystems.sched_ext.workloads import WORKLOAD


def run(run: lab.Run) -> None:
    # Refuse bad keys, a bad trace and a kernel without sched_ext before a guest boots.
    params = run.params("sched_ext", SchedExtConfig)
    if run.config.trace:
        run.refuse("sched_ext.record_seconds", because="trace= replaces the recording")
        MovingAverage.tuned(dataset(run.config.trace, run.task))
    if run.has_kernel:
        lab.check_bpf_policy(run.config, SOURCE)

    with run.required_kernel() as kernel:
        # Record every run of every task while the rule schedules, unless a trace is given.
        path = run.config.trace or run.folder / "trace.parquet"
        if not run.config.trace:
            write_trace(record_runs(kernel, params), path)
        data = dataset(path, run.task)

        # Fit the rule and the models to the earlier runs, and score them on the later ones.
        rule = MovingAverage.tuned(data)
        lab.score(run, data, "moving-average", rule)
        models = {seed: lab.train(run, data, seed) for seed in run.seeds}
        for model in models.values():
            lab.score(run, data, "lakeml", model)

        # Measure every policy once for each seed. The order rotates, so that none is always first.
        def policies(_: SchedExtConfig, seed: int) -> dict[str, Scheduler]:
            known, first = schedulers(rule, models[seed]), seed % len(params.policies)
            return {name: known[name] for name in params.policies[first:] + params.policies[:first]}

        outcomes = lab.compare(run, Live(kernel), {WORKLOAD: params}, policies)
        source = lab.source_of(kernel)

    add_differences(run.results, source)
    run.results.repeat_as_best_rule("moving-average", f"the moving average {rule.feature}")
    page = sched_ext_page(run.results, outcomes, rule, source)
    run.finish(page, HEADLINE, leads=[lab.lead(run.results, "p99_latency")])


if __name__ == "__main__":
    lab.main("sched_ext")
