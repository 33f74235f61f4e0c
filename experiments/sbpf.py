"""λ-IO (Yang et al., FAST 2023): when does a program run faster on the drive than on the host?"""

from collections import Counter

import lakeml
from lakeml import lab
from lakeml.subsystems.lambdaio.backends import run_live, simulate
from lakeml.subsystems.lambdaio.costs import add_check_overheads
from lakeml.subsystems.lambdaio.params import SbpfConfig
from lakeml.subsystems.lambdaio.plan import plan_comparisons
from lakeml.subsystems.lambdaio.policies import rule_predictions, training_examples
from lakeml.subsystems.lambdaio.report import write_report


def run(run: lab.Run) -> None:
    options = run.params("sbpf", SbpfConfig)
    if run.has_kernel:
        simulation_keys = ("sbpf.host_cores", "sbpf.cache_share", "sbpf.sample_mib")
        run.refuse(*simulation_keys, because="a run with a kernel is not simulated")
    else:
        run.refuse("sbpf.slowdown", because="target=none has no kernel")
    plan = plan_comparisons(options, run.has_kernel)
    errors: Counter[str] = Counter()

    with run.kernel() as kernel:
        for seed in run.seeds:
            # Simulate random programs on random drives, and label each with its faster side.
            examples = training_examples(options.scenarios, seed)
            if seed == run.seeds[0]:
                lakeml.write_trace(examples, run.folder / "scenarios.parquet")

            # Train the learned dispatcher. Score it and the rules on held-out scenarios.
            data = lakeml.dataset(examples, run.task)
            model = lab.train(run, data, seed)
            lab.score(run, data, "lakeml", model)
            for name, to_device in rule_predictions(examples).items():
                lab.score(run, data, name, to_device[data.test.x.index].astype(int))
                errors[name] += (to_device[data.validation.x.index] != data.validation.y).sum()

            # Measure the cost of the safety checks, always on this machine's own processor.
            if "checks" in options.parts:
                add_check_overheads(run.results, options.applications, seed)

            # Run the applications under every policy, and check their output against NumPy's.
            if kernel:
                run_live(kernel, run.results, options, plan, model, seed)
            else:
                simulate(run.results, options, plan, model, seed)
        source = lab.source_of(kernel, standin=True) if kernel else lab.SIMULATED

    # The best rule is the one that picked the slower side least often on the validation scenarios.
    run.results.repeat_as_best_rule(min(errors, key=errors.__getitem__))
    write_report(run, options, source)


if __name__ == "__main__":
    lab.main("sbpf")
