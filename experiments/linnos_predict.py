"""LinnOS (Hao et al., OSDI 2020): when a read arrives, can a model predict that it will be slow?"""

from lakeml import lab
from lakeml.subsystems.blockio.params import PUBLISHED_NETWORKS, PredictConfig
from lakeml.subsystems.blockio.predict_report import METRICS, predict_page
from lakeml.subsystems.blockio.predictors import (
    load_datasets,
    score_classifier,
    tune,
    unweighted_accuracy,
)


def run(run: lab.Run) -> None:
    config, params = run.config, run.params("predict", PredictConfig)
    if config.target.name in ("local", "ssh"):
        run.refuse("target", because="this experiment uses no kernel")
    run.refuse("guest", because="this experiment uses no kernel")
    if not set(params.policies) & set(PUBLISHED_NETWORKS):
        run.refuse("model", "quantize", because="predict.policies lists no network")
    if params.label != "percentile":
        run.refuse("predict.percentile", because=f"predict.label is {params.label}")

    # Compute each read's features, label the slow reads, and hold out the last 30%.
    path = lab.trace(run, None)
    reads, datasets = load_datasets(path, params, config.seed)
    workload, source = reads.attrs["workload"] or path.stem, lab.source_of(reads)

    candidates = {}
    for policy, data in datasets.items():
        # Every policy chooses among four candidates on the validation rows.
        lab.note(f"Tuning {policy}")
        candidates[policy] = tune(data, reads.latency_ns, config, config.model.max_epochs)
        if policy == lab.BEST_RULE:
            run.results.name_best_rule(workload, candidates[policy][0].description)

        # Fit the best one on the training rows, and score the quantized model on the last 30%.
        for seed in run.seeds:
            model = candidates[policy][0].fit(seed)
            model.provenance.update(task=str(policy), slow_ns=reads.attrs["slow_ns"])
            run.save_model(model, seed, policy)
            scores = score_classifier(model, data.test)
            scores["unweighted_accuracy"] = unweighted_accuracy(model, data)
            run.results.add(workload, policy, scores, "fraction", source)

    if "lakeml" in datasets:
        run.best_model("lakeml").save(run.folder / "model.safetensors")
    lead = lab.lead(run.results, "roc_auc", higher_is_better=True)
    run.finish(predict_page(run, reads, datasets, candidates), METRICS, leads=[lead])


if __name__ == "__main__":
    lab.main("linnos_predict")
