"""Does a job run better when a model decides? Compares a hook off, in shadow and enforcing."""

from lakeml import LakemlError, lab, load_model


def run(run: lab.Run) -> None:
    # Test a model file, or the models that some slots hold already.
    options = run.params("ab", lab.AbConfig)
    if bool(options.model) == bool(options.slots):
        raise LakemlError("give either ab.model=M.safetensors, or ab.slots=[NAME] that hold models")
    model = load_model(options.model) if options.model else options.slots
    lab.check_ab_test(run, model)
    if not run.workload.script:
        run.refuse("seed", "trace", because=f"workload {run.workload.name} does not read it")

    with run.required_kernel() as kernel:
        result = lab.ab_test(run, kernel, model)

    print("", *result.verdict, sep="\n")
    run.finish(
        lab.Page(f"A/B: {result.function}", result.verdict, result.sections), result.headline
    )


if __name__ == "__main__":
    lab.main("ab")
