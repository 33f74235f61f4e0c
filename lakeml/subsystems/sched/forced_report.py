"""What the report of the forced-migration experiment says."""

from collections.abc import Sequence

import pandas as pd

from lakeml.config.schema import TaskConfig
from lakeml.data.summary import facts
from lakeml.data.trace import TraceInfo
from lakeml.live import ab_report
from lakeml.live.ab import Comparison
from lakeml.report import plots
from lakeml.report.page import Page, Section
from lakeml.report.results import Results
from lakeml.subsystems.sched.forced_runs import Pair
from lakeml.subsystems.sched.forced_scores import ALL, MIN_CLASS

HEADLINE = ("balanced_accuracy", "pr_auc", "live_balanced_accuracy")
PUBLISHED_SLOWDOWN = 27
_QUESTIONS = {
    "decision": "whether the kernel allows a move",
    "forced_now": "whether this call forces a hot task to move",
    "forced_later": "whether this call or a later one forces the move",
}
_CAVEATS = {
    "decision": "The label is the kernel's own answer, so this is imitation, not gain.",
    "forced_now": "A move is forced when a hot task meets too many failed balances, and the inputs "
    "hold both counts and the task's age: the model repeats the kernel's rule.",
    "forced_later": "As in the thesis, the forced calls themselves count among the positives, and "
    "they are easy. The early figures leave them out: they are of hot refusals alone, the only "
    "calls on which the model can move a task sooner.",
}


def _verdict(results: Results, task: TaskConfig, name: str) -> list[str]:
    rows = results.frame().query("workload == @name or source == 'published'")
    value = rows.set_index(["policy", "metric"]).value
    parts = {
        ("lakeml", "balanced_accuracy"): "on unseen calls",
        ("lakeml", "live_balanced_accuracy"): "live in the kernel",
        ("lakeml", "early_balanced_accuracy"): "on hot refusals alone",
        ("lakeml-shuffled", "balanced_accuracy"): "by the thesis's protocol",
        ("tree", "balanced_accuracy"): "for a tree of depth 3 on unseen calls",
        ("thesis", "balanced_accuracy"): "in the thesis",
    }
    shown = [f"{value[key]:.1%} {words}" for key, words in parts.items() if key in value]
    question = _QUESTIONS.get(task.name, task.label)
    found = ", ".join(shown) or "unknown, as a class is too rare"
    return [f"On {question}, balanced accuracy is {found}.", _CAVEATS.get(task.name, "")]


def _protocols(results: Results, task: TaskConfig, pairs: list[Pair], name: str) -> Section:
    thesis = ", ".join(task.options.get("thesis_features", task.features))
    later = "separate runs" if pairs[0].is_separate else "the end of the same run"
    text = [
        f"lakeml and tree are one model each for all workloads, scored on {later} at the classes' "
        f"natural shares. Their inputs name no task, CPU or time: {', '.join(task.features)}.",
        "The -shuffled policies follow the thesis: a model for each workload, as many rows of each "
        f"class, a random split, and its inputs: {thesis}. A pr_auc is to be read against its "
        f"positive_share, which is what guessing gives. Rows with under {MIN_CLASS} calls of a "
        "class are left out. Figures are means over the seeds, with 95% intervals.",
        f"The rows `{ALL}` pool the calls of every workload, bar those of the -shuffled policies, "
        "which like the thesis's are means over the workloads.",
    ]
    table = results.table([*HEADLINE, "precision", "positive_share"])
    rows = results.frame().query("workload == @name and metric in @HEADLINE[:2]")
    figures = {"policies": plots.policy_bars(rows, HEADLINE[:2])} if len(rows) else {}
    return Section("Both protocols", text, table, figures=figures)


def page(
    results: Results,
    task: TaskConfig,
    pairs: list[Pair],
    ranking: pd.DataFrame,
    comparisons: Sequence[Comparison],
) -> Page:
    name = ALL if len(pairs) > 1 else pairs[0].name
    verdict, sections = _verdict(results, task, name), [_protocols(results, task, pairs, name)]
    if task.foresees:
        early = [f"early_{each}" for each in (*HEADLINE[:2], "precision", "positive_share")]
        sections.append(Section("On hot refusals alone", table=results.table(early)))
    rates = ["calls", "forced", "leading_to_forced", "forced_rate", "leading_rate"]
    text = (
        "In the test runs. The thesis found 0.003% to 7% forced, and 0.006% to 26% leading to it."
    )
    sections.append(Section("Forced migrations by workload", [text], results.table(rates)))
    text = "Each attribute's ANOVA F score against the label in the training runs, best first."
    scores = ranking.map("{:,.1f}".format).rename_axis("attribute").reset_index()
    sections.append(Section("Univariate ranking", [text], scores))

    if comparisons:
        ratios = results.frame().query("metric == 'latency_ratio' and policy == 'shadow'").value
        verdict.append(
            f"With the model in shadow, can_migrate_task took {ratios.mean():.1f} times as long; "
            f"the thesis reports {PUBLISHED_SLOWDOWN} times. "
            + (ab_report.EMULATED if comparisons[0].source == "emulated" else "")
        )
        found = [text for each in comparisons for text in ab_report.verdict(results, each)]
        sections += [
            Section("What the hook changed", found),
            *ab_report.sections(results, comparisons),
        ]
    text = "Any kernel settings below change the heuristic that is learned: tuning=none has none."
    sections.append(Section("The first run", [text], facts=facts(TraceInfo.of(pairs[0].training))))
    return Page(f"Forced migrations: {task.name}", verdict, sections)
