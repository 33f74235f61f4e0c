"""The report of the forced-migration experiment."""

from dataclasses import replace

import numpy as np
import pandas as pd

from lakeml import lab
from lakeml.data.summary import describe_metadata
from lakeml.data.trace import TraceInfo
from lakeml.subsystems.sched import forced
from lakeml.subsystems.sched.policies import NO_HISTORY, RULE_NO_HISTORY, TRIVIAL, Comparison
from lakeml.subsystems.sched.recordings import ALL, HOT, MIN_CLASS, STOCK, Pair, pooled_test_calls
from lakeml.system.files import write_text

__all__ = ["accuracy_lead", "forced_page"]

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
        "Over all calls, as in the thesis, the forced calls count among the positives, and they "
        "are easy. Only at a hot refusal can a model move a task sooner than the kernel.",
    ),
}
# How the verdict names each policy's score.
_POLICIES = {
    "lakeml": "for the network",
    lab.BEST_RULE: "for the best rule",
    NO_HISTORY: "for the network without history",
    RULE_NO_HISTORY: "for the best rule without history",
    TRIVIAL: "for asking whether this call itself is forced",
    "lakeml-shuffled": "for the network by the thesis's protocol",
}


def _calls(workload: str) -> str:
    """Say which calls a workload's results cover."""
    which = "hot refusals" if workload.endswith(HOT) else "all calls"
    return which + " under stock settings" * workload.removesuffix(HOT).endswith(STOCK)


def accuracy_lead(results: lab.Results, comparison: Comparison) -> lab.Lead | None:
    """Return the network's lead over the best rule, with an interval that covers the test calls.

    The seeds all see the same calls, so their interval alone could show a lead that is chance.
    """
    lead = lab.lead(results, "balanced_accuracy", [comparison.workload], higher_is_better=True)
    if not lead:
        return None
    value, *of_seeds = lead.difference
    ends = [*of_seeds, *comparison.interval]
    return replace(lead, difference=lab.Estimate(value, np.nanmin(ends), np.nanmax(ends)))


def _finding(results: lab.Results, comparison: Comparison) -> str:
    workload, (low, high) = comparison.workload, comparison.interval
    start = (
        f"On {_calls(workload)} ({comparison.calls:,} test calls, of which "
        f"{comparison.positives:,} are positive), the balanced accuracy is"
    )
    keys = {(policy, "balanced_accuracy"): text for policy, text in _POLICIES.items()}
    keys["lakeml", "live_balanced_accuracy"] = "for the network live in the kernel"
    if not results.values(workload, "lakeml", "balanced_accuracy"):
        return f"{start} unknown, as a class is too rare."
    scores = [
        f"{results.mean(workload, *key):.1%} {text}"
        for key, text in keys.items()
        if results.values(workload, *key)
    ]
    outcome = "no difference is shown"
    outcome = "it is better" if low > 0 else "it is worse" if high < 0 else outcome
    return (
        f"{start} {', '.join(scores)}. Over resamples of these calls, the network differs from the "
        f"best rule ({'; '.join(results.best_rules(workload))}) by {100 * low:+.1f} to "
        f"{100 * high:+.1f} points: {outcome}."
    )


def _verdict(results: lab.Results, task: lab.TaskConfig, found: list[Comparison]) -> list[str]:
    subject, caveat = _TASKS.get(task.name, (task.label, ""))
    text = f"The task is to predict {subject}. {caveat}"
    for published in results.values("paper", "thesis", "balanced_accuracy"):
        text += f" The balanced accuracy is {published:.1%} in the thesis."
    return [text, *(_finding(results, comparison) for comparison in found)]


def _method(run: lab.Run, pairs: list[Pair]) -> lab.Section:
    features, history = run.task.features, pairs[0].training.attrs.get("history", {}).get("fields")
    tested_on = "separate runs" if pairs[0].is_separate else "the end of the same run"
    text = [
        "Every policy is fitted anew to each set of calls above, once for all workloads. It is "
        f"scored on {tested_on} at the classes' natural shares. No feature names a task, CPU or "
        f"time: {', '.join(features)}.",
        "best-rule gets the network's features. It is the best on the validation rows among a "
        "threshold on one feature, the kernel's own test, and that test joined with a threshold.",
        "The -shuffled policies follow the thesis: a model for each workload, equally many rows of "
        "each class, a random split, and the thesis's features: "
        f"{', '.join(run.task.options.get('thesis_features', features))}.",
        "pr_auc is the area under the precision-recall curve, for which guessing gets "
        f"positive_share. A workload with under {MIN_CLASS} calls of a class is left out. Values "
        "are means over the seeds, with 95% confidence intervals that cover the seeds alone. Any "
        f"rows `{ALL}` pool the calls of all workloads, but the -shuffled policies, like the "
        "thesis, average the scores.",
    ]
    if history:
        text.insert(1, f"lakeml, tree and best-rule also get the history: {', '.join(history)}.")
    return lab.Section("Method", text)


