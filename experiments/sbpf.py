"""λ-IO (Yang et al., FAST 2023): when does it pay to compute where a file's data is?"""

from lakeml.config.loading import need, section
from lakeml.data.datasets import dataset
from lakeml.data.trace import write_trace
from lakeml.errors import LakemlError
from lakeml.lab import Run, main
from lakeml.models.model import Model
from lakeml.models.training import train
from lakeml.runner.machine import processor
from lakeml.subsystems.lambdaio import costs, learning, report, rigs
from lakeml.subsystems.lambdaio.params import SbpfConfig
from lakeml.subsystems.lambdaio.study import Study
from lakeml.ui.progress import step


def _learn(run: Run, scenarios: int, seed: int) -> tuple[Model, float]:
    """Returns its accuracy on unseen scenarios too."""
    config = run.config
    with step(f"Simulating {scenarios} random scenarios to learn from"):
        examples = learning.examples(scenarios, seed)
    data = dataset(examples, need(config.task, "task"))
    model = train(data, config.model, config.quantize, seed)
    model.save(run.folder / "models" / f"seed{seed}.safetensors")
    if seed == config.seed:
        model.save(run.folder / "model.safetensors")
        write_trace(examples, run.folder / "scenarios.parquet")
    unseen = examples.loc[data.test.x.index]
    answers = {"lakeml": model.predict(data.test.x), "dispatched": unseen.margin.to_numpy() > 0}
    accuracies = {name: float((it == data.test.y).mean()) for name, it in answers.items()}
    for name, accuracy in accuracies.items():
        run.results.add("scenarios", name, {"accuracy": accuracy}, "fraction", "simulated")
    return model, accuracies["lakeml"]


def _time_checks(run: Run, rig: rigs.Rig, names: list[str], seed: int) -> None:
    """Always on this machine's own processor."""
    source = processor()[1]
    for name in names:
        with step(f"Timing the checks in {name}"):
            times = costs.compute_times(rig.apps[name], seed)
        for variant, ns in times.items():
            run.results.add(name, variant, {"compute_time": ns}, "ns/byte", source)
            if variant != "unchecked":
                overhead = {"check_overhead": ns / times["unchecked"] - 1}
                run.results.add(name, variant, overhead, "ratio", source)


def run(run: Run) -> None:
    config, options = run.config, section(run.config, "sbpf", SbpfConfig)
    if config.trace or config.init:
        raise LakemlError(
            "this experiment makes its own data and model: leave trace= and init= out"
        )
    study, accuracies = Study(options, live=config.target.name != "none"), []

    with run.kernel() as kernel:
        for seed in run.seeds:
            model, accuracy = _learn(run, options.scenarios, seed)
            accuracies.append(accuracy)
            rig: rigs.Rig = (
                rigs.Live(options, study.names, study.largest, seed, kernel)
                if kernel
                else rigs.Simulated(options, study.names, seed)
            )
            if "checks" in options.parts:
                _time_checks(run, rig, options.applications, seed)
            study.record(rig.run([it.case for it in study.plan], model), run.results, rig.source)

            for (name, mode), right in rig.answers.right.items():
                if not right:
                    raise LakemlError(f"{name} gave a wrong output in mode {mode}: this is a bug")
                source = rig.source if kernel else processor()[1]
                run.results.add(name, mode, {"identical_output": right}, "fraction", source)

    for (workload, metric), value in report.PUBLISHED.items():
        run.results.add(workload, "paper", {metric: value}, "ratio", "published")
    page = report.page(study, run.results, rig.source, accuracies)
    run.finish(page, report.HEADLINE, ["dispatched", "lakeml", "paper"], report.shown(study))


if __name__ == "__main__":
    main("sbpf")
