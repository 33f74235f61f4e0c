"""The forced-migration thesis: can a small network tell when the balancer will move a hot task?"""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from lakeml.config.loading import need, section
from lakeml.errors import LakemlError
from lakeml.lab import Run, hook_session, main, reserve_slot
from lakeml.live import ab
from lakeml.models.baselines import fit_tree
from lakeml.models.model import Model, load_model
from lakeml.models.training import train
from lakeml.subsystems.sched import forced, forced_report, forced_runs, forced_scores
from lakeml.subsystems.sched.forced_runs import ForcedConfig, Pair
from lakeml.subsystems.sched.forced_scores import ALL, Policy, with_all
from lakeml.system.files import bundled_trace, write_text


def _given(run: Run) -> list[Pair]:
    config, task = run.config, need(run.config.task, "task")
    if config.trace and Path(config.trace).is_dir():
        return forced_runs.read_folder(Path(config.trace), task)
    if config.trace:
        second = Path(config.test_trace) if config.test_trace else None
        return [forced_runs.read_pair(Path(config.trace), second, task)]
    if config.test_trace:
        raise LakemlError("test_trace= goes with trace=: give both")
    if config.target.name == "none":
        return [
            forced_runs.read_pair(bundled_trace("sched-6.12"), bundled_trace("sched-6.1"), task)
        ]
    return []


def _offline(run: Run, pairs: list[Pair]) -> Model:
    """Score both protocols, and return the honest model that validated best."""
    config, task, source = run.config, need(run.config.task, "task"), pairs[0].source
    init = load_model(config.init) if config.init else None
    data, models = forced_runs.honest(pairs, task), []
    for seed in run.seeds:
        # Honest: learn from the first runs, and score on the second.
        models.append(train(data, config.model, config.quantize, seed, init))
        models[-1].save(run.folder / "models" / f"seed{seed}.safetensors")
        fitted = {"lakeml": models[-1], "tree": fit_tree(data, seed, balanced=True)}
        for name, calls in with_all({each.name: each.test for each in pairs}).items():
            for policy, model in fitted.items():
                run.results.add(
                    name, policy, Policy.of(model).on_calls(calls, task), "fraction", source
                )

        # The thesis's: balance and shuffle one run. That leaves few rows, so batches are small.
        shuffled: dict[str, list[dict[str, float]]] = {"lakeml-shuffled": [], "tree-shuffled": []}
        for pair in pairs:
            if not (mixed := forced.shuffled(pair.training, task, seed)):
                continue
            network = train(mixed, replace(config.model, batch_size=32), config.quantize, seed)
            for policy, model in zip(shuffled, (network, fit_tree(mixed, seed)), strict=True):
                scores = Policy.of(model).scores(mixed.test.x, mixed.test.y)
                run.results.add(pair.name, policy, scores, "fraction", source)
                shuffled[policy].append(scores)
        for policy, each in shuffled.items() if len(pairs) > 1 else ():
            means = {str(metric): mean for metric, mean in pd.DataFrame(each).mean().items()}
            run.results.add(ALL, policy, means, "fraction", source)
    return min(models, key=lambda each: each.provenance["training"]["validation_loss"])


def run(run: Run) -> None:
    config, results = run.config, run.results
    task, probe = need(config.task, "task"), need(config.probe, "probe")
    if task.label not in ("migration", "forced_now", "forced_later") or task.where:
        raise LakemlError(f"task {task.name} is not the thesis's: choose {', '.join(forced.TASKS)}")
    options, timing = section(config, "forced", ForcedConfig), section(config, "ab", ab.AbConfig)
    workloads, pairs, comparisons = forced_runs.workloads(config, options), _given(run), []

    with run.kernel() as kernel:
        if kernel:
            reserve_slot(kernel, probe.name)
            pairs = pairs or forced_runs.record_pairs(kernel, run, workloads)
        best = _offline(run, pairs)
        best.save(run.folder / "model.safetensors")
        if kernel:
            forced_scores.run_live(kernel, best, task, probe, config.tuning, workloads, results)
        if kernel and options.ab:
            # As in the thesis, only the model that moves tasks early gets to decide.
            with hook_session(kernel, probe, best, tuning=config.tuning) as session:
                comparisons = [
                    ab.compare([session], each, timing, results, enforce=task.foresees)
                    for each in workloads
                    if each.job or each.command
                ]

    forced_scores.add_rates(results, {each.name: each.test for each in pairs}, pairs[0].source)
    results.add(
        "paper", "thesis", forced_scores.PUBLISHED.get(task.name, {}), "fraction", "published"
    )
    if comparisons:
        slowdown = {"latency_ratio": float(forced_report.PUBLISHED_SLOWDOWN)}
        results.add("paper", "thesis", slowdown, "ratio", "published")
    ranking = forced.ranking({each.name: each.training for each in pairs}, task.label)
    write_text(run.folder / "ranking.csv", ranking.to_csv(index_label="attribute"))
    run.finish(
        forced_report.page(results, task, pairs, ranking, comparisons), forced_report.HEADLINE
    )


if __name__ == "__main__":
    main("forced_migrations")