def _scores(results: lab.Results, workload: str) -> lab.Section:
    """Return the scores of every workload on the kind of calls that ``workload`` covers."""
    frame, kind = results.frame(), _calls(workload)
    rows = frame[(frame.workload == workload) & (frame.metric == _SCORES[0])]
    figures = {f"policies-{kind.replace(' ', '-')}": lab.policy_bars(rows, _SCORES[:1])}
    names = [name for name in frame.workload.unique() if _calls(name) == kind]
    table = results.table(_SCORES, workloads=names)
    return lab.Section(f"On {kind}", table=table, figures=figures)


def _job_times(results: lab.Results) -> lab.Section:
    text = (
        "The kernel alone (default), the best rule and the network took turns to decide the hot "
        "refusals, under the same settings. job_time is the time of one job, with the hook's cost. "
        "early_moves counts the refusals that became moves in it. Values are means over the rounds."
    )
    table = results.table(["job_time", "early_moves", "stopped_by_guard"])
    return lab.Section("The job's time under each policy", [text], table)


def _rates(results: lab.Results, pairs: list[Pair], stock: list[Pair]) -> lab.Section:
    """Add how often the kernel forced a move to the results, as in the thesis's table 5.5."""
    of_stock = {pair.name: pd.concat([pair.training, pair.test]) for pair in stock}
    for name, calls in (pooled_test_calls(pairs) | of_stock).items():
        now, later = calls.forced_now, calls.forced_later
        rates = lab.metrics(
            "count", calls=len(calls), forced=now.sum(), leading_to_forced=later.sum()
        )
        hot = forced.hot_refusals(calls).forced_later
        rates += lab.metrics("count", hot_refusals=len(hot), hot_leading_to_forced=hot.sum())
        rates += lab.metrics("fraction", forced_rate=now.mean(), leading_rate=later.mean())
        results.add_metrics(name, "kernel", rates, lab.source_of(pairs[0].test))
    text = (
        "These are the calls of the test runs, and under stock settings all recorded calls. In the "
        "thesis, 0.003% to 7% of the calls forced a move, and 0.006% to 26% led to a forced move."
    )
    table = results.table([rate.name for rate in rates])
    return lab.Section("Forced migrations by workload", [text], table)


def _stock_counts(results: lab.Results, workload: str, is_scored: bool) -> str:
    calls, moves, hot, leading = (
        f"{results.mean(workload, 'kernel', metric):,.0f}"
        for metric in ("calls", "forced", "hot_refusals", "hot_leading_to_forced")
    )
    return (
        f"Under stock settings ({workload}), {moves} of {calls} calls forced a move, and {leading} "
        f"of {hot} hot refusals led to a forced move."
    ) + " That is too few to train or to score a policy on hot refusals." * (not is_scored)


def forced_page(
    run: lab.Run,
    pairs: list[Pair],
    stock: list[Pair],
    comparisons: list[Comparison],
    ab: lab.AbResult | None,
) -> lab.Page:
    """Return the report. Also add the forced rates to the results, and write ranking.csv."""
    results, task = run.results, run.task
    verdict = _verdict(results, task, comparisons)
    names = [comparison.workload for comparison in comparisons]
    scored = [name for name in names if results.values(name, "lakeml", _SCORES[0])]
    sections = [*(_scores(results, name) for name in scored), _method(run, pairs)]
    if against_default := lab.lead(results, "job_time", other="default"):
        verdict.append(str(against_default))
        sections.append(_job_times(results))
    ranking = forced.ranking({pair.name: pair.training for pair in pairs}, task.label)
    write_text(run.folder / "ranking.csv", ranking.to_csv(index_label="attribute"))
    text = "This is each attribute's ANOVA F score against the label in the training runs."
    scores = ranking.map("{:,.1f}".format).rename_axis("attribute").reset_index()
    sections += [_rates(results, pairs, stock), lab.Section("Univariate ranking", [text], scores)]
    is_scored = any(name.endswith(STOCK + HOT) for name in scored)
    verdict += [_stock_counts(results, pair.name, is_scored) for pair in stock]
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
