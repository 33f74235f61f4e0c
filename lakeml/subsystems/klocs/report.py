"""The report of experiment=klocs, with the paper's published values for comparison."""

from collections.abc import Iterator, Sequence

import pandas as pd
from matplotlib.figure import Figure

from lakeml import lab
from lakeml.report.plots import plain
from lakeml.report.results import best_rule_beside_model, wide_table
from lakeml.subsystems.klocs.params import KlocsConfig

__all__ = ["write_report"]

_METRIC = "speedup_paid"
_HEADLINE = [_METRIC, "fast_share", "migrations", "attributed_share"]
_PUBLISHED = {"rocksdb": {"over_naive": 1.96}, "redis": {"over_naive": 2.2, "over_nimble": 2.7}}
_PLOTTED = ("naive", "klocs-paper", "klocs", "lakeml", lab.BEST_RULE)
# By title: the suffix of the workloads that a section shows, and its text.
_SECTIONS = {
    "On a stock kernel": (
        "",
        "Only the page cache is simulated, because that is all that the module can move. "
        "speedup_paid compares the time of the memory traffic, the migrations and the inferences "
        "with all-slow's time. speedup leaves out the migrations and the inferences.",
    ),
    "Live": (
        "-live",
        "These rows are the module's counts from a new run, priced as in the simulator, since both "
        "NUMA nodes of a guest are equally fast. files-live is where the kernel reports two files' "
        "pages to be.",
    ),
    "On the paper's kernel": (
        "-paper",
        "In this variant every kind of object can move, and so can the application's pages. The "
        "paper takes migrations to be free, so its claims are about the speedup of klocs-paper.",
    ),
    "What each kind of object adds": (
        "-kinds",
        "Each row simulates klocs-paper on the paper's kernel with one more kind of object tiered. "
        "Objects of the other kinds take fast memory if there is any, and never move.",
    ),
    "The model": (
        "-model",
        "The model predicts how often each of a knode's pages is reused within the next 40 ticks, "
        "and klocs takes a moving average for that. Errors are weighted by pages, count up to "
        "eight uses, and are measured on a run that was used neither for training nor for tuning.",
    ),
    "The recorded objects": (
        "-objects",
        "Shares are of bytes, and lifetimes are those of the objects that were freed. The row slab "
        "sums up inodes, dentries, extents, socket buffers, bios and small journal objects.",
    ),
}


def _bars(frame: pd.DataFrame, names: Sequence[str]) -> Figure:
    """Draw the headline metric, with a panel for each workload."""
    rows = frame[
        frame.workload.isin(names) & frame.policy.isin(_PLOTTED) & (frame.metric == _METRIC)
    ]
    titles = {name: f"{name} {_METRIC}" for name in names}
    return lab.policy_bars(rows.assign(metric=rows.workload.map(titles)), [*titles.values()])


def _sweeps(results: lab.Results, names: Sequence[str]) -> Figure:
    axes = {"fast_share": "fast tier / peak footprint", "ratio": "fast / slow bandwidth"}
    caption = (
        "Each policy's speedup_paid against the fast tier's size (top) and bandwidth (bottom), "
        "with 95% confidence intervals over the seeds."
    )
    figure = lab.figure(3.4 * len(names) + 2, 6, lab.SIMULATED, caption)
    panels = figure.subplots(2, len(names), squeeze=False)
    for row, (parameter, label) in zip(panels, axes.items(), strict=True):
        points = results.sweep(parameter, _METRIC)
        points = points[points.policy.isin(_PLOTTED)]
        for panel, name in zip(row, names, strict=True):
            curves = points[points.workload == name]
            lab.draw_sweep(panel, curves, label, "speed-up over all-slow (ratio)", log=True)
            panel.set_title(plain(name))
    figure.legend(*panel.get_legend_handles_labels(), loc="outside right upper", frameon=False)
    return figure


def _summary(results: lab.Results, options: KlocsConfig, names: Sequence[str]) -> Iterator[str]:
    for name in names:
        leads = (
            lab.lead(results, _METRIC, [name], higher_is_better=True, policy=policy, other="naive")
            for policy in ("klocs-paper", "klocs", "lakeml")
        )
        changes = ", ".join(f"{lead.policy} {lead.change_text}" for lead in leads if lead)
        yield f"On {name}, the {_METRIC} relative to that of naive is: {changes}."
    yield (
        f"The fast tier holds {options.fast_share:g} of each run's peak footprint, and has "
        f"{options.ratio:g} times the slow tier's bandwidth."
    )


def write_report(run: lab.Run, options: KlocsConfig, names: Sequence[str]) -> None:
    """Add the paper's published values for these workloads to the results, and finish the run."""
    results, sections = run.results, []
    for name in (name for name in _PUBLISHED if name in names):
        results.add_published(f"{name}-paper", "klocs-paper", "ratio", **_PUBLISHED[name])
    results.add_published("paper-objects", "slab", "ms", mean_lifetime_ms=36)
    results.add_published("paper-objects", "page", "ms", mean_lifetime_ms=160)
    frame = best_rule_beside_model(results.frame())
    for title, (suffix, text) in _SECTIONS.items():
        shown = [name + suffix for name in (*names, "paper", "files")]
        if len(rows := frame[frame.workload.isin(shown)]):
            rows = rows.iloc[rows.workload.map(shown.index).argsort(kind="stable")]
            table = wide_table(rows, [*rows.metric.unique()], ["workload", "policy"])
            figures = (
                {}
                if suffix
                else {"policies": _bars(frame, names), "sweeps": _sweeps(results, names)}
            )
            sections.append(lab.Section(title, [text], table, figures=figures))
    page = lab.Page("KLOCs: tiering kernel objects", [*_summary(results, options, names)], sections)
    live = [f"{name}-live" for name in names]
    groups = [names, *([name] for name in names if len(names) > 1), live]
    run.finish(
        page,
        [*_HEADLINE, "inactive_on_slow", "active_on_fast"],
        workloads=[*names, *live, "files-live"],
        leads=[lab.lead(results, _METRIC, group, higher_is_better=True) for group in groups],
    )
