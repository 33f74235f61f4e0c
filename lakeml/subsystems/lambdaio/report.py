"""The report of experiment=sbpf."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from lakeml import lab
from lakeml.report.plots import PALETTE
from lakeml.subsystems.lambdaio import tpch
from lakeml.subsystems.lambdaio.params import CACHES, SbpfConfig
from lakeml.subsystems.lambdaio.plan import MAIN_POLICIES, POLICIES, SWEEPS, workload_name

__all__ = ["write_report"]

# By metric and workload, from the paper's §5.2 and table 4.
_PUBLISHED = {
    "speedup": {"stats64-warm": 2.19, "knn-warm": 2.71, "grep-warm": 5.12},
    "check_overhead": {"stats64": 0.17, "stats32": 0.16},
}
# In the order of colours and markers. The policies that only some sweeps have come last.
_DRAWN = ["lakeml", lab.BEST_RULE, *MAIN_POLICIES[:-1], "direct", "mmap"]
_DISPATCHERS = {"dispatched": "the cost model", "lakeml": "the learned model"}
_COLORS = dict(zip(_DRAWN, PALETTE, strict=False))
_SWEEP_LABELS = ["file size (MiB)", "request size (KiB)", "threads", "profiling period (requests)"]
_SWEEP_LABELS += ["device core's speed (host core = 1)"]


def _means(results: lab.Results, metric: str) -> pd.DataFrame:
    """Return a metric's means, with a row for each workload and a column for each policy."""
    frame = results.frame()
    return frame[frame.metric == metric].pivot_table("value", "workload", "policy", sort=False)


def _table(values: pd.DataFrame, style: str = ".2f") -> pd.DataFrame:
    cells = values.map(lambda value: "" if pd.isna(value) else f"{value:{style}}")
    return cells.rename_axis(columns=None).reset_index()


def _modes(results: lab.Results, names: Sequence[str], source: str) -> lab.Section:
    workloads = [workload_name(name, cache) for cache in CACHES for name in names]
    policies = [*POLICIES, lab.BEST_RULE]
    speedups = _means(results, "speedup").loc[workloads, [*policies, "paper"]]
    caption = "Each policy's mean speed-up over buffered I/O, for three states of the page cache."
    drawing = lab.figure(11, 3.4, source, caption)
    for panel, cache in zip(drawing.subplots(1, len(CACHES), sharey=True), CACHES, strict=True):
        rows = speedups.loc[[workload_name(name, cache) for name in names]]
        for index, policy in enumerate(policies):
            positions = np.arange(len(names)) + (index - 3.5) / 9
            panel.bar(positions, rows[policy], 1 / 9, color=_COLORS[policy], label=policy)
        panel.set(title=f"page cache: {cache}", xticks=range(len(names)), xticklabels=names)
        panel.set_xlabel("application")
    drawing.axes[0].set_ylabel("speed-up over buffered (ratio)")
    drawing.legend(*panel.get_legend_handles_labels(), loc="outside right upper", frameon=False)
    text = (
        "The table gives speed-ups over buffered I/O. `dispatched` chooses the host or the device "
        "for each request with a cost model, and `lakeml` with a learned model. `paper` is the "
        "paper's figure for its dispatcher."
    )
    return lab.Section("The six modes", [text], _table(speedups), figures={"modes": drawing})


def _sweeps(results: lab.Results, name: str, source: str) -> lab.Section:
    caption = f"The time for {name} to process its file as one setting varies. Curves may overlap."
    drawing = lab.figure(10, 6, source, f"{caption} Bars are 95% confidence intervals.")
    *panels, spare = drawing.subplots(2, 3).flat
    for panel, label, sweep in zip(panels, _SWEEP_LABELS, SWEEPS.values(), strict=True):
        column, cache, policies, _ = sweep
        rows = results.sweep(column, "seconds")
        curves = [rows[rows.policy == policy] for policy in _DRAWN if policy in policies]
        lab.draw_sweep(panel, pd.concat(curves), label, "time (s)", log=True)
        panel.set(title=f"page cache: {cache}", ylim=(0, None))
        panel.tick_params(axis="x", rotation=45)
        panel.minorticks_off()
    spare.legend(*panels[0].get_legend_handles_labels(), loc="center", frameon=False)
    spare.set_axis_off()
    return lab.Section(f"Parameter sweeps of {name}", figures={"sweeps": drawing})


