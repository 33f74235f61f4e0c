"""Figures. They are built without pyplot, so a notebook's or a user's backend is left alone."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

OURS, OTHERS = "#0b6e99", "#9aa5ae"


def figure(width: float, height: float, source: str) -> Figure:
    drawing = Figure((width, height), layout="constrained")
    drawing.supxlabel(f"source: {source}", x=0.99, ha="right", fontsize=8, color="#555")
    return drawing


def plain(text: str) -> str:
    """For a label: Matplotlib would take what lies between dollar signs for a formula."""
    return text.replace("$", r"\$")


def bar_colors(policies: Iterable[str]) -> list[str]:
    return [OURS if policy == "lakeml" else OTHERS for policy in policies]


def policy_bars(results: pd.DataFrame, metrics: Sequence[str]) -> Figure:
    """A panel for each metric and a bar for each policy, with its interval over seeds."""
    results = results[results.metric.isin(metrics) & (results.source != "published")]
    sources = ", ".join(results.source.unique())
    drawing = figure(3.1 * len(metrics), 1.1 + 0.35 * results.policy.nunique(), sources)
    panels = drawing.subplots(1, len(metrics), sharey=True, squeeze=False)[0]
    for panel, metric in zip(panels, metrics, strict=True):
        rows = results[results.metric == metric].iloc[::-1]
        spread = [(rows.value - rows.low).clip(lower=0), (rows.high - rows.value).clip(lower=0)]
        colors = bar_colors(rows.policy)
        panel.barh(rows.policy, rows.value, xerr=np.nan_to_num(spread), color=colors)
        ends = np.fmax(rows.value.to_numpy(), rows.high.to_numpy())
        for position, (value, end) in enumerate(zip(rows.value, ends, strict=True)):
            panel.annotate(
                f"{value:.4f}",
                (end, position),
                (4, 0),
                textcoords="offset points",
                va="center",
                fontsize=9,
            )
        panel.set_title(metric)
        # The room on the right is for the figures.
        top = 1 if ends.max(initial=0) > 0.5 else ends.max(initial=0) or 1
        panel.set_xlim(0, 1.3 * top)
        panel.set_xticks([tick for tick in MaxNLocator(4).tick_values(0, top) if tick <= top])
        panel.spines["bottom"].set_bounds(0, top)
        panel.spines[["top", "right"]].set_visible(False)
    return drawing
