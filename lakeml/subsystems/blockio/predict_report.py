"""The report of the experiment `linnos_predict`."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.metrics import precision_recall_curve, roc_curve

from lakeml import lab
from lakeml.data.datasets import Dataset
from lakeml.data.summary import describe_metadata
from lakeml.data.trace import TraceInfo
from lakeml.report import plots
from lakeml.subsystems.blockio.loop_plots import STYLES
from lakeml.subsystems.blockio.params import LINNOS, PredictConfig
from lakeml.subsystems.blockio.predictors import FALSE_SUBMIT_COST, Candidate, slow_scores

__all__ = ["METRICS", "predict_page"]

# The metrics that the report and the console show.
METRICS = ("roc_auc", "pr_auc", "false_submits", "false_revokes")
# The rules that a model is compared with, the stronger first.
_RULES = {lab.BEST_RULE: "the best rule", "queue-threshold": "a threshold on the queue"}
_STYLES = STYLES | {lab.BEST_RULE: {"color": lab.PALETTE[1], "lw": 2.2}}
_STYLES |= {name: _STYLES[name] | {"color": lab.PALETTE[3]} for name in LINNOS}
# A smaller lead in roc_auc is no reason to run a model.
_MARGIN = 0.01


def _listed(values: pd.Series, style: str = ".3f") -> str:
    ranked = values.sort_values(ascending=False)
    return ", ".join(f"{policy} {value:{style}}" for policy, value in ranked.items())


def verdict(scores: pd.DataFrame, slow_share: float) -> list[str]:
    """Summarize a table that has a row for each policy and a column for each metric."""
    auc = scores.roc_auc.sort_values(ascending=False)
    text = [
        f"On later, unseen reads, roc_auc is: {_listed(auc)}. Guessing gives 0.5.",
        f"pr_auc is: {_listed(scores.pr_auc)}. Guessing gives {slow_share:.3f}.",
    ]
    rule = next((name for name in _RULES if name in auc), None)
    if rule and len(models := auc.drop(list(_RULES), errors="ignore")):
        no_better = ", ".join(models.index[models < auc[rule] + _MARGIN])
        text.append(
            f"{_RULES[rule].capitalize()} needs no model, and these do not lead it by {_MARGIN} "
            f"roc_auc: {no_better}."
            if no_better
            else f"Every model leads {_RULES[rule]} by {_MARGIN} roc_auc or more."
        )
    cost = FALSE_SUBMIT_COST * scores.false_submits + scores.false_revokes
    constant_cost, answer = min((FALSE_SUBMIT_COST * slow_share, "fast"), (1 - slow_share, "slow"))
    if useless := ", ".join(cost.index[cost >= constant_cost - 1e-9]):
        text.append(
            f"If a false submit costs {FALSE_SUBMIT_COST} false revokes, predicting every read "
            f"{answer} does as well as or better than the decisions of {useless}."
        )
    return text


def _curves(run: lab.Run, datasets: Mapping[str, Dataset], source: str) -> Figure:
    caption = "ROC curves (left) and precision-recall curves (right) of each policy's best seed."
    figure = lab.figure(9, 3.8, source, caption)
    roc, pr = figure.subplots(1, 2)
    for policy, data in datasets.items():
        slow, scores = data.test.y, slow_scores(run.best_model(policy), data.test.x)
        roc.plot(*roc_curve(slow, scores)[:2], label=policy, **_STYLES[policy])
        precision, recall, _ = precision_recall_curve(slow, scores)
        pr.step(recall[:-1], precision[:-1], where="post", **_STYLES[policy])
    roc.plot([0, 1], [0, 1], ":", color=plots.OTHERS, label="guessing")
    pr.axhline(slow.mean(), ls=":", color=plots.OTHERS)
    roc.set(xlabel="false positive rate (fraction)", ylabel="recall of slow reads (fraction)")
    pr.set(xlabel="recall of slow reads (fraction)", ylabel="precision (fraction)", ylim=(0, 1.02))
    roc.legend(frameon=False, fontsize=9, loc="lower right")
    return figure


def _latencies(reads: pd.DataFrame, data: Dataset, source: str) -> Figure:
    figure = lab.figure(9, 3.2, source, "The latency and label of each read, and the three splits.")
    panel = figure.subplots()
    seconds = (reads.submit_ns - reads.submit_ns.min()) / 1e9
    latency_us = np.maximum(reads.latency_ns / 1e3, 1)
    for label, color in (("fast", plots.OTHERS), ("slow", plots.PALETTE[3])):
        rows, style = reads.slow == (label == "slow"), {"color": color, "rasterized": True}
        panel.semilogy(seconds[rows], latency_us[rows], ".", ms=1.5, label=label, **style)
    for label, part, line in (("validation", data.validation, ":"), ("test", data.test, "-")):
        panel.axvline(seconds[part.x.index[0]], color="black", ls=line, label=f"{label} begins")
    panel.set(xlabel="time in the trace (s)", ylabel="read latency (µs)")
    figure.legend(loc="outside right upper", frameon=False, markerscale=6, fontsize=9)
    return figure


def _tuning_section(run: lab.Run, candidates: Mapping[str, Sequence[Candidate]]) -> lab.Section:
    text = (
        "Every policy tried four candidates on the validation rows. Those of best-rule are "
        "thresholds on the features of lakeml that rank the training rows best. The one with the "
        "best roc_auc was then fitted on the training rows, once for each seed. Its cost is in "
        "multiply-adds per inference. The models are in the run folder, under models/."
    )
    rows = [
        (policy, candidate.description, f"{candidate.validation_score:.4f}", "" if rank else cost)
        for policy, ranked in candidates.items()
        for cost in [f"{run.best_model(policy).engine.cost:,}"]
        for rank, candidate in enumerate(ranked)
    ]
    columns = ["policy", "candidate", "validation roc_auc", "cost of the chosen"]
    return lab.Section("Hyperparameter search", [text], pd.DataFrame(rows, columns=columns))


def _trace_section(reads: pd.DataFrame, data: Dataset, params: PredictConfig) -> lab.Section:
    limit = f"{reads.attrs['slow_ns'] / 1e3:,.0f} µs"
    meaning = {
        "percentile": f"above {limit}, the p{params.percentile:g} of the reads before the test",
        "knee": f"at or above {limit}, the inflection point of the reads before the test",
        "periods": f"in one of Heimdall's slow periods, which start at {limit} or more",
    }
    text = [
        f"Of {reads.attrs['requests']:,} requests, {reads.attrs['reads']:,} are reads with a "
        f"latency, and {len(reads):,} of those are used. A read is slow if it is "
        f"{meaning[params.label]}."
    ]
    if (devices := reads.device.nunique()) > 1:
        text.append(
            f"The {devices:,} devices each have a history, but share that threshold and one model, "
            "which gains by merely telling them apart. predict.device=NAME selects one device."
        )
    if (info := TraceInfo.of(reads)).lost or info.sample_rate < 1:
        text.append("The recording lacks some requests, so its queues look shorter than they were.")
    figures = {"latencies": _latencies(reads, data, lab.source_of(reads))}
    return lab.Section("The trace", text, facts=describe_metadata(info), figures=figures)


def predict_page(
    run: lab.Run,
    reads: pd.DataFrame,
    datasets: Mapping[str, Dataset],
    candidates: Mapping[str, Sequence[Candidate]],
) -> lab.Page:
    """Build the report from the run's results and models, and each policy's rows and candidates."""
    params, frame = run.params("predict", PredictConfig), run.results.frame()
    by_time = {name: data for name, data in datasets.items() if not isinstance(name, lab.Variant)}
    data = by_time[params.policies[0]]
    scores = frame.pivot(index="policy", columns="metric", values="value").loc[[*by_time]]
    summary = verdict(scores, data.test.y.mean())
    if params.shuffled:
        gains = run.results.sweep("shuffled", "roc_auc").set_index("policy").value - scores.roc_auc
        summary.append(
            f"A shuffled split, as in the original, moves roc_auc by: {_listed(gains, '+.3f')}. It "
            "trains on the neighbours of each test read, which no deployed model has seen."
        )
    text = (
        f"Reads are split by time: {len(data.train):,} for training, {len(data.validation):,} for "
        f"validation, and the last {len(data.test):,} for this test, of which "
        f"{data.test.y.mean():.1%} are slow. A false submit is a slow read predicted fast, and a "
        "false revoke the reverse; both are shares of all test reads. Figures come from the "
        f"quantized models, and are means over {len(run.seeds)} seeds. Their 95% confidence "
        "intervals cover the seeds, not the choice of trace."
    )
    curves = _curves(run, by_time, lab.source_of(reads))
    figures = {"policies": lab.policy_bars(frame, METRICS), "curves": curves}
    sections = [
        lab.Section("On later, unseen reads", [text], run.results.table(METRICS), figures=figures),
        _tuning_section(run, candidates),
        _trace_section(reads, data, params),
    ]
    return lab.Page("LinnOS: predicting slow reads", summary, sections)
