"""Figures. They are built without pyplot, so a notebook's or a user's backend is left alone."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

OURS, OTHERS = "#0b6e99", "#9aa5ae"


def figure(width: float, height: float, source: str) -> Figure:
    drawing = Figure((width, height), layout="constrained")
    drawing.supxlabel(f"source: {source}", x=0.99, ha="right", fontsize=8, color="#555")
    return drawing


def policy_bars(results: pd.DataFrame, metrics: Sequence[str]) -> Figure:
    """A panel for each metric and a bar for each policy, with its interval over seeds."""
    results = results[results.metric.isin(metrics) & (results.source != "published")]
    sources = ", ".join(results.source.unique())
    drawing = figure(3.1 * len(metrics), 1.1 + 0.35 * results.policy.nunique(), sources)
    panels = drawing.subplots(1, len(metrics), sharey=True, squeeze=False)[0]
    for panel, metric in zip(panels, metrics, strict=True):
        rows = results[results.metric == metric].iloc[::-1]
        spread = [(rows.value - rows.low).clip(lower=0), (rows.high - rows.value).clip(lower=0)]
        colors = [OURS if policy == "lakeml" else OTHERS for policy in rows.policy]
        panel.barh(rows.policy, rows.value, xerr=np.nan_to_num(spread), color=colors)
        for position, value in enumerate(rows.value):
            panel.text(
                0.02,
                position,
                f"{value:.4f}",
                va="center",
                fontsize=9,
                bbox={"facecolor": "white", "edgecolor": "none", "pad": 1.5, "alpha": 0.85},
            )
        panel.set_title(metric)
        panel.set_xlim(0, 1.02)
        panel.spines[["top", "right"]].set_visible(False)
    return drawing
