"""LinnOS (Hao et al., OSDI 2020): when a read arrives, can a model tell that it will be slow?"""

from dataclasses import replace
from pathlib import Path

from lakeml.config.loading import load, need, section
from lakeml.config.schema import ModelConfig
from lakeml.data.datasets import about, read_source
from lakeml.data.trace import TraceInfo
from lakeml.errors import LakemlError
from lakeml.lab import Run, main
from lakeml.models.job import check_precision
from lakeml.subsystems.blockio import predict_report as report
from lakeml.subsystems.blockio import predictors, tracker
from lakeml.subsystems.blockio.reads import labelled
from lakeml.system.files import bundled_trace
from lakeml.ui.progress import note


def run(run: Run) -> None:
    config, options = run.config, section(run.config, "predict", predictors.PredictConfig)
    check_precision(config.quantize.precision)
    if config.init:
        raise LakemlError("this experiment trains from scratch: give init= to `lakeml train`")
    epochs = config.model.max_epochs
    if config.model != replace(load("model", "linnos", ModelConfig), max_epochs=epochs):
        note("Each policy has its own model: of model.*, only max_epochs applies here")
    path = Path(config.trace or bundled_trace(need(run.experiment.bundled_trace, "trace")))
    trace = read_source(path)
    workload, source = trace.attrs["workload"] or path.stem, TraceInfo.of(trace).results_source

    # Replay the module's tracker, label the reads, and hold back the last 30%.
    orders = {"": None} | ({report.SHUFFLED: config.seed} if options.shuffled else {})
    with about(path):
        reads = labelled(trace, tracker.FEATURES, options, predictors.TEST_SHARE)
        splits = {
            policy + suffix: predictors.split(reads, policy, shuffle)
            for policy in options.policies
            for suffix, shuffle in orders.items()
        }
    del trace

    entries = {}
    for policy, data in splits.items():
        # Choose among as many candidates as every other policy, on the validation rows.
        note(f"Tuning {policy}")
        tried = predictors.candidates(data, reads.latency_ns, epochs, config.quantize, config.seed)
        tried.sort(key=lambda each: -each.validation_auc)

        # Fit the choice on all of the first 70%, and score its quantized form on the rest.
        models = [tried[0].refit(seed) for seed in run.seeds]
        for seed, model in zip(run.seeds, models, strict=True):
            model.provenance.update(task=policy, slow_ns=reads.attrs["slow_ns"])
            model.save(run.folder / "models" / f"{policy}-seed{seed}.safetensors")
            scores = predictors.metrics(model, data.test)
            run.results.add(workload, policy, scores, "fraction", source)
        entries[policy] = report.Entry(data, tried, models[0])

    if "lakeml" in entries:
        entries["lakeml"].model.save(run.folder / "model.safetensors")
    run.finish(report.page(run.results, reads, options, entries), report.METRICS)


if __name__ == "__main__":
    main("linnos_predict")
