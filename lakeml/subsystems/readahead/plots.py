"""The figures of experiment=kml."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lakeml.report.plots import OTHERS, OURS, bar_colors, figure, plain
from lakeml.subsystems.readahead.rig import Outcome
from lakeml.subsystems.readahead.study import busiest, scope_of


def _size_ticks(panel: Axes, axis: str, sizes: list[int]) -> None:
    getattr(panel, f"set_{axis}scale")("log", base=2)
    getattr(panel, f"set_{axis}ticks")(sizes, map(str, sizes))


def sweep(costs: Mapping[str, pd.Series], source: str) -> Figure:
    drawing = figure(6.5, 3.4, source)
    panel = drawing.subplots()
    for name, cost in costs.items():
        panel.plot(cost.sort_index(), marker="o", label=name)
    _size_ticks(panel, "x", list(cost.index))
    panel.set(xlabel="readahead (KiB)", ylabel="cost (s)", ylim=0)
    panel.legend(frameon=False)
    return drawing


def relative_costs(costs: pd.DataFrame, source: str) -> Figure:
    """``costs`` has a row for each workload and a column for each policy, over the default's."""
    rows = -(-len(costs) // 4)
    drawing = figure(11, 0.5 + rows * (0.6 + 0.22 * costs.shape[1]), source)
    panels = drawing.subplots(rows, 4, sharey=True, squeeze=False).ravel()
    colors = bar_colors(costs.columns[::-1])
    for panel, (workload, cost) in zip(panels, costs.iterrows(), strict=False):
        bars = panel.barh(cost.index[::-1], cost[::-1].fillna(0), color=colors)
        texts = ["" if np.isnan(each) else f"{each:.2f}" for each in cost[::-1]]
        panel.bar_label(bars, texts, padding=3, fontsize=8)
        panel.set(title=plain(str(workload)), xlim=(0, 1.25 * cost.max()), xticks=[])
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    for panel in panels[len(costs) :]:
        panel.set_visible(False)
    return drawing


def timeline(outcomes: Mapping[str, Outcome], sizes: list[int], source: str) -> Figure:
    drawing = figure(8, 0.7 + 1.5 * len(outcomes), source)
    panels = drawing.subplots(len(outcomes), sharex=True, squeeze=False)[:, 0]
    for panel, (policy, outcome) in zip(panels, outcomes.items(), strict=True):
        start, windows = outcome.phases[0].begin_ns, busiest(outcome.windows[scope_of(policy)])
        windows = windows[(windows.ts_end > start) & (windows.asks > 0)]
        edges = (np.append(windows.ts_begin, windows.ts_end.max()) - start) / 1e9
        color = OURS if policy == "lakeml" else "#555"
        panel.stairs(windows.readahead * 512, edges, baseline=None, color=color, linewidth=2)
        for index, phase in enumerate(outcome.phases):
            span = [(each - start) / 1e9 for each in (phase.begin_ns, phase.end_ns)]
            panel.axvspan(span[0], span[1], color=OTHERS, alpha=0.3 if index % 2 else 0.1, lw=0)
            panel.text(sum(span) / 2, 1.6 * max(sizes), phase.name, ha="center", fontsize=8)
        _size_ticks(panel, "y", sizes)
        panel.set(ylabel=f"{policy} (KiB)", ylim=(min(sizes) / 1.5, 3.5 * max(sizes)))
    panel.set(xlabel="seconds", xlim=0)
    return drawing
