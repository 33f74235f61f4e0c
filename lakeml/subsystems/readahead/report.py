"""The report of experiment=kml, with its figures."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from lakeml import lab
from lakeml.report.plots import OTHERS, OURS, bar_colors, plain
from lakeml.subsystems.readahead.params import CHANGING, CLASSES, POLICIES, UNSEEN
from lakeml.subsystems.readahead.runs import Outcome
from lakeml.subsystems.readahead.sweep import SizeSweep

__all__ = ["write_report"]

_COUNTS = ["device_requests", "device_bytes"]
_RUN_METRICS = ["throughput", *_COUNTS, "device_cost"]
_CAVEATS = {
    "emulated": "The CPU is emulated, so the counts are valid but the throughput is not.",
    "simulated": "The page cache and its device are simulated, on recordings of the real programs.",
    "virtualized": "The machine or its disk is virtual, so real hardware has another throughput.",
}


def _verdict(results: lab.Results, costs: pd.DataFrame, source: str) -> Iterator[str]:
    scores = {name: results.mean(UNSEEN, name, "accuracy") for name in costs.columns}
    if listed := [f"{name} {score:.3f}" for name, score in scores.items() if score >= 0]:
        yield f"The models' accuracy on unseen runs is: {', '.join(listed)}."
    if "lakeml" in costs:
        for workload, other in (("readrandom", "default"), ("readseq", "default"), ("mix", "kml")):
            if workload in costs.index and other in costs:
                requests, size = (
                    results.mean(workload, "lakeml", name) / results.mean(workload, other, name)
                    for name in _COUNTS
                )
                yield (
                    f"On {workload}, lakeml's per-file model makes {requests:.2f} times as many "
                    f"device requests as {other}, and reads {size:.2f} times as many bytes."
                )
        for other in costs.columns.difference(["lakeml", "oracle"], sort=False):
            if losses := ", ".join(costs.index[costs.lakeml > 1.02 * costs[other]]):
                yield f"lakeml's device cost is over 2% higher than {other}'s on {losses}."
    if source in _CAVEATS:
        yield _CAVEATS[source]


def _policies(costs: pd.DataFrame, source: str) -> lab.Section:
    caption = "Each policy's mean device cost, relative to the default readahead. Lower is better."
    columns = min(len(costs), 4)
    rows = math.ceil(len(costs) / columns)
    figure = lab.figure(
        1 + 2.5 * columns, 0.5 + rows * (0.8 + 0.22 * costs.shape[1]), source, caption
    )
    for index, (workload, cost) in enumerate(costs.iloc[:, ::-1].iterrows()):
        panel = figure.add_subplot(rows, columns, index + 1)
        bars = panel.barh(cost.index, cost.fillna(0), color=bar_colors(cost.index))
        labels = ["" if np.isnan(value) else f"{value:.2f}" for value in cost]
        panel.bar_label(bars, labels, padding=3, fontsize=8)
        panel.set(title=plain(str(workload)), xlim=(0, 1.25 * cost.max()))
        panel.locator_params("x", nbins=3)
        panel.tick_params(labelleft=index % columns == 0)
    figure.supxlabel("device cost / default's device cost")
    figure.supylabel("policy")
    text = (
        "Every run starts from a cold cache and does the same operations. device_cost turns the "
        "device's read requests and bytes into time. The oracle is the best fixed size in "
        "hindsight; in the workload mix, its randomly read file also gets no readahead."
    )
    return lab.Section("What the device read", [text], figures={"policies": figure})


def _timeline(results: lab.Results, runs: Mapping[str, Outcome], sweep: SizeSweep) -> lab.Section:
    sizes = sorted({*sweep.class_kib, sweep.backend.default_kib} - {0})
    caption = "The readahead in force during the first seed's run; for lakeml, on the busiest file."
    figure = lab.figure(8, 0.7 + 1.5 * len(runs), sweep.source, caption)
    panels = figure.subplots(len(runs), sharex=True, squeeze=False)[:, 0]
    for panel, (policy, outcome) in zip(panels, runs.items(), strict=True):
        start, windows = outcome.phases[0].begin_ns, outcome.busiest_windows()
        windows = windows[(windows.ts_end > start) & (windows.asks > 0)]
        edges = (np.append(windows.ts_begin, windows.ts_end.max()) - start) / 1e9
        color = OURS if policy == "lakeml" else "black"
        # The feature `readahead` counts in units of 1,024 sectors, or 512 KiB.
        panel.stairs(windows.readahead * 512, edges, baseline=None, color=color, linewidth=2)
        for index, phase in enumerate(outcome.phases):
            begin, end = (phase.begin_ns - start) / 1e9, (phase.end_ns - start) / 1e9
            panel.axvspan(begin, end, color=OTHERS, alpha=0.3 if index % 2 else 0.1, lw=0)
            panel.text((begin + end) / 2, 1.6 * max(sizes), phase.name, ha="center", fontsize=8)
        panel.set(yscale="log", ylabel=policy, ylim=(min(sizes) / 1.5, 3.5 * max(sizes)))
        panel.set_yticks(sizes, map(str, sizes), fontsize=8)
        panel.minorticks_off()
    panel.set(xlabel="time (s)", xlim=0)
    figure.supylabel("readahead (KiB)")
    text = (
        "One db_bench process changes its access pattern twice, and keeps its files open. lag is "
        "the number of windows from a change until the model picks the new size. If it never "
        "does, lag is one more than the number of windows in that phase."
    )
    table = results.table(["lag"])
    return lab.Section("A changing workload", [text], table, figures={"timeline": figure})


def _sizes(sweep: SizeSweep) -> lab.Section:
    options = sweep.backend.options
    cost = f"{options.request_us:g} µs for each request plus {options.byte_ns:g} ns for each byte"
    text = (
        "These runs choose each class's size, and give the models their training rows. A run's "
        f"cost is {'the time that it took' if sweep.source == 'measured' else cost}."
    )
    sizes = dict(zip(CLASSES, sweep.class_kib, strict=True))
    sizes |= {"best-fixed": sweep.best_fixed_kib, "default": sweep.backend.default_kib}
    figure = lab.figure(6.5, 3.4, sweep.source, "The training workloads' cost at each fixed size.")
    rows = sweep.class_costs.sort_index().reset_index(names="x").melt("x", var_name="policy")
    rows = rows.assign(low=np.nan, high=np.nan)
    lab.draw_sweep(panel := figure.subplots(), rows, "readahead (KiB)", "cost (s)", log=True)
    panel.minorticks_off()
    panel.legend(frameon=False)
    facts = {name: f"{kib} KiB" for name, kib in sizes.items()}
    return lab.Section("Each class's readahead", [text], facts=facts, figures={"sweep": figure})


def _accuracy(results: lab.Results, sweep: SizeSweep) -> lab.Section:
    scans = (
        "Each scan has only one recording, so the models were trained on it too."
        if sweep.source == lab.SIMULATED
        else "A scan reads the same pages in every run, and only its timing differs."
    )
    text = (
        f"The models classify windows of {sweep.window_ms} ms from new runs of the four training "
        f"workloads, at every size. {scans} readahead_accuracy also accepts a wrong class that has "
        "the right size. threshold can predict only two classes. lakeml has features that KML "
        "lacks: the direction of the accesses, and whether the device is being written."
    )
    return lab.Section("Accuracy", [text], results.table(["accuracy", "readahead_accuracy"]))


def _fidelity(frame: pd.DataFrame, source: str) -> Iterator[lab.Section]:
    counts = frame[frame.metric.isin(_COUNTS)].set_index(["workload", "policy", "metric"])
    simulated, live = (counts.value[counts.source == name] for name in (lab.SIMULATED, source))
    if source != lab.SIMULATED and len(simulated):
        errors = (simulated / live - 1).dropna().unstack("policy", sort=False)
        text = (
            "The table shows how far the simulator's counts, on bundled recordings of the same "
            f"programs, are from this kernel's. The largest gap is {errors.abs().max().max():.0%}."
        )
        table = errors.map("{:+.0%}".format, na_action="ignore").fillna("").reset_index()
        yield lab.Section("The simulator against the kernel", [text], table)


def write_report(
    run: lab.Run,
    sweep: SizeSweep,
    outcomes: Mapping[tuple[str, str], list[Outcome]],
    confusion: Mapping[str, pd.DataFrame],
) -> None:
    """Finish the run, from the outcomes of ``lab.compare`` and each model's confusion matrix."""
    results, frame = run.results, run.results.frame()
    rows = frame[(frame.metric == "device_cost") & frame.policy.isin(POLICIES)]
    costs = rows.pivot_table("value", "workload", "policy", sort=False).filter(POLICIES)
    costs = costs.div(costs.default, axis=0)
    sections = [_policies(costs, sweep.source), _sizes(sweep)]
    if runs := {name: outcomes[CHANGING, name][0] for name in confusion if CHANGING in costs.index}:
        sections.insert(1, _timeline(results, runs, sweep))
    if confusion:
        text = "The first seed's windows, by their workload (rows) and predicted class (columns)."
        matrices = pd.concat(confusion, names=["policy", "workload"]).reset_index()
        sections += [_accuracy(results, sweep), lab.Section("Confusion matrices", [text], matrices)]
    sections += _fidelity(frame, sweep.source)
    sections.append(lab.Section("Every run", table=results.table(_RUN_METRICS)))
    page = lab.Page("KML: learned readahead", [*_verdict(results, costs, sweep.source)], sections)
    run.finish(page, ["accuracy", *_RUN_METRICS], POLICIES)
