"""The paper's figures, and the report of experiment=klocs."""

from collections.abc import Iterator, Sequence

import pandas as pd
from matplotlib.figure import Figure

from lakeml.report.page import Page, Section
from lakeml.report.plots import figure, plain
from lakeml.report.results import Results, wide_table
from lakeml.subsystems.klocs.params import POLICIES, KlocsConfig

_PUBLISHED = [
    ("rocksdb", "klocs", "over_naive", 1.96, "ratio"),
    ("redis", "klocs", "over_naive", 2.2, "ratio"),
    ("redis", "klocs", "over_nimble", 2.7, "ratio"),
    ("paper-objects", "slab", "mean_lifetime_ms", 36, "ms"),
    ("paper-objects", "page", "mean_lifetime_ms", 160, "ms"),
]
# By title: what follows a recording's name in its workloads, and its text.
_SECTIONS = {
    "The objects": (
        "-objects",
        "Recorded. Shares are of bytes, and lifetimes are of the objects that ended. slab is the "
        "kinds from inode to bio, and the journal's small objects, once more.",
    ),
    "The policies": (
        "",
        "Simulated, as if every kind of object could move, which on a stock kernel only cached "
        "pages can. speedup is of the time that memory traffic takes, over all-slow, with moves in "
        "the background; speedup_paid adds each move at the slow tier's bandwidth.",
    ),
    "What each kind adds": (
        "-kinds",
        "Simulated. klocs tiers the kinds up to that one. The others take what fast memory they "
        "find, and stay.",
    ),
    "The model": ("-model", "Classes of a knode's next use, on an unseen run, weighed by pages."),
    "On a stock kernel": (
        "-stock|-live",
        "The page cache alone, with a budget of the same share of its peak. Rows of -stock are "
        "simulated. Those of -live are from the module, on another run; files-live is from the "
        "kernel's own account of two files. Both nodes of a guest are equally fast.",
    ),
}


def add_published(results: Results, names: Sequence[str]) -> None:
    for workload, policy, metric, value, unit in _PUBLISHED:
        if workload in (*names, "paper-objects"):
            results.add(workload, policy, {metric: value}, unit, "published")


def _sweeps(frame: pd.DataFrame, names: Sequence[str]) -> Figure:
    axes = {"fast": "fast tier, over the peak footprint", "ratio": "ratio of the bandwidths"}
    drawing = figure(3.6 * len(names) + 1.5, 6, "simulated")
    panels = drawing.subplots(2, len(names), squeeze=False)
    for row, (axis, label) in zip(panels, axes.items(), strict=True):
        for panel, name in zip(row, names, strict=True):
            points = frame[frame.workload.str.startswith(f"{name}-{axis}")]
            points = points.assign(x=points.workload.str.rpartition(axis)[2].astype(float))
            for policy in POLICIES:
                line = points[points.policy == policy].sort_values("x")
                panel.plot(line.x, line.value, marker=".", label=policy)
            panel.set(title=plain(name), xlabel=label, ylabel="speed-up over all-slow")
    drawing.legend(
        *panels[0, 0].get_legend_handles_labels(), loc="outside right upper", frameon=False
    )
    return drawing


def _verdict(results: Results, names: Sequence[str]) -> Iterator[str]:
    ours = results.frame().query("source == 'simulated'")
    value = ours.set_index(["workload", "policy", "metric"]).value
    for name in names:
        naive, klocs, learned = (value[name, it, "speedup"] for it in ("naive", "klocs", "lakeml"))
        low, high = results.difference(name, "speedup", "lakeml", "klocs")
        spread = f" (a difference of {low:+.2f} to {high:+.2f})" if low <= high else ""
        yield (
            f"{name}: over all-slow, naive has a speed-up of {naive:.2f} and klocs {klocs:.2f}, or "
            f"{value[name, 'klocs', 'speedup_paid']:.2f} with its moves paid for. "
            f"lakeml has {learned:.2f}{spread}."
        )


def page(results: Results, options: KlocsConfig, names: Sequence[str]) -> Page:
    frame, sections = results.frame(), []
    for title, (ends, text) in _SECTIONS.items():
        own = [name + end for name in (*names, "paper", "files") for end in ends.split("|")]
        if parts := [frame[frame.workload == name] for name in own if any(frame.workload == name)]:
            rows = pd.concat(parts)
            table = wide_table(rows, [*rows.metric.unique()], ["workload", "policy"])
            figures = {} if ends else {"sweeps": _sweeps(frame, names)}
            sections.append(Section(title, [text], table, figures=figures))
    method = (
        f"The fast tier holds {options.fast_share:g} of each run's peak footprint, and has "
        f"{options.ratio:g} times the slow one's bandwidth."
    )
    return Page("KLOCs: tiering kernel objects", [*_verdict(results, names), method], sections)
