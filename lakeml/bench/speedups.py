"""The tables of speed-ups, and the plot, in the report of `lakeml bench`."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from lakeml.bench.forest_peers import PEERS
from lakeml.report import plots
from lakeml.report.page import Section

# A column's heading, the policy that it is about, that policy's peer, and the metric.
_NETWORK_RATIOS = (
    ("lakeml vs int64", "lakeml", "dense-int64", "ns_batch1"),
    ("cold vs int64", "lakeml", "dense-int64", "ns_cold"),
    ("int16 vs int64", "lakeml-int16", "dense-int64", "ns_batch1"),
    ("scalar vs int64", "lakeml-scalar", "dense-int64", "ns_batch1"),
    ("lakeml vs onnxruntime", "lakeml", "onnxruntime", "ns_batch1024"),
)
# Here the peer is whichever is the fastest by that metric.
_FOREST_RATIOS = (
    ("batch 1", "lakeml", "ns_batch1"),
    ("batch 1024", "lakeml", "ns_batch1024"),
    ("cold", "lakeml", "ns_cold"),
    ("scalar, batch 1", "lakeml-scalar", "ns_batch1"),
    ("scalar, cold", "lakeml-scalar", "ns_cold"),
)
_OWN_FIGURES = (
    ("of peak", "peak_share", ".0%"),
    ("zero activations", "zero_activations", ".0%"),
    ("out of range", "out_of_range", ".2%"),
    ("fallback ns", "ns_fallback", ",.0f"),
)
_NETWORK_LEGEND = (
    "Each ratio is a speed-up: over dense-int64 at batch 1, with warm caches unless it says cold, "
    "or over onnxruntime at batch 1024. "
    "The times are of rows in the calibrated range; any other row takes the fallback. "
    "The share of the peak leaves out the multiply-adds that the engine skips. "
    "onnxruntime and torch are called from Python, which adds microseconds to each call."
)
_FOREST_LEGEND = (
    "Each ratio is a speed-up over the peer that is the fastest in that column, which is named. "
    "The peers are compiled for this CPU, and are called from C."
)
_PANELS = {
    "ns_batch1": "batch 1, warm",
    "ns_cold": "batch 1, cold",
    "ns_batch1024": "batch 1024, warm",
}

# One workload's figures, by policy and metric.
Figures = dict[tuple[str, str], float]


def _network_ratios(figures: Figures) -> Iterator[tuple[str, str]]:
    for heading, policy, peer, metric in _NETWORK_RATIOS:
        if (peer, metric) in figures:
            yield heading, f"{figures[peer, metric] / figures[policy, metric]:.1f}x"
    for heading, metric, style in _OWN_FIGURES:
        if ("lakeml", metric) in figures:
            yield heading, format(figures["lakeml", metric], style)


def _forest_ratios(figures: Figures) -> Iterator[tuple[str, str]]:
    for heading, policy, metric in _FOREST_RATIOS:
        if times := [(figures[peer, metric], peer) for peer in PEERS if (peer, metric) in figures]:
            time, peer = min(times)
            yield heading, f"{time / figures[policy, metric]:.1f}x {peer}"


def _plot(frame: pd.DataFrame, source: str) -> Figure:
    caption = "The median inference time per row, with warm and cold caches, and in large batches."
    drawing = plots.figure(13, 4, source, caption)
    for panel, metric in zip(drawing.subplots(1, 3, sharey=True), _PANELS, strict=True):
        rows = frame[frame.metric == metric]
        table = rows.pivot_table("value", "workload", "policy", sort=False)
        table.index = table.index.map(plots.plain)
        colors: Any = plots.PALETTE
        table.plot.bar(ax=panel, logy=True, rot=45, width=0.85, color=colors, legend=False)
        panel.set(title=_PANELS[metric], ylabel="time per row (ns)")
    drawing.legend(*panel.get_legend_handles_labels(), loc="outside right upper", frameon=False)
    return drawing


def speedup_sections(results: pd.DataFrame, forests: list[str], source: str) -> list[Section]:
    """Return a section for the networks and one for the named forests, if there are any."""
    sections, is_forest = [], results.workload.isin(forests)
    for kind, frame, ratios, legend, image in (
        ("networks", results[~is_forest], _network_ratios, _NETWORK_LEGEND, "bench"),
        ("forests", results[is_forest], _forest_ratios, _FOREST_LEGEND, "bench-forests"),
    ):
        if frame.empty:
            continue
        rows = []
        for name, own in frame.groupby("workload", sort=False):
            figures = dict(zip(zip(own.policy, own.metric, strict=True), own.value, strict=True))
            rows.append({"workload": name, **dict(ratios(figures))})
        table = pd.DataFrame(rows).fillna("")
        # Where no peer ran, as inside the module, forests have no ratios.
        text, shown = ([legend], table) if len(table.columns) > 1 else ([], None)
        plot = {image: _plot(frame, source)}
        sections.append(Section(f"Speed of {kind}", text, shown, figures=plot))
    return sections
