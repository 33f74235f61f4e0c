"""What the report of the experiment linnos_predict says."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.metrics import precision_recall_curve, roc_curve

from lakeml.data.datasets import Dataset
from lakeml.data.summary import facts
from lakeml.data.trace import TraceInfo
from lakeml.models.model import Model
from lakeml.report import plots
from lakeml.report.page import Page, Section
from lakeml.report.results import Results
from lakeml.subsystems.blockio.labels import Labelling
from lakeml.subsystems.blockio.predictors import SUBMIT_COST, Tuned, slowness

METRICS = ("roc_auc", "pr_auc", "false_submits", "false_revokes")
SHUFFLED = "-shuffled"
_RULE = "queue-threshold"
# A smaller lead in roc_auc is no reason to run a model.
_MARGIN = 0.01


@dataclass(frozen=True)
class Entry:
    """A policy's rows, its candidates with the chosen one first, and its first seed's model."""

    data: Dataset
    tried: list[Tuned]
    model: Model


def _ranking(scores: pd.Series) -> str:
    best_first = scores.sort_values(ascending=False)
    return ", ".join(f"{policy} {value:.3f}" for policy, value in best_first.items())


def verdict(scores: pd.DataFrame, slow_share: float) -> list[str]:
    """``scores`` has a row for each policy, and a column for each metric."""
    honest = scores[~scores.index.str.endswith(SHUFFLED)]
    auc = honest.roc_auc.sort_values(ascending=False)
    text = [
        f"On later, unseen reads, roc_auc is: {_ranking(auc)}. Guessing gives 0.5.",
        f"pr_auc is: {_ranking(honest.pr_auc)}. Guessing gives {slow_share:.3f}.",
    ]
    if _RULE in auc and len(auc) > 1:
        equals = ", ".join(auc.index[auc < auc[_RULE] + _MARGIN].drop(_RULE))
        text.append(
            f"A threshold on the queue needs no model, and these do not lead it by {_MARGIN} "
            f"roc_auc: {equals}."
            if equals
            else f"Every model leads a threshold on the queue by {_MARGIN} roc_auc or more."
        )
    cost = SUBMIT_COST * honest.false_submits + honest.false_revokes
    constant, answer = min((SUBMIT_COST * slow_share, "fast"), (1 - slow_share, "slow"))
    if useless := ", ".join(cost.index[cost >= constant - 1e-9]):
        text.append(
            f"With a false submit costing {SUBMIT_COST} false revokes, calling every read "
            f"{answer} does as well as or better than the decisions of {useless}."
        )
    gains = {
        policy: scores.roc_auc[f"{policy}{SHUFFLED}"] - value
        for policy, value in auc.items()
        if f"{policy}{SHUFFLED}" in scores.index
    }
    if gains:
        moves = ", ".join(f"{policy} {gain:+.3f}" for policy, gain in gains.items())
        text.append(
            f"A shuffled split, as in the original, moves roc_auc by: {moves}. It trains on the "
            "neighbours of each test read, which no deployed model has seen."
        )
    return text


def _curves(entries: dict[str, Entry], source: str) -> Figure:
    drawing = plots.figure(9, 3.8, source)
    roc, precise = drawing.subplots(1, 2)
    for index, (policy, entry) in enumerate(entries.items()):
        slow, scores = entry.data.test.y, slowness(entry.model, entry.data.test.x)
        color, width = (plots.OURS, 2.2) if policy == "lakeml" else (f"C{index + 1}", 1)
        roc.plot(*roc_curve(slow, scores)[:2], color=color, lw=width, label=policy)
        precision, recall, _ = precision_recall_curve(slow, scores)
        precise.step(recall[:-1], precision[:-1], where="post", color=color, lw=width)
    roc.plot([0, 1], [0, 1], ":", color=plots.OTHERS, label="guessing")
    precise.axhline(slow.mean(), ls=":", color=plots.OTHERS)
    roc.set(xlabel="share of fast reads called slow", ylabel="share of slow reads caught")
    precise.set(xlabel="share of slow reads caught", ylabel="precision", ylim=(0, 1.02))
    roc.legend(frameon=False, fontsize=9, loc="lower right")
    for panel in (roc, precise):
        panel.spines[["top", "right"]].set_visible(False)
    return drawing


def _latencies(reads: pd.DataFrame, data: Dataset, source: str) -> Figure:
    drawing = plots.figure(9, 3.2, source)
    panel = drawing.subplots()
    seconds = (reads.submit_ns - reads.submit_ns.min()) / 1e9
    micros = np.maximum(reads.latency_ns / 1e3, 1)
    for slow, color in ((False, plots.OTHERS), (True, "#d9822b")):
        rows, label = reads.slow == slow, "slow" if slow else "fast"
        panel.semilogy(seconds[rows], micros[rows], ".", ms=1.5, color=color, label=label)
    for label, part, style in (("validation", data.validation, ":"), ("test", data.test, "-")):
        panel.axvline(seconds[part.x.index[0]], color="black", ls=style, label=f"{label} begins")
    panel.set(xlabel="second of the trace", ylabel="read latency, µs")
    panel.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, markerscale=6, fontsize=9)
    panel.spines[["top", "right"]].set_visible(False)
    return drawing


def _tuning(entries: dict[str, Entry]) -> Section:
    text = (
        "Every policy tried the same number of candidates on the validation rows. The best by "
        "roc_auc was then fitted on the training and validation rows, once for each seed. Cost is "
        "in multiply-adds a decision. The models are in the run's folder, under models/."
    )
    rows = [
        (policy, each.settings, f"{each.validation_auc:.4f}", "" if rank else f"{cost:,}")
        for policy, entry in entries.items()
        for cost in [entry.model.engine.cost]
        for rank, each in enumerate(entry.tried)
    ]
    columns = ["policy", "candidate", "validation roc_auc", "cost of the chosen"]
    return Section("What was tried", [text], pd.DataFrame(rows, columns=columns))


def _trace(reads: pd.DataFrame, data: Dataset, rule: Labelling, source: str) -> Section:
    limit = f"{reads.attrs['slow_ns'] / 1e3:,.0f} µs"
    meaning = {
        "percentile": f"above {limit}, the p{rule.percentile:g} of the reads before the test",
        "knee": f"at or above {limit}, the knee of the reads before the test",
        "periods": f"in one of Heimdall's slow periods, which open at {limit} or more",
    }
    text = [
        f"Of {reads.attrs['requests']:,} requests, {reads.attrs['reads']:,} are reads with a "
        f"latency, and {len(reads):,} of those are used. A read is slow if it is "
        f"{meaning[rule.label]}."
    ]
    if (devices := reads.device.nunique()) > 1:
        text.append(
            f"The {devices:,} devices have a history each, but share that limit and one model, "
            "which gains by merely telling them apart. predict.device=NAME takes one alone."
        )
    info = TraceInfo.of(reads)
    if info.lost or info.sample_rate < 1:
        text.append("The recording lacks some requests, so its queues look shorter than they were.")
    figures = {"latencies": _latencies(reads, data, source)}
    return Section("The trace", text, facts=facts(info), figures=figures)


def page(results: Results, reads: pd.DataFrame, rule: Labelling, entries: dict[str, Entry]) -> Page:
    frame = results.frame()
    honest = {name: entry for name, entry in entries.items() if not name.endswith(SHUFFLED)}
    data, source = next(iter(honest.values())).data, frame.source[0]
    text = (
        f"Reads are split by time: {len(data.train):,} train, {len(data.validation):,} validate, "
        f"and the last {len(data.test):,} are scored here, of which {data.test.y.mean():.1%} are "
        "slow. A false submit is a slow read called fast, and a false revoke the reverse; both "
        "are shares of all test reads. Figures come from the quantized models, and are means over "
        f"{frame.n.max()} seeds. Their 95% intervals cover the seeds, not the choice of trace. "
        "The curves are the first seed's."
    )
    figures = {"policies": plots.policy_bars(frame, METRICS), "curves": _curves(honest, source)}
    sections = [
        Section("On later, unseen reads", [text], results.table(METRICS), figures=figures),
        _tuning(entries),
        _trace(reads, data, rule, source),
    ]
    scores = frame.pivot(index="policy", columns="metric", values="value")
    return Page("LinnOS: predicting slow reads", verdict(scores, data.test.y.mean()), sections)
