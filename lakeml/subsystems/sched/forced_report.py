"""The report of the forced-migration experiment."""

from lakeml import lab
from lakeml.data.summary import describe_metadata
from lakeml.data.trace import TraceInfo
from lakeml.subsystems.sched import forced
from lakeml.subsystems.sched.policies import ALL, MIN_CLASS, pooled_test_calls
from lakeml.subsystems.sched.recordings import Pair
from lakeml.system.files import write_text

__all__ = ["forced_page"]

_SCORES = ("balanced_accuracy", "pr_auc", "live_balanced_accuracy", "precision", "positive_share")
# By task: what it predicts, and how to read its score.
_TASKS = {
    "decision": (
        "whether the kernel allows a move",
        "The label is the kernel's own decision, so this shows imitation, not gain.",
    ),
    "forced_now": (
        "whether this call forces a cache-hot task to move",
        "The kernel forces a move when a hot task meets too many failed balances. The features "
        "hold both counts and the time since the task ran, so the model repeats the kernel's rule.",
    ),
    "forced_later": (
        "whether this call or a later one forces the move",
        "As in the thesis, the forced calls count among the positives, and they are easy. The "
        "early_ metrics cover only refusals of hot tasks, where the model can move a task sooner.",
    ),
}


def _verdict(results: lab.Results, task: lab.TaskConfig, workload: str) -> list[str]:
    parts = {
        (workload, "lakeml", "balanced_accuracy"): "on unseen calls",
        (workload, "lakeml", "live_balanced_accuracy"): "live in the kernel",
        (workload, "lakeml", "early_balanced_accuracy"): "on refusals of hot tasks alone",
        (workload, "lakeml-shuffled", "balanced_accuracy"): "by the thesis's protocol",
        (workload, "tree", "balanced_accuracy"): "for a tree of depth 3 on unseen calls",
        ("paper", "thesis", "balanced_accuracy"): "in the thesis",
    }
    shown = [
        f"{results.mean(*key):.1%} {text}" for key, text in parts.items() if results.values(*key)
    ]
    subject, caveat = _TASKS.get(task.name, (task.label, ""))
    scores = ", ".join(shown) or "unknown, as a class is too rare"
    return [f"In predicting {subject}, the balanced accuracy is {scores}.", caveat]


def _protocols(run: lab.Run, pairs: list[Pair], workload: str) -> lab.Section:
    features = run.task.features
    tested_on = "separate runs" if pairs[0].is_separate else "the end of the same run"
    text = [
        f"lakeml and tree are one model each for all workloads, scored on {tested_on} at the "
        f"classes' natural shares. No feature names a task, CPU or time: {', '.join(features)}.",
        "The -shuffled policies follow the thesis: a model for each workload, equally many rows of "
        "each class, a random split, and the thesis's features: "
        f"{', '.join(run.task.options.get('thesis_features', features))}.",
        "pr_auc is the area under the precision-recall curve, for which guessing gets "
        f"positive_share. A workload with under {MIN_CLASS} calls of a class is left out. Values "
        f"are means over the seeds, with 95% confidence intervals. Any rows `{ALL}` pool the calls "
        "of all workloads, but the -shuffled policies, like the thesis, average the scores.",
    ]
    rows = run.results.frame().query("workload == @workload and metric in @_SCORES[:2]")
    figures = {"policies": lab.policy_bars(rows, _SCORES[:2])} if len(rows) else {}
    return lab.Section("Both protocols", text, run.results.table(_SCORES), figures=figures)


def _rates(results: lab.Results, pairs: list[Pair]) -> lab.Section:
    """Add how often the kernel forced a move to the results, as in the thesis's table 5.5."""
    for name, calls in pooled_test_calls(pairs).items():
        now, later = calls.forced_now, calls.forced_later
        rates = lab.metrics(
            "count", calls=len(calls), forced=now.sum(), leading_to_forced=later.sum()
        )
        rates += lab.metrics("fraction", forced_rate=now.mean(), leading_rate=later.mean())
        results.add_metrics(name, "kernel", rates, lab.source_of(pairs[0].test))
    text = (
        "These are the calls of the test runs. In the thesis, 0.003% to 7% of the calls forced a "
        "move, and 0.006% to 26% led to a forced move."
    )
    table = results.table([rate.name for rate in rates])
    return lab.Section("Forced migrations by workload", [text], table)


def forced_page(run: lab.Run, pairs: list[Pair], ab: lab.AbResult | None) -> lab.Page:
    """Return the report. Also add the forced rates to the results, and write ranking.csv."""
    results, task, workload = run.results, run.task, ALL if len(pairs) > 1 else pairs[0].name
    verdict, sections = _verdict(results, task, workload), [_protocols(run, pairs, workload)]
    if task.foresees:
        early = results.table([f"early_{name}" for name in _SCORES])
        sections.append(lab.Section("On refusals of hot tasks alone", table=early))
    ranking = forced.ranking({pair.name: pair.training for pair in pairs}, task.label)
    write_text(run.folder / "ranking.csv", ranking.to_csv(index_label="attribute"))
    text = "This is each attribute's ANOVA F score against the label in the training runs."
    scores = ranking.map("{:,.1f}".format).rename_axis("attribute").reset_index()
    sections += [_rates(results, pairs), lab.Section("Univariate ranking", [text], scores)]
    if ab:
        ratios = results.frame().query("metric == 'latency_ratio' and policy == 'shadow'")
        verdict.append(
            f"With the model in shadow, can_migrate_task took {ratios.value.mean():.1f} times as "
            f"long ({ratios.source.iloc[0]}); the thesis reports "
            f"{results.mean('paper', 'thesis', 'latency_ratio'):g} times."
        )
        sections += [lab.Section("What the hook changed", ab.verdict), *ab.sections]
    text = "Any kernel settings below change the heuristic that is learned; tuning=none sets none."
    recording = describe_metadata(TraceInfo.of(pairs[0].training))
    sections.append(lab.Section("The first recording", [text], facts=recording))
    return lab.Page(f"Forced migrations: {task.name}", verdict, sections)
