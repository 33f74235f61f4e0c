"""The report of experiment=klocs, with the paper's published values for comparison."""

from collections.abc import Iterator, Sequence

from matplotlib.figure import Figure

from lakeml import lab
from lakeml.report.plots import plain
from lakeml.report.results import wide_table
from lakeml.subsystems.klocs.params import KlocsConfig

__all__ = ["write_report"]

_HEADLINE = ["speedup", "speedup_paid", "fast_share", "migrations", "attributed_share"]
_PUBLISHED = {"rocksdb": {"over_naive": 1.96}, "redis": {"over_naive": 2.2, "over_nimble": 2.7}}
# By title: the suffixes of the workloads that a section shows, and its text.
_SECTIONS = {
    "The recorded objects": (
        ["-objects"],
        "Shares are of bytes, and lifetimes are those of the objects that were freed. The row slab "
        "sums up inodes, dentries, extents, socket buffers, bios and small journal objects.",
    ),
    "The policies": (
        [""],
        "The simulator moves every kind of object, whereas a stock kernel can move only cached "
        "pages. speedup compares the time of the memory traffic with all-slow's, and takes "
        "migrations to be free. speedup_paid charges them at the slow tier's bandwidth.",
    ),
    "What each kind of object adds": (
        ["-kinds"],
        "Each row simulates klocs with one more kind of object tiered. Objects of the other kinds "
        "take fast memory if there is any, and never move.",
    ),
    "The model": (
        ["-model"],
        "The model predicts when a knode is next used. Its accuracy is weighted by pages, and is "
        "measured on a run that it was not trained on.",
    ),
    "On a stock kernel": (
        ["-stock", "-live"],
        "Only the page cache is tiered here, and the fast tier holds the same share of its peak. "
        "The -stock rows are simulated. The -live rows are the module's statistics from a new run, "
        "and files-live is where the kernel reports two files' pages to be. Both NUMA nodes of a "
        "guest are equally fast.",
    ),
}


def _sweeps(results: lab.Results, names: Sequence[str]) -> Figure:
    axes = {"fast_share": "fast tier / peak footprint", "ratio": "fast / slow bandwidth"}
    caption = (
        "Each policy's speed-up against the fast tier's size (top) and bandwidth (bottom), with "
        "95% confidence intervals over the seeds."
    )
    figure = lab.figure(3.4 * len(names) + 2, 6, lab.SIMULATED, caption)
    panels = figure.subplots(2, len(names), squeeze=False)
    for row, (parameter, label) in zip(panels, axes.items(), strict=True):
        points = results.sweep(parameter, "speedup").query("policy != 'all-slow'")
        for panel, name in zip(row, names, strict=True):
            curves = points[points.workload == name]
            lab.draw_sweep(panel, curves, label, "speed-up over all-slow (ratio)", log=True)
            panel.set_title(plain(name))
    figure.legend(*panel.get_legend_handles_labels(), loc="outside right upper", frameon=False)
    return figure


def _verdict(results: lab.Results, options: KlocsConfig, names: Sequence[str]) -> Iterator[str]:
    for name in names:
        naive, klocs, learned = (
            results.mean(name, policy, "speedup") for policy in ("naive", "klocs", "lakeml")
        )
        low, high = results.difference(name, "speedup", "lakeml", "klocs")
        interval = f" (95% confidence interval of its gain over klocs: {low:+.2f} to {high:+.2f})"
        yield (
            f"On {name}, the speed-up over all-slow is {naive:.2f} for naive and {klocs:.2f} for "
            f"klocs, or {results.mean(name, 'klocs', 'speedup_paid'):.2f} if its migrations are "
            f"charged. For lakeml it is {learned:.2f}{interval if low <= high else ''}."
        )
    yield (
        f"The fast tier holds {options.fast_share:g} of each run's peak footprint, and has "
        f"{options.ratio:g} times the slow tier's bandwidth."
    )


def write_report(run: lab.Run, options: KlocsConfig, names: Sequence[str]) -> None:
    """Add the paper's published values for these workloads to the results, and finish the run."""
    results, sections = run.results, []
    for name in (name for name in _PUBLISHED if name in names):
        results.add_published(name, "klocs", "ratio", **_PUBLISHED[name])
    results.add_published("paper-objects", "slab", "ms", mean_lifetime_ms=36)
    results.add_published("paper-objects", "page", "ms", mean_lifetime_ms=160)
    frame = results.frame()
    for title, (suffixes, text) in _SECTIONS.items():
        shown = [name + suffix for name in (*names, "paper", "files") for suffix in suffixes]
        if len(rows := frame[frame.workload.isin(shown)]):
            rows = rows.iloc[rows.workload.map(shown.index).argsort(kind="stable")]
            table = wide_table(rows, [*rows.metric.unique()], ["workload", "policy"])
            figures = {"sweeps": _sweeps(results, names)} if suffixes == [""] else {}
            sections.append(lab.Section(title, [text], table, figures=figures))
    page = lab.Page("KLOCs: tiering kernel objects", [*_verdict(results, options, names)], sections)
    printed = [*names, *(f"{name}-live" for name in (*names, "files"))]
    run.finish(page, [*_HEADLINE, "inactive_on_slow", "active_on_fast"], workloads=printed)
