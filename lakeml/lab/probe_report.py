"""The report of the experiment `probe`, which may study any probe."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from lakeml.data.datasets import Dataset
from lakeml.data.summary import describe_metadata
from lakeml.kernel.status import Counters
from lakeml.lab.run import Run
from lakeml.lab.sources import source_of
from lakeml.report.page import Page, Section
from lakeml.report.plots import OTHERS, OURS, figure, plain, policy_bars
from lakeml.report.results import BEST_RULE

__all__ = ["NO_HISTORY", "headline", "probe_page"]

NO_HISTORY = "no-history"
_POLICIES = {
    "lakeml": "the model, in the integer arithmetic that the kernel runs",
    BEST_RULE: "a constant, the last label or one threshold, whichever did best in validation",
    NO_HISTORY: "the same model, trained without the history features",
    "logistic": "a logistic regression on all features",
    "linear": "a linear regression on all features",
    "tree": "a shallow decision tree on all features",
    "last": "the same as last time, which is the key's last known label",
    "majority": "always the most frequent class",
    "mean": "always the mean of the training labels",
}
# A live score that is further than this from the score on the test rows gets a remark.
_LIVE_TOLERANCE = 0.05
_DRAWN_FEATURES = 20


def headline(data: Dataset) -> list[str]:
    """Return the metrics that sum up a run on this dataset."""
    if data.is_regression:
        return ["mae", "r2", "live_mae", "live_r2"]
    return ["balanced_accuracy", "live_balanced_accuracy"]


def _means(run: Run, metric: str) -> "pd.Series[float]":
    """Return each policy's mean of a metric."""
    frame = run.results.frame()
    return frame[frame.metric == metric].set_index("policy").value


def _comparison(run: Run, data: Dataset, live: Counters | None, metric: str) -> str:
    """Return the sentences that compare the model with its rivals, and with itself live."""
    scores, is_error = _means(run, metric), metric == "mae"
    name = {"mae": "mean absolute error", "r2": "R²"}.get(metric, "balanced accuracy")
    shown = {
        policy: f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3f}"
        for policy, value in scores.items()
    }
    text = f"On {len(data.test):,} later, unseen rows, the model's {name} was {shown['lakeml']}"
    text += f", and {shown[NO_HISTORY]} without history." if NO_HISTORY in scores else "."
    merit = -scores if is_error else scores
    rivals = merit.drop(["lakeml", NO_HISTORY, BEST_RULE], errors="ignore").dropna()
    if len(rivals):
        best = str(rivals.idxmax())
        text += f" The best baseline, {best}, had {shown[best]}"
        text += "." if merit["lakeml"] > rivals[best] else ", so the model did not beat it."
    if live and (score := getattr(live, metric)) is not None:
        value = f"{score:,.0f}" if abs(score) >= 100 else f"{score:.3f}"
        text += f" Live in the kernel, on a fresh run, the model had {value}."
        if not is_error and abs(score - scores["lakeml"]) > _LIVE_TOLERANCE:
            text += (
                " That is far from its score on the test rows, so the two runs differed: record "
                "for longer, or under a steadier workload."
            )
    return text


def _verdict(run: Run, data: Dataset, live: Counters | None) -> list[str]:
    metrics = ["mae", "r2"] if data.is_regression else ["balanced_accuracy"]
    verdict = [_comparison(run, data, live, metric) for metric in metrics]
    verdict += [f"{caveat}." for caveat in data.caveats]
    if not data.is_regression and len(np.unique(data.test.y)) < 2:
        verdict.append("The test rows hold only one class, so their scores mean little.")
    if live:
        verdict += [f"In the live run, {remark}." for remark in live.remarks]
    return verdict


