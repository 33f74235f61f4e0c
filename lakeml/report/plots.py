"""Figures for reports. They are built without pyplot, so the user's backend is left alone."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter

from lakeml.report.results import BEST_RULE, MODEL, best_rule_beside_model
from lakeml.ui.tables import with_unit

# Okabe and Ito's palette, whose colours stay distinct under every kind of colour blindness.
PALETTE = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000", "#F0E442")
OURS, OTHERS = PALETTE[0], "#999999"
_MARKERS = "osD^v<>P"


class _StyledFigure(Figure):
    def add_subplot(self, *args: Any, **kwargs: Any) -> Any:
        panel = super().add_subplot(*args, **kwargs)
        panel.set_prop_cycle(color=PALETTE)
        panel.spines[["top", "right"]].set_visible(False)
        return panel


def figure(width: float, height: float, source: str, caption: str) -> Figure:
    """Return an empty figure of this size in inches, whose panels have the reports' style.

    A report prints the caption and the source under the figure, and keeps both out of its PDF.
    """
    drawing = _StyledFigure((width, height), layout="constrained")
    drawing.set_label(f"{caption} Source: {source}.")
    return drawing


def plain(text: str) -> str:
    """Escape dollar signs in a label, which Matplotlib would take for a formula."""
    return text.replace("$", r"\$")


def bar_colors(policies: Iterable[str]) -> list[str]:
    """Return a colour for each policy, in which lakeml's model and the best rule stand out."""
    return [{MODEL: OURS, BEST_RULE: PALETTE[1]}.get(policy, OTHERS) for policy in policies]


def _error_bars(rows: pd.DataFrame) -> np.ndarray:
    return np.nan_to_num([rows.value - rows.low, rows.high - rows.value]).clip(min=0)


def draw_sweep(
    panel: Axes, rows: pd.DataFrame, xlabel: str, ylabel: str, log: bool = False
) -> None:
    """Draw the rows of ``Results.sweep`` as a curve for each policy, with confidence intervals."""
    policies = sorted(rows.policy.unique(), key=lambda name: (name != MODEL, name != BEST_RULE))
    for index, policy in enumerate(policies):
        curve, marker = rows[rows.policy == policy], _MARKERS[index % len(_MARKERS)]
        panel.errorbar(
            curve.x, curve.value, _error_bars(curve), marker=marker, ms=4, label=plain(policy)
        )
    if log:
        panel.set_xscale("log")
        panel.set_xticks(rows.x.unique(), [f"{x:g}" for x in rows.x.unique()])
        panel.xaxis.set_minor_formatter(NullFormatter())
    panel.set(xlabel=xlabel, ylabel=ylabel)


def policy_bars(results: pd.DataFrame, metrics: Sequence[str]) -> Figure:
    """Draw a panel for each metric and a bar for each policy, with its confidence interval."""
    results = results[results.metric.isin(metrics) & (results.source != "published")]
    drawing = figure(
        max(6, 3.1 * len(metrics)),
        1.1 + 0.35 * results.policy.nunique(),
        ", ".join(results.source.unique()),
        "Each bar is a policy's mean over the seeds, with its 95% confidence interval.",
    )
    panels = drawing.subplots(1, len(metrics), sharey=True, squeeze=False)[0]
    for panel, metric in zip(panels, metrics, strict=True):
        rows = best_rule_beside_model(results[results.metric == metric]).iloc[::-1]
        labels = [plain(policy) for policy in rows.policy]
        panel.barh(labels, rows.value, xerr=_error_bars(rows), color=bar_colors(rows.policy))
        ends = np.fmax(rows.value.to_numpy(), rows.high.to_numpy())
        for label, value, end in zip(labels, rows.value, ends, strict=True):
            text = f"{value:.4f}" if abs(value) < 10 else f"{value:,.0f}"
            panel.annotate(text, (end, label), (4, 0), textcoords="offset points", va="center")
        unit = next(iter(rows.unit), "")
        panel.set_xlabel(plain(with_unit(metric.replace("_", " "), unit)))
        longest = ends.max(initial=0) or 1
        top = 1 if unit == "fraction" and longest > 0.5 else longest
        # The room on the right is for the printed values.
        panel.set_xlim(0, 1.35 * top)
        panel.set_xticks([tick for tick in MaxNLocator(4).tick_values(0, top) if tick <= top])
        panel.spines["bottom"].set_bounds(0, top)
    panels[0].set_ylabel("policy")
    return drawing
