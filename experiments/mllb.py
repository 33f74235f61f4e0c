"""MLLB (Chen et al., APSys 2020): can a small network imitate can_migrate_task?"""

from lakeml import dataset, lab, read_trace
from lakeml.subsystems.sched.report import mllb_page
from lakeml.subsystems.sched.rules import mllb_rules


def run(run: lab.Run) -> None:
    # Refuse a bad trace before a guest boots.
    if run.config.trace:
        dataset(run.config.trace, run.task)

    with run.kernel() as kernel:
        # Record the load balancer under the workload, unless a trace is given.
        if kernel:
            lab.reserve_slot(kernel, run.probe.name)
        data = dataset(path := lab.trace(run, kernel), run.task)
        workload, source = data.trace_info.workload or data.task, lab.source_of(data)

        # Train on the earlier calls, and score every policy on the later ones.
        for seed in run.seeds:
            model = lab.train(run, data, seed)
            integer, floating = model.predict(data.test.x), model.predict_float(data.test.x)
            baselines = lab.baselines(data, seed, rules=mllb_rules(data))
            policies = {"lakeml": integer, "float": floating, **baselines}
            for name, policy in policies.items():
                lab.score(run, data, name, policy)

            # Measure what quantization cost, in decisions and in points of accuracy.
            loss = (floating == data.test.y).mean() - (integer == data.test.y).mean()
            cost = lab.metrics("fraction", float_agreement=(integer == floating).mean())
            cost += lab.metrics("points", quantization_loss=100 * loss)
            run.results.add_metrics(workload, "lakeml", cost, source)

        # Run the best model in shadow, and count how often it and the kernel allow a move.
        live = None
        if kernel:
            live = lab.shadow(run, kernel, run.best_model())
            for name, by_class in (("lakeml", live.predicted), ("kernel", live.labelled)):
                share = {"live_move_share": by_class[1] / live.scored}
                run.results.add(run.workload.name, name, share, "fraction", lab.source_of(kernel))

    run.results.add_published("paper", "mllb", "fraction", accuracy=0.99)
    page = mllb_page(run, read_trace(path), data, live)
    lead = lab.lead(run.results, "accuracy", higher_is_better=True)
    run.finish(page, ["accuracy", "precision", "recall", "live_agreement"], leads=[lead])


if __name__ == "__main__":
    lab.main("mllb")