def _offline(run: Run, data: Dataset) -> Section:
    text = (
        f"Rows are split by time: the first {len(data.train):,} are for training, the next "
        f"{len(data.validation):,} for early stopping and for tuning the baselines, and the last "
        f"{len(data.test):,} are scored here. Values are means over the seeds, of which there are "
        f"{len(run.seeds)}. Their 95% confidence intervals show how training varies, and not how "
        "recordings do."
    )
    if data.is_regression:
        low, median, high = np.percentile(data.test.y, [5, 50, 95])
        labels = (
            f"The median test label is {median:,.6g}, and nine in ten lie between {low:,.6g} and "
            f"{high:,.6g}. The mean absolute error (mae) is in the same unit. R² is 1 for perfect "
            "predictions, and 0 for the mean of the test labels."
        )
        metrics, drawn = ["mae", "rmse", "r2"], ["mae"]
    else:
        shares = np.bincount(data.test.y) / len(data.test)
        listed = ", ".join(
            f"{share:.1%} class {label}" for label, share in enumerate(shares) if share
        )
        labels = (
            f"The test rows are {listed}. Balanced accuracy is the mean recall of the classes, so "
            "always predicting one of two classes scores 0.5."
        )
        metrics = ["balanced_accuracy", "accuracy", "precision", "recall"]
        drawn = metrics[:1]
    frame = run.results.frame()
    return Section(
        "On later, unseen rows",
        [text, labels],
        run.results.table(metrics),
        {name: meaning for name, meaning in _POLICIES.items() if name in set(frame.policy)},
        {"policies": policy_bars(frame, drawn)},
    )


def _importance_bars(data: Dataset, importance: "pd.Series[float]", metric: str) -> Figure:
    caption = f"The fall in {metric} when one feature is shuffled. History features are blue."
    rows = importance.head(_DRAWN_FEATURES).iloc[::-1]
    drawing = figure(7, 1.1 + 0.28 * len(rows), source_of(data), caption)
    panel = drawing.subplots()
    colors = [OURS if name in data.history_features else OTHERS for name in rows.index]
    panel.barh([plain(name) for name in rows.index], rows.to_numpy(), color=colors)
    panel.locator_params("x", nbins=5)
    panel.set(xlabel=f"fall in {metric}", ylabel="feature")
    return drawing


def _importance(data: Dataset, importances: Sequence["pd.Series[float]"]) -> Section:
    metric = "R²" if data.is_regression else "balanced accuracy"
    means = pd.concat(importances, axis=1).mean(axis=1).sort_values(ascending=False)
    text = (
        f"A feature's importance is how far the model's {metric} on the test rows falls when that "
        "feature's column is shuffled, as a mean over the seeds. Features that say the same can "
        "stand in for each other, and then each of them scores low."
    )
    table = pd.DataFrame(
        [
            [name, "history" if name in data.history_features else "field", f"{value:.4f}"]
            for name, value in means.items()
        ],
        columns=["feature", "kind", "importance"],
    )
    figures = {"importance": _importance_bars(data, means, metric)}
    return Section("Which features matter", [text], table, figures=figures)


def _live(run: Run, live: Counters | None) -> Section:
    title = "Live in the kernel"
    if not live:
        return Section(title, ["There was no live run, because the target was none."])
    text = (
        "The workload ran again, while the model with the best validation score predicted in the "
        f"kernel, in shadow mode. Of {live.calls:,} calls, {live.scored:,} were scored, "
        f"{live.missing:,} had a value that could not be read, and for {live.unlabelled:,} the "
        "outcome never came. The trace holds the recorder's own activity, and this run does not."
    )
    metrics = ["live_balanced_accuracy", "live_agreement", "live_mae", "live_r2"]
    return Section(title, [text], run.results.table(metrics))


def _question(data: Dataset) -> Section:
    probe, facts = data.hook.probe, {}
    if probe:
        facts = {"label": probe.label, **probe.history}
    text = f"The model's features are {', '.join(data.features)}."
    return Section("The question", [text], facts=facts)


def probe_page(
    run: Run, data: Dataset, importances: Sequence["pd.Series[float]"], live: Counters | None
) -> Page:
    """Return the report, given each seed's feature importances and any live run's counters."""
    sections = [
        _question(data),
        _offline(run, data),
        _importance(data, importances),
        _live(run, live),
        Section("The trace", facts=describe_metadata(data.trace_info)),
    ]
    name = data.hook.probe.name if data.hook.probe else data.task
    return Page(f"Predicting the label of {name}", _verdict(run, data, live), sections)
