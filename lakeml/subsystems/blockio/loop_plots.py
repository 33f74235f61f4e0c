"""The plots of latency distributions in the report of the experiment `linnos`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from lakeml.models.arrays import Floats
from lakeml.report import plots
from lakeml.subsystems.blockio.drives import QUANTILES

# Quantiles of read latency in µs, from three cuts of Tencent's block traces that FlashNet
# (University of Chicago; github.com/rannnayy/flashnet-trovi) replayed on an NVMe drive.
FLASHNET_QUANTILES = np.array([0.001, 0.01, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99, 0.999])
FLASHNET = {
    "most_size_thpt.222": (94, 218, 772, 1229, 1878, 2765, 3845, 4658, 7453, 10125),
    "rw_60_40.490": (72, 107, 526, 980, 1504, 2210, 2965, 3605, 5515, 11852),
    "rw_65_35.211": (61, 92, 460, 965, 1486, 2218, 2955, 3461, 4901, 11458),
}
# Each policy's colour and line style, which are the same in the reports of both experiments.
STYLES: dict[str, dict[str, Any]] = {
    "baseline": {"color": "black"},
    "random": {"color": plots.OTHERS},
    "linnos": {"color": plots.PALETTE[3]},
    "linnos+1": {"color": plots.PALETTE[3], "ls": "--"},
    "linnos+2": {"color": plots.PALETTE[3], "ls": ":"},
    "best-rule": {"color": plots.PALETTE[1], "lw": 2.2},
    "lakeml": {"color": plots.OURS, "lw": 2.2},
    "lakeml-classifier": {"color": plots.OURS, "ls": "--"},
    "clairvoyant": {"color": "black", "ls": "--"},
    "oracle": {"color": "black", "ls": ":"},
    **{name: {"color": plots.PALETTE[2], "ls": "-."} for name in ("hedge", "heimdall")},
    **{name: {"color": plots.PALETTE[4]} for name in ("least-pending", "queue-threshold")},
}


def latency_cdfs(curves: Mapping[str, Floats], source: str, with_flashnet: bool = False) -> Figure:
    """Plot read latencies at ``QUANTILES`` as a CDF, and beside it as a logarithmic tail."""
    caption = "The distribution of read latency over all seeds (left), and its tail (right)."
    figure = plots.figure(9, 3.6, source, caption)
    cdf, tail = figure.subplots(1, 2)
    lines = [(name, values, QUANTILES, STYLES.get(name, {})) for name, values in curves.items()]
    for (name, cut), marker in zip(FLASHNET.items(), "os^" * with_flashnet, strict=False):
        style = {"color": plots.OTHERS, "ls": ":", "marker": marker, "ms": 3.5}
        lines.append((f"FlashNet {name}", np.array(cut), FLASHNET_QUANTILES, style))
    for label, latency_us, quantiles, style in lines:
        cdf.plot(latency_us, 100 * quantiles, label=label, **style)
        tail.plot(latency_us, 100 * (1 - quantiles), **style)
    cdf.set(ylabel="reads that are this fast (%)", ylim=(0, 101))
    tail.set(ylabel="reads that are slower (%)", yscale="log", ylim=(0.01, 110))
    tail.yaxis.set_major_formatter("{x:g}")
    for panel in (cdf, tail):
        panel.set(xscale="log", xlabel="read latency (µs)")
        # At least a decade, so that even a narrow range has a labelled tick.
        low, high = panel.get_xlim()
        panel.set_xlim(low, max(high, 10 * low))
        panel.xaxis.set_minor_formatter(NullFormatter())
        panel.grid(alpha=0.25)
    figure.legend(loc="outside right upper", frameon=False, fontsize=9)
    return figure
