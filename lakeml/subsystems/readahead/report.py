"""The report of experiment=kml, with its figures."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from lakeml import lab
from lakeml.report.plots import OTHERS, bar_colors, plain
from lakeml.subsystems.readahead.params import (
    CHANGING,
    CLASSES,
    HELD_OUT,
    POLICIES,
    ROCKSDB,
    UNSEEN,
)
from lakeml.subsystems.readahead.policies import PerFilePolicies
from lakeml.subsystems.readahead.runs import Outcome
from lakeml.subsystems.readahead.sweep import SizeSweep

__all__ = ["write_report"]

_COUNTS = ["device_requests", "device_bytes"]
_RUN_METRICS = ["throughput", *_COUNTS, "device_cost"]
_ADVISED = ["advised", "lakeml-advised"]
_CAVEATS = {
    "emulated": "The CPU is emulated, so the counts are valid but the throughput is not.",
    "simulated": "The page cache and its device are simulated, on recordings of the real programs.",
    "virtualized": "The machine or its disk is virtual, so real hardware has another throughput.",
}


def _leads(results: lab.Results, workloads: Sequence[str]) -> list[lab.Lead | None]:
    """Compare lakeml with best-rule on the held-out workloads and on mix, or else on all."""
    groups = [[name for name in workloads if name in group] for group in (HELD_OUT, ["mix"])]
    groups = [group for group in groups if group] or [[*workloads]]
    return [lab.lead(results, "device_cost", group) for group in groups]


def _verdict(results: lab.Results, costs: pd.DataFrame, source: str) -> Iterator[str]:
    if "lakeml" in costs:
        for other in costs.columns.difference(["lakeml", "hindsight", *_ADVISED], sort=False):
            if losses := ", ".join(costs.index[costs.lakeml > 1.02 * costs[other]]):
                yield f"lakeml's device cost is over 2% higher than {other}'s on {losses}."
    if costs.index.isin(ROCKSDB).any():
        yield (
            "RocksDB's random-access advice is switched off in these results, although it is on by "
            "default. The policies advised and lakeml-advised run with it switched on."
        )
    scores = {name: results.mean(UNSEEN, name, "accuracy") for name in costs.columns}
    if listed := [f"{name} {score:.3f}" for name, score in scores.items() if score >= 0]:
        yield f"The classifiers' accuracy on unseen runs is: {', '.join(listed)}."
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
        "device's read requests and bytes into time. hindsight is the fixed size that turned "
        "out best; in the workload mix, its randomly read file also gets no readahead."
    )
    return lab.Section("What the device read", [text], figures={"policies": figure})


def _validation(per_file: PerFilePolicies) -> Iterator[lab.Section]:
    if not (rules := per_file.rules):
        return
    costs = {
        f"lakeml, seed {seed}": policy.model.provenance["validation"]["device_cost_ms"]
        for seed, policy in per_file.models.items()
        if policy.model
    }
    costs |= {
        name: rules.costs[name] for name in sorted(rules.finalists, key=rules.costs.__getitem__)
    }
    text = (
        "The model and the rules are chosen on the same simulated validation workloads, by the "
        f"geometric mean of their device cost. {len(rules.costs)} rules were tried, and these are "
        f"the best of each kind. best-rule is this one: {rules.best_name}."
    )
    table = pd.DataFrame({"policy": [*costs], "device_cost (ms)": np.round([*costs.values()], 1)})
    yield lab.Section("How best-rule was chosen", [text], table)


def _advice(results: lab.Results, costs: pd.DataFrame) -> Iterator[lab.Section]:
    if costs.columns.isin(_ADVISED).any():
        text = (
            "By default RocksDB advises the kernel that it reads at random, and the kernel then "
            "reads one page for each fault. advised and lakeml-advised are default and lakeml with "
            "that advice on. The hook never overrides it, so no policy can change what is read."
        )
        workloads = [name for name in costs.index if name in ROCKSDB]
        table = results.table(["device_cost"], ["default", "lakeml", *_ADVISED], workloads)
        yield lab.Section("With RocksDB's random-access advice", [text], table)


def _timeline(results: lab.Results, runs: Mapping[str, Outcome], sweep: SizeSweep) -> lab.Section:
    sizes = sorted({*sweep.backend.options.sizes_kib, sweep.backend.default_kib} - {0})
    caption = "The readahead in force during the first seed's run, on the busiest file or device."
    figure = lab.figure(8, 0.7 + 1.5 * len(runs), sweep.source, caption)
    panels = figure.subplots(len(runs), sharex=True, squeeze=False)[:, 0]
    for panel, (policy, outcome) in zip(panels, runs.items(), strict=True):
        start, windows = outcome.phases[0].begin_ns, outcome.busiest_windows()
        windows = windows[(windows.ts_end > start) & (windows.asks > 0)]
        edges = (np.append(windows.ts_begin, windows.ts_end.max()) - start) / 1e9
        color = {"lakeml": lab.PALETTE[0], lab.BEST_RULE: lab.PALETTE[1]}.get(policy, "black")
        # The feature `readahead` counts in units of 1,024 sectors, or 512 KiB.
        panel.stairs(windows.readahead * 512, edges, baseline=None, color=color, linewidth=2)
        for index, phase in enumerate(outcome.phases):
            begin, end = (phase.begin_ns - start) / 1e9, (phase.end_ns - start) / 1e9
            panel.axvspan(begin, end, color=OTHERS, alpha=0.3 if index % 2 else 0.1, lw=0)
            panel.text((begin + end) / 2, 1.6 * max(sizes), phase.name, ha="center", fontsize=8)
        panel.set(yscale="log", ylabel=policy, ylim=(min(sizes) / 1.5, 3.5 * max(sizes)))
        panel.set_yticks(sizes[::2], map(str, sizes[::2]), fontsize=8)
        panel.minorticks_off()
    panel.set(xlabel="time (s)", xlim=0)
    figure.supylabel("readahead (KiB)")
    text = (
        "One db_bench process changes its access pattern twice, and keeps its files open. lag is "
        "the number of windows from a change until the policy picks a size in the right half of "
        "its range. If it never does, lag is one more than the number of windows in that phase."
    )
    table = results.table(["lag"])
    return lab.Section("A changing workload", [text], table, figures={"timeline": figure})


def _sizes(sweep: SizeSweep) -> lab.Section:
    options = sweep.backend.options
    cost = f"{options.request_us:g} µs for each request plus {options.byte_ns:g} ns for each byte"
    text = (
        "These runs choose each class's size, and give the classifiers their training rows. A "
        f"run's cost is {'the time that it took' if sweep.source == 'measured' else cost}."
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
        "the right size. threshold can predict only two classes."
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
    per_file: PerFilePolicies,
    outcomes: Mapping[tuple[str, str], list[Outcome]],
    confusion: Mapping[str, pd.DataFrame],
) -> None:
    """Finish the run, from the outcomes of ``lab.compare`` and each model's confusion matrix."""
    results, frame = run.results, run.results.frame()
    rows = frame[(frame.metric == "device_cost") & frame.policy.isin(POLICIES)]
    costs = rows.pivot_table("value", "workload", "policy", sort=False).filter(POLICIES)
    costs = costs.div(costs.default, axis=0)
    sections = [_policies(costs.drop(columns=_ADVISED, errors="ignore"), sweep.source)]
    sections += [*_validation(per_file), *_advice(results, costs)]
    changing = {
        name: runs[0] for (workload, name), runs in outcomes.items() if workload == CHANGING
    }
    names = [name for name in ("lakeml", lab.BEST_RULE, *confusion) if name in changing]
    if runs := {name: changing[name] for name in names if changing[name].policy.model}:
        sections.append(_timeline(results, runs, sweep))
    if confusion or "best-fixed" in costs:
        sections.append(_sizes(sweep))
    if confusion:
        text = "The first seed's windows, by their workload (rows) and predicted class (columns)."
        matrices = pd.concat(confusion, names=["policy", "workload"]).reset_index()
        sections += [_accuracy(results, sweep), lab.Section("Confusion matrices", [text], matrices)]
    sections += _fidelity(frame, sweep.source)
    sections.append(lab.Section("Every run", table=results.table(_RUN_METRICS)))
    page = lab.Page("KML: learned readahead", [*_verdict(results, costs, sweep.source)], sections)
    run.finish(page, ["accuracy", *_RUN_METRICS], POLICIES, leads=_leads(results, [*costs.index]))
