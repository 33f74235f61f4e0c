"""Learned prefetching: does a model leave fewer reads waiting than any rule, for the same bytes?"""

from lakeml import lab
from lakeml.subsystems.readahead.params import PagecacheConfig
from lakeml.subsystems.readahead.prefetch.config import PrefetchConfig, choose_workloads
from lakeml.subsystems.readahead.prefetch.learning import (
    learn,
    pretrained,
    sample_candidates,
    train_across,
    untuned,
)
from lakeml.subsystems.readahead.prefetch.live import open_live
from lakeml.subsystems.readahead.prefetch.policies import Policy, Workload
from lakeml.subsystems.readahead.prefetch.report import (
    compare_with_simulator,
    trade_offs,
    write_report,
)
from lakeml.subsystems.readahead.prefetch.rules import UNTUNED, tune_rules
from lakeml.subsystems.readahead.prefetch.simulator import Simulator
from lakeml.subsystems.readahead.prefetch.tuning import Tuner


def run(run: lab.Run) -> None:
    options = run.params("prefetch", PrefetchConfig)
    # The kernel has neither Mithril nor an oracle.
    left_out = ("mithril", "oracle") if run.has_kernel else ()
    chosen = [name for name in options.chosen_policies if name not in left_out]
    if "lakeml" not in chosen and not options.across:
        run.refuse("model", "quantize", "prefetch.samples", because="no model is trained")
    workloads, simulator = choose_workloads(run, options), Simulator(options.device)

    # All training and tuning is done in the simulator, on the first 60% of each workload.
    tuners = {name: Tuner(simulator, one, options.budget) for name, one in workloads.items()}
    # `best-rule` is the best of all the rules that can run, whether or not they are shown.
    with_mithril = not run.has_kernel and bool({"mithril", lab.BEST_RULE} & {*chosen})
    policies, samples = {}, {}
    for name, tuner in tuners.items():
        rules = tune_rules(run, tuner, with_mithril)
        fixed = UNTUNED | rules
        if "pretrained" in chosen:
            fixed["pretrained"] = pretrained(tuner.workload)
        if "lakeml" in chosen or options.across:
            samples[name] = sample_candidates(tuner, rules["confidence"], options.samples)
        for seed in run.seeds:
            policies[name, seed] = named = dict(fixed)
            if "lakeml" in chosen:
                named["lakeml"] = policy = learn(
                    run, tuner, rules["confidence"], samples[name], seed
                )
                assert policy.model
                run.save_model(policy.model, seed, name if len(workloads) > 1 else "")

    # Would a model help on a workload that it has never seen? Leave out one at a time.
    if options.across:
        chosen.append("across")
        for (name, seed), named in policies.items():
            model = train_across(run, samples, seed, without=name)
            named["across"] = untuned(model, workloads[name])
        for seed in run.seeds:
            run.save_model(train_across(run, samples, seed), seed, "general")

    def compared(workload: Workload, seed: int) -> dict[str, Policy]:
        return {name: policies[workload.reads.name, seed][name] for name in chosen}

    first = {name: compared(workload, run.seeds[0]) for name, workload in workloads.items()}
    if run.has_kernel:
        files = run.params("pagecache", PagecacheConfig)
        with (
            run.required_kernel() as kernel,
            open_live(kernel, files.folder, files.filesystem, run.config.seed) as live,
        ):
            outcomes = lab.compare(run, live, workloads, compared)
            check = compare_with_simulator(live, workloads, first, outcomes)
    else:
        outcomes, check = lab.compare(run, simulator, workloads, compared), None
    write_report(run, workloads, first, outcomes, trade_offs(simulator, workloads, first), check)


if __name__ == "__main__":
    lab.main("prefetch")