def _sections(results: lab.Results, options: SbpfConfig, source: str) -> Iterator[lab.Section]:
    if "modes" in options.parts:
        yield _modes(results, options.applications, source)
    if "checks" in options.parts:
        text = (
            "The table gives the fraction of compute time that safety checks add, measured in user "
            "space. `loops` checks only the loop budget. `helpers` also checks each memory access "
            "with a function call, and `in-place` with inline code, as the paper does. `lakeml` "
            "moves checks out of loops where it can."
        )
        rows = _means(results, "check_overhead").loc[options.applications]
        yield lab.Section("The cost of the safety checks", [text], _table(rows, ".3f"))
    if "sweeps" in options.parts:
        yield _sweeps(results, options.applications[0], source)
    if "pairs" in options.parts and len(options.applications) > 1:
        seconds = _means(results, "seconds").filter(like="+", axis=0).sort_index()
        rows = seconds[list(MAIN_POLICIES[:3])].div(seconds.dispatched, axis=0).add_prefix("over ")
        rows["lakeml over dispatched"] = seconds.dispatched / seconds.lakeml
        text = "In the workload A+B, both run at once. The table gives A's speed-up by dispatching."
        yield lab.Section("Two applications at once", [text], _table(rows))
    if "tpch" in options.parts:
        rows = _means(results, "speedup").loc[[workload_name(tpch.NAME, c) for c in CACHES]]
        text = (
            "The table gives speed-ups over a filter in C on buffered reads. Each mode passes "
            "pandas the same rows that pandas would select by itself."
        )
        yield lab.Section("TPC-H query 6", [text], _table(rows.dropna(axis=1)))


def _verdict(results: lab.Results, options: SbpfConfig, source: str) -> Iterator[str]:
    names = options.applications
    for policy in _DISPATCHERS if "modes" in options.parts else ():
        overhead = _means(results, "dispatch_overhead")[policy]
        ahead = ", ".join(name for name in names if overhead[f"{name}-half"] < 0)
        warm = max(results.mean(f"{name}-warm", policy, "speedup") for name in names)
        yield (
            f"With a cold page cache, {_DISPATCHERS[policy]}'s time is at worst "
            f"{overhead[names].max():+.1%} against always using the faster side "
            f"({overhead[names].idxmax()}; the paper reports +5%). With half the file cached, it "
            f"beats both sides for {ahead or 'no application'}. With a warm cache, it is up to "
            f"{warm:.2f} times as fast as buffered reads; the paper reports 5.12."
        )
    if "checks" in options.parts:
        added = _means(results, "check_overhead").lakeml[names]
        yield (
            f"The safety checks add from {added.min():.0%} ({added.idxmin()}) to {added.max():.0%} "
            f"({added.idxmax()}) to the compute time. The paper's add 17% to stats64."
        )
    if source == lab.SIMULATED:
        yield (
            "No computational drive was used. The times are simulated, from the stand-in drive's "
            "bandwidths and from CPU times measured on this machine."
        )
    else:
        emulated = " The processor is emulated, so times show behaviour and not speed."
        yield "A process was the stand-in for the drive." + emulated * (source == "emulated")


def write_report(run: lab.Run, options: SbpfConfig, source: str) -> None:
    """Add the paper's published values to the results, and write results.csv and the report."""
    results, drive, (size, buffer) = run.results, options.drive, options.sizes(run.has_kernel)
    for metric, values in _PUBLISHED.items():
        for workload, value in values.items():
            results.add_published(workload, "paper", "ratio", **{metric: value})
    accuracy = results.mean("scenarios", "lakeml", "accuracy")
    setup = {
        "files": f"{size / 2**20:,.0f} MiB, in requests of {buffer >> 10:,} KiB",
        "threads": str(options.threads),
        "stand-in drive": f"media {drive.media_gbps} GB/s, link {drive.link_gbps} GB/s, "
        f"{drive.cores} cores at {drive.speed} of the host's speed",
        "outputs": "the same as NumPy's in all six modes, also after writes that were not flushed",
        "learned dispatcher": f"accuracy of {accuracy:.1%} on held-out random scenarios",
    }
    page = lab.Page(
        "sBPF: programs over file data, in the kernel or on the device",
        list(_verdict(results, options, source)),
        [*_sections(results, options, source), lab.Section("Setup", facts=setup)],
    )
    headline = ["speedup", "dispatch_overhead", "check_overhead"]
    workloads = [workload_name(name, cache) for name in options.programs for cache in CACHES]
    lead = lab.lead(results, "seconds", workloads)
    run.finish(page, headline, [*_DISPATCHERS, "paper"], workloads, [lead])
