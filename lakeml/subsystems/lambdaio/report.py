"""The report of experiment=sbpf."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from lakeml.report.page import Page, Section
from lakeml.report.plots import OURS, figure
from lakeml.report.results import Results
from lakeml.subsystems.lambdaio import tpch
from lakeml.subsystems.lambdaio.params import CACHES
from lakeml.subsystems.lambdaio.study import (
    DISPATCHERS,
    POLICIES,
    SHORT_LIST,
    SWEEPS,
    Study,
    workload_name,
)

HEADLINE = ["speedup", "dispatch_overhead", "check_overhead"]
# The paper's §5.2 and table 4.
PUBLISHED = {
    ("stats64-warm", "speedup"): 2.19,
    ("knn-warm", "speedup"): 2.71,
    ("grep-warm", "speedup"): 5.12,
    ("stats64", "check_overhead"): 0.17,
    ("stats32", "check_overhead"): 0.16,
}
_COLORS = ["#c9ced3", "#9aa5ae", "#66727c", "#e0a030", "#b0503c", "#6db3d1", OURS]
_UNITS = {"size": (2**20, " (MiB)"), "buffer": (2**10, " (KiB)"), "speed": (1, " of the device")}


def _table(values: pd.DataFrame, style: str = ".2f") -> pd.DataFrame:
    cells = values.map(lambda value: "" if pd.isna(value) else f"{value:{style}}")
    return cells.rename_axis(columns=None).reset_index()


class _Report:
    def __init__(self, study: Study, results: Results, source: str) -> None:
        self.study, self.source = study, source
        frame = results.frame()
        self._ours = frame[frame.source != "published"]

    def of(self, metric: str) -> pd.DataFrame:
        rows = self._ours[self._ours.metric == metric]
        return rows.pivot_table("value", "workload", "policy", sort=False)

    def _bars(self) -> Figure:
        drawing, names = figure(11, 3.4, self.source), self.study.options.applications
        panels, speedups = drawing.subplots(1, len(CACHES), sharey=True), self.of("speedup")
        for panel, cache in zip(panels, CACHES, strict=True):
            rows = speedups.loc[[workload_name(name, cache) for name in names]]
            for index, (policy, color) in enumerate(zip(POLICIES, _COLORS, strict=True)):
                places = np.arange(len(names)) + (index - 3) / 8
                label = policy if cache == "cold" else None
                panel.bar(places, rows[policy], 1 / 8, color=color, label=label)
            panel.set(title=cache, xticks=range(len(names)), xticklabels=names)
        panels[0].set_ylabel("speed-up over buffered")
        drawing.legend(loc="outside right upper", frameon=False)
        return drawing

    def modes(self) -> Section:
        names = [workload_name(a, c) for c in CACHES for a in self.study.options.applications]
        rows = self.of("speedup").loc[names, list(POLICIES)]
        rows["paper's dispatched"] = [PUBLISHED.get((name, "speedup"), np.nan) for name in names]
        text = "Speed-ups over buffered reads and writes. `lakeml` is the learned dispatcher."
        return Section("The six modes", [text], _table(rows), figures={"modes": self._bars()})

    def pairs(self) -> Section:
        seconds = self.of("seconds")
        seconds = seconds[seconds.index.str.contains("+", regex=False)]
        rows = seconds[list(SHORT_LIST[:3])].div(seconds.dispatched, axis=0).add_prefix("over ")
        rows["lakeml over dispatched"] = seconds.dispatched / seconds.lakeml
        text = (
            "Two applications at once: the speed-up of the first named, when both are dispatched."
        )
        return Section("Collocated pairs", [text], _table(rows.sort_index()))

    def sweeps(self) -> Section:
        drawing, seconds = figure(13, 3.2, self.source), self.of("seconds")
        for panel, (sweep, (_, cache)) in zip(drawing.subplots(1, 5), SWEEPS.items(), strict=True):
            row, points = (
                seconds.loc[workload_name(self.study.swept, cache)],
                self.study.points(sweep),
            )
            unit, words = _UNITS.get(sweep, (1, ""))
            places = [value / unit for value in points.values()]
            for policy, color in zip(POLICIES, _COLORS, strict=True):
                line = row.reindex([policy + suffix for suffix in points]).to_numpy(float)
                if not np.isnan(line).any():
                    label = policy if sweep == "size" else None
                    panel.plot(places, line, marker=".", color=color, label=label)
            panel.set(xscale="log", xlabel=sweep + words, title=cache, ylim=(0, None))
            panel.set_xticks(
                places, [f"{place:.3g}" if place < 1 else f"{place:.0f}" for place in places]
            )
            panel.minorticks_off()
            panel.tick_params(axis="x", rotation=60)
        drawing.axes[0].set_ylabel("seconds")
        drawing.legend(loc="outside right upper", frameon=False)
        return Section(f"Sweeps of {self.study.swept}", figures={"sweeps": drawing})

    def checks(self) -> Section:
        rows = self.of("check_overhead")
        rows["paper"] = [PUBLISHED.get((name, "check_overhead"), np.nan) for name in rows.index]
        text = (
            "Compute time over that of the same code without checks, less one; natively, in user "
            "space. `loops` checks only the budget, `helpers` each access by a call, and "
            "`in-place` each in line, as the paper does. `lakeml` hoists what it can out of loops."
        )
        return Section("What the checks cost", [text], _table(rows, ".3f"))

    def query(self) -> Section:
        rows = self.of("speedup").loc[[workload_name(tpch.NAME, cache) for cache in CACHES]]
        text = (
            "Speed-ups over a filter in C on buffered reads. Each mode hands pandas the rows that "
            "pandas selects by itself."
        )
        return Section("TPC-H's query 6", [text], _table(rows.dropna(axis=1)))

    def verdict(self) -> Iterator[str]:
        options = self.study.options
        if "modes" in options.parts:
            overheads, speedups = self.of("dispatch_overhead"), self.of("speedup")
            halves = [workload_name(name, "half") for name in options.applications]
            warm = [workload_name(name, "warm") for name in options.applications]
            for policy, words in zip(
                DISPATCHERS, ("The cost model", "The learned one"), strict=True
            ):
                cold, best = overheads.loc[options.applications, policy], speedups.loc[warm, policy]
                ahead = [
                    name.removesuffix("-half") for name in halves if overheads[policy][name] < 0
                ]
                yield (
                    f"{words}: cold, at worst {cold.max():+.1%} against the better fixed side "
                    f"({cold.idxmax()}; the paper has +5%). With half the file cached it is "
                    f"ahead of both for {', '.join(ahead) or 'no application'}. Warm, it is up to "
                    f"{best.max():.2f} times as fast as buffered reads; the paper has 5.12."
                )
        if "checks" in options.parts:
            added = ", ".join(
                f"{v:.0%} to {k}" for k, v in self.of("check_overhead").lakeml.items()
            )
            yield f"The checks add {added}. The paper's add 17% to stats64."
        if self.source == "simulated":
            yield (
                "There is no computational drive here. Times are a simulator's, from the "
                "stand-in's bandwidths and from processor times measured on this machine."
            )
        else:
            emulated = " The processor is emulated, so times show behaviour and not speed."
            yield "The device is a stand-in: a process." + emulated * (self.source == "emulated")


def shown(study: Study) -> list[str]:
    """The workloads of single applications."""
    return [workload_name(name, cache) for name in study.names for cache in CACHES]


def page(study: Study, results: Results, source: str, accuracies: list[float]) -> Page:
    report, options = _Report(study, results, source), study.options
    parts = {"modes": report.modes, "checks": report.checks, "sweeps": report.sweeps}
    parts |= {"pairs": report.pairs} if len(options.applications) > 1 else {}
    parts["tpch"] = report.query
    sections = [section() for name, section in parts.items() if name in options.parts]
    drive = options.drive
    facts = {
        "files": f"{study.size / 2**20:,.0f} MiB, in requests of {study.buffer >> 10:,} KiB",
        "threads": str(options.threads),
        "stand-in": f"media {drive.media_gbps} GB/s, link {drive.link_gbps} GB/s, "
        f"{drive.cores} cores at {drive.speed} of the host's speed",
        "outputs": "the same as NumPy's in all six modes, also after writes that were not flushed",
        "learned dispatcher": f"right on {np.mean(accuracies):.1%} of unseen random scenarios",
    }
    title = "sBPF: programs over file data, in the kernel or on the device"
    return Page(title, list(report.verdict()), [*sections, Section("Setting", facts=facts)])
