"""MLLB (Chen et al., APSys 2020): can a small network imitate can_migrate_task?"""

from pathlib import Path

from lakeml.config.loading import need
from lakeml.data.datasets import dataset
from lakeml.data.trace import read_trace
from lakeml.lab import Run, main, reserve_slot
from lakeml.live.shadow import run_in_shadow
from lakeml.models.baselines import classification_metrics, fit_baselines
from lakeml.models.model import load_model
from lakeml.models.training import train
from lakeml.subsystems.sched import report
from lakeml.system.files import bundled_trace

PUBLISHED_ACCURACY = 0.99


def run(run: Run) -> None:
    config, results = run.config, run.results
    probe, workload = need(config.probe, "probe"), need(config.workload, "workload")
    task = need(config.task, "task")
    init = load_model(config.init) if config.init else None
    if config.trace:
        dataset(config.trace, task)  # A bad trace should not wait for a boot to be refused.

    with run.kernel() as kernel:
        if kernel:
            reserve_slot(kernel, probe.name)

        # Record the balancer under the workload, unless a trace is given.
        if config.trace:
            path = Path(config.trace)
        elif kernel:
            path = run.folder / "trace.parquet"
            run.record(kernel, path)
        else:
            path = bundled_trace(need(run.experiment.bundled_trace, "trace"))
        trace, data = read_trace(path), dataset(path, task)
        recorded, source = trace.attrs["workload"] or path.stem, data.trace_info.results_source

        # Train on the earlier calls, and score every policy on the later ones.
        models = []
        for seed in run.seeds:
            model = train(data, config.model, config.quantize, seed, init)
            model.save(run.folder / "models" / f"seed{seed}.safetensors")
            models.append(model)
            policies = {"lakeml": model.predict, "float": model.predict_float}
            policies |= {name: rule.predict for name, rule in fit_baselines(data, seed).items()}
            decisions = {name: decide(data.test.x) for name, decide in policies.items()}
            scores = {
                name: classification_metrics(data.test.y, decisions[name]) for name in policies
            }
            scores["lakeml"] |= {
                "float_agreement": (decisions["lakeml"] == decisions["float"]).mean()
            }
            for policy, metrics in scores.items():
                results.add(recorded, policy, metrics, "fraction", source)
            loss = scores["float"]["accuracy"] - scores["lakeml"]["accuracy"]
            results.add(recorded, "lakeml", {"quantization_loss": 100 * loss}, "points", source)
        results.add("paper", "mllb", {"accuracy": PUBLISHED_ACCURACY}, "fraction", "published")

        # Push the model that validated best, and count its agreement in a fresh run.
        best = min(models, key=lambda each: each.provenance["training"]["validation_loss"])
        best.save(run.folder / "model.safetensors")
        counters = None
        if kernel:
            counters = run_in_shadow(kernel, best, probe, workload, config.tuning)
            for policy, metrics in report.live_metrics(counters).items():
                results.add(workload.name, policy, metrics, "fraction", kernel.machine.source)

    page = report.page(results, trace, data, best, counters)
    run.finish(page, [*report.OFFLINE, "live_agreement"])


if __name__ == "__main__":
    main("mllb")
