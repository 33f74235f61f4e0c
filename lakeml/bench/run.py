"""Times the workloads of `lakeml bench`, and writes their results and report."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import pandas as pd
import torch

from lakeml.bench.measure import Outcome, measure
from lakeml.bench.speedups import speedup_sections
from lakeml.bench.workloads import Workload
from lakeml.config.schema import GuestConfig
from lakeml.report.page import Page, Section
from lakeml.report.results import Results
from lakeml.runner.machine import processor
from lakeml.target.connect import connect
from lakeml.ui.progress import step
from lakeml.ui.tables import format_frame

_TIMES = ("ns_batch1", "ns_batch1024", "ns_cold", "ns_p99")
_DECISION_LEGEND = (
    "A whole decision reads each input from a struct in memory, as a hook reads a field, and then "
    "runs lakeml's engine on that row."
)


def _record(results: Results, workload: Workload, outcome: Outcome, source: str) -> None:
    add = partial(results.add, workload.name, source=source)
    for policy, figures in outcome.nanoseconds.items():
        add(policy, figures, "ns")
        add(policy, {"agreement": outcome.agreement[policy]}, "fraction")
    add("lakeml", outcome.decision_ns, "ns")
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
    method = f"Medians of {rounds} interleaved rounds on {cpu}, {where}."
    if source == "emulated":
        method += " The CPU is emulated, so these times say nothing of a real one."
    forests = [workload.name for workload in workloads if not workload.net]
    decisions = pd.DataFrame(
        {"workload": name, **{metric: round(ns) for metric, ns in outcome.decision_ns.items()}}
        for name, outcome in outcomes.items()
    )
    summaries = [
        *speedup_sections(results.frame(), forests, source),
        Section("Whole decisions", [_DECISION_LEGEND], decisions),
    ]
    sections = [*summaries, Section("Nanoseconds per row", table=table)]
    results.save(out / "results.csv")
    report = Page("Inference speed", [method], sections).save(out)
    print("", format_frame(table), sep="\n\n")
    for section in summaries:
        if section.table is not None:
            print("", format_frame(section.table), "", *section.text, sep="\n")
    print(f"\n{method}\nReport: {report}")
