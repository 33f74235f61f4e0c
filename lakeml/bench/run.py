"""Times the workloads of `lakeml bench`, and writes their results and report."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from matplotlib.figure import Figure

from lakeml.bench.measure import Outcome, measure
from lakeml.bench.workloads import Workload
from lakeml.config.schema import GuestConfig
from lakeml.report import plots
from lakeml.report.page import Page, Section
from lakeml.report.results import Results
from lakeml.runner.machine import processor
from lakeml.target.connect import connect
from lakeml.ui.progress import step
from lakeml.ui.tables import format_frame

_TIMES = ("ns_batch1", "ns_batch1024", "ns_cold", "ns_p99")


def _record(results: Results, workload: Workload, outcome: Outcome, source: str) -> None:
    add = partial(results.add, workload.name, source=source)
    for policy, figures in outcome.nanoseconds.items():
        add(policy, figures, "ns")
        add(policy, {"agreement": outcome.agreement[policy]}, "fraction")
    outside = 1 - len(workload.in_range) / len(workload.columns[0])
    add("lakeml", {"out_of_range": outside}, "fraction")
    if outcome.fallback_ns:
        add("lakeml", {"ns_fallback": outcome.fallback_ns}, "ns")
    if (zeros := workload.zero_share()) is not None:
        add("lakeml", {"zero_activations": zeros}, "fraction")
    if outcome.peak:
        rate = outcome.executed / outcome.nanoseconds["lakeml"]["ns_batch1024"]
        add("lakeml", {"peak_macs": outcome.peak}, "1/ns")
        add("lakeml", {"peak_share": rate / outcome.peak}, "ratio")


def _ratios(results: Results, outcomes: dict[str, Outcome]) -> pd.DataFrame:
    ours = results.frame().query("policy == 'lakeml'").set_index(["workload", "metric"]).value
    rows = []
    for name, outcome in outcomes.items():
        times, row = outcome.nanoseconds, {"workload": name}
        for policy, other, metric in (
            ("lakeml", "dense-int64", "ns_batch1"),
            ("lakeml-int16", "dense-int64", "ns_batch1"),
            ("lakeml-scalar", "dense-int64", "ns_batch1"),
            ("lakeml", "onnxruntime", "ns_batch1024"),
        ):
            if other in times:
                label = f"{policy.removeprefix('lakeml-')} vs {other.removeprefix('dense-')}"
                row[label] = f"{times[other][metric] / times[policy][metric]:.1f}x"
        for metric, label in (("peak_share", "of peak"), ("zero_activations", "zero activations")):
            if (name, metric) in ours:
                row[label] = f"{ours[name, metric]:.0%}"
        row["out of range"] = f"{ours[name, 'out_of_range']:.2%}"
        if outcome.fallback_ns:
            row["fallback ns"] = f"{outcome.fallback_ns:,.0f}"
        rows.append(row)
    return pd.DataFrame(rows).fillna("")


def _plot(frame: pd.DataFrame, source: str) -> Figure:
    caption = "The median inference time per row, for single rows and for batches of 1,024."
    drawing = plots.figure(10, 4, source, caption)
    for panel, metric in zip(drawing.subplots(1, 2, sharey=True), _TIMES, strict=False):
        rows = frame[frame.metric == metric]
        table = rows.pivot_table("value", "workload", "policy", sort=False)
        table.index = table.index.map(plots.plain)
        colors: Any = plots.PALETTE
        table.plot.bar(ax=panel, logy=True, rot=45, width=0.85, color=colors, legend=False)
        panel.set(title=f"batch {metric.removeprefix('ns_batch')}", ylabel="time per row (ns)")
    drawing.legend(*panel.get_legend_handles_labels(), loc="outside right upper", frameon=False)
    return drawing


def run(
    workloads: Sequence[Workload], target: str, guest: GuestConfig, rounds: int | None, out: Path
) -> None:
    """Time each workload on a target, write the results to ``out``, and print them."""
    results, outcomes = Results("bench"), {}
    torch.set_num_threads(1)
    with connect(target, guest) as slots:
        if kernel := slots.kernel:
            kernel.modules.load()
            cpu, source = kernel.machine.cpu, kernel.machine.source
            where = f"inside the module on Linux {kernel.machine.release}, FPU sections included"
        else:
            (cpu, source), where = processor(), "natively"
            os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        rounds = rounds or (1 if source == "emulated" else 15)
        for workload in workloads:
            with step(f"Timing {workload.name}") as show:
                outcome = measure(slots, workload, rounds, not kernel, show)
            outcomes[workload.name] = outcome
            _record(results, workload, outcome, source)

    table = results.table([*_TIMES, "agreement"])
    variants = [name for outcome in outcomes.values() for name in outcome.ran_as.values()]
    table.insert(len(table.columns) - 1, "ran as", variants)
    ratios = _ratios(results, outcomes)
    method = f"Medians of {rounds} interleaved rounds on {cpu}, {where}."
    if source == "emulated":
        method += " The CPU is emulated, so these times say nothing of a real one."
    legend = (
        "Each ratio is a speed-up: over dense-int64 at batch 1, or over onnxruntime at batch 1024. "
        "The times are of rows in the calibrated range; any other row takes the fallback. "
        "The share of the peak leaves out the multiply-adds that the engine skips. "
        "onnxruntime and torch are called from Python, which adds microseconds to each call."
    )
    sections = [
        Section("Speed-ups", [legend], ratios, figures={"bench": _plot(results.frame(), source)}),
        Section("Nanoseconds per row", table=table),
    ]
    results.save(out / "results.csv")
    report = Page("Inference speed", [method], sections).save(out)
    print("", format_frame(table), format_frame(ratios), f"{legend}\n{method}", sep="\n\n")
    print(f"Report: {report}")
