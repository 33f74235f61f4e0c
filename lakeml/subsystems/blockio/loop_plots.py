"""The figures of the closed-loop experiment."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, PercentFormatter, StrMethodFormatter

from lakeml.models.arrays import Floats
from lakeml.report import plots
from lakeml.subsystems.blockio.scores import SHARES

# Quantiles of read latency in us, from three cuts of Tencent's block traces that FlashNet
# (University of Chicago; github.com/rannnayy/flashnet-trovi) replayed on an NVMe drive.
FLASHNET_SHARES = np.array([0.001, 0.01, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99, 0.999])
FLASHNET = {
    "most_size_thpt.222": (94, 218, 772, 1229, 1878, 2765, 3845, 4658, 7453, 10125),
    "rw_60_40.490": (72, 107, 526, 980, 1504, 2210, 2965, 3605, 5515, 11852),
    "rw_65_35.211": (61, 92, 460, 965, 1486, 2218, 2955, 3461, 4901, 11458),
}
_LINES = {
    "baseline": ("black", "-"),
    "random": (plots.OTHERS, "-"),
    "hedge": ("#5aa469", "-"),
    "least-pending": ("#a23b72", "-"),
    "linnos": ("#d9822b", "-"),
    "linnos+1": ("#d9822b", "--"),
    "linnos+2": ("#d9822b", ":"),
    "lakeml": (plots.OURS, "-"),
    "lakeml-classifier": (plots.OURS, "--"),
    "oracle": ("black", ":"),
}


def bars(rows: pd.DataFrame, metrics: Sequence[str]) -> Figure:
    """One workload's results: a bar for each policy, with its interval over seeds."""
    rows = rows[rows.source != "published"]
    drawing = plots.figure(9, 1.1 + 0.26 * rows.policy.nunique(), rows.source.iloc[0])
    for panel, metric in zip(drawing.subplots(1, len(metrics), sharey=True), metrics, strict=True):
        own = rows[rows.metric == metric].iloc[::-1]
        colors = plots.bar_colors(own.policy)
        drawn = panel.barh(
            own.policy, own.value, xerr=(own.high - own.value).fillna(0), color=colors
        )
        panel.bar_label(drawn, [f"{value:,.0f}" for value in own.value], padding=3, fontsize=9)
        panel.margins(x=0.15)
        panel.set_xlim(left=0)
        panel.set_xlabel(f"{metric}, µs")
        panel.spines[["top", "right"]].set_visible(False)
    return drawing


class _Distributions:
    """A CDF, and beside it the tail on a logarithmic scale."""

    def __init__(self, source: str) -> None:
        self._drawing = plots.figure(9, 3.6, source)
        self._panels: Sequence[Axes] = self._drawing.subplots(1, 2)

    def add(self, label: str, latency_us: Floats, shares: Floats, **style: object) -> None:
        whole, tail = self._panels
        whole.plot(latency_us, shares, label=label)[0].set(**style)
        tail.plot(latency_us, 1 - shares)[0].set(**style)

    def finished(self) -> Figure:
        whole, tail = self._panels
        whole.set(ylabel="reads done by then", ylim=(0, 1.01))
        tail.set(ylabel="reads still waiting", yscale="log", ylim=(1e-4, 1.1))
        whole.yaxis.set_major_formatter(PercentFormatter(1))
        tail.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
        for panel in self._panels:
            panel.set(xscale="log", xlabel="read latency, µs")
            if np.ptp(np.log10(panel.get_xlim())) < 2:
                panel.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
            panel.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
            panel.xaxis.set_minor_formatter(NullFormatter())
            panel.grid(alpha=0.25)
            panel.spines[["top", "right"]].set_visible(False)
        self._drawing.legend(loc="outside right upper", frameon=False, fontsize=9)
        return self._drawing


def cdfs(quantiles: Mapping[str, Floats], source: str) -> Figure:
    drawing = _Distributions(source)
    for policy, latency in quantiles.items():
        color, line = _LINES[policy]
        width = 2.2 if policy == "lakeml" else 1.1
        drawing.add(policy, latency, SHARES, color=color, linestyle=line, linewidth=width)
    return drawing.finished()


def beside_flashnet(quantiles: Mapping[str, Floats], source: str) -> Figure:
    drawing = _Distributions(f"{source}; FlashNet's are published")
    for index, (label, latency) in enumerate(quantiles.items()):
        drawing.add(label, latency, SHARES, color=f"C{index}", linewidth=1.4)
    for (name, cut), marker in zip(FLASHNET.items(), "os^", strict=True):
        style = {"color": "#555", "linestyle": ":", "linewidth": 0.8, "markersize": 3.5}
        drawing.add(f"FlashNet {name}", np.array(cut), FLASHNET_SHARES, marker=marker, **style)
    return drawing.finished()
