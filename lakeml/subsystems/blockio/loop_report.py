"""What the report of the closed-loop experiment says."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from lakeml.models.arrays import Floats
from lakeml.report.page import Page, Section
from lakeml.subsystems.blockio import loop_plots
from lakeml.subsystems.blockio.rig import RULES
from lakeml.subsystems.blockio.scenarios import Scenario
from lakeml.subsystems.blockio.scores import Scores

LATENCIES = ("mean_latency", "p99_latency")
HEADLINE = (*LATENCIES, "rerouted")
_CAVEATS = {
    "simulated": "The drives are simulated: the figures rank policies on this model of a drive, "
    "and predict no real one.",
    "virtualized": "The drives are stand-ins or virtual disks, so the figures predict no real one.",
    "emulated": "The CPU was emulated: the figures show that the path works, not how fast it is.",
}
_LIVE = (
    "The drives are the replicas of a device-mapper mirror, and the models ran in the kernel. "
    "Every write goes to all three, so a third of the writes was replayed. The lateness is the "
    "replayer's own, and is part of the latency. All times are divided by disk.slowdown."
)


def _standing(scores: Scores, workload: str, metric: str) -> str:
    frame = scores.results.frame()
    rows = frame[(frame.workload == workload) & (frame.metric == metric)]
    value = rows[rows.source != "published"].set_index("policy").value.sort_values()
    named = {policy: f"{policy} ({each:,.0f} µs)" for policy, each in value.items()}
    ranked = [policy for policy in value.index if policy != "oracle"]
    text = f"{metric} is lowest with {named[ranked[0]]}."
    models = [policy for policy in ranked if policy not in RULES]
    if not models or rows.n.max() < 2:
        return text
    if "lakeml" in models:
        sides: dict[str, list[str]] = {"below": [], "level": [], "above": []}
        for other in ranked:
            if other != "lakeml":
                sides[scores.compare(workload, metric, "lakeml", other)].append(named[other])
        words = {"below": "beats", "level": "cannot be told from", "above": "loses to"}
        parts = [f"{words[side]} {', '.join(names)}" for side, names in sides.items() if names]
        text += f" lakeml {'; it '.join(parts)}."
    for rule in (policy for policy in ranked if policy in RULES):
        beaten = [m for m in models if scores.compare(workload, metric, rule, m) == "below"]
        if beaten:
            text += f" {rule} wins over {'every model' if beaten == models else ', '.join(beaten)}."
    return text


def verdict(scores: Scores, workloads: Sequence[str]) -> list[str]:
    text = [
        f"On {workload}, {_standing(scores, workload, metric)}"
        for workload in workloads
        for metric in LATENCIES
    ]
    seeds = scores.results.frame().n.max()
    method = (
        f"One policy beats another where the 95% interval of their difference over {seeds} seeds "
        "leaves out 0."
        if seeds > 1
        else "One seed gives no intervals, so any of these leads may be chance."
    )
    return [*text, f"{method} The oracle is not ranked. {_CAVEATS.get(scores.source, '')}".strip()]


def _quantiles(scores: Scores, workload: str) -> dict[str, Floats]:
    return {
        policy: np.mean(seeds, axis=0)
        for (own, policy), seeds in scores.quantiles.items()
        if own == workload
    }


def _workload(scores: Scores, case: Scenario) -> Section:
    frame = scores.results.frame()
    table = scores.results.table([*HEADLINE, "inference_time", "mean_lateness", "p99_lateness"])
    if "workload" in table:
        table = table[table.workload == case.name].drop(columns="workload")
    # A user's file name makes no name for a figure's file.
    stem = case.name if case.is_generated else "trace"
    figures = {
        f"{stem}-latency": loop_plots.bars(frame[frame.workload == case.name], LATENCIES),
        f"{stem}-cdf": loop_plots.cdfs(_quantiles(scores, case.name), scores.source),
    }
    return Section(case.name, [case.description], table, figures=figures)


def _published(scores: Scores) -> list[Section]:
    frame = scores.results.frame()
    means = frame[frame.metric == "mean_latency"].set_index(["workload", "policy"]).value

    def cell(workload: str, policy: str, suffix: str = "") -> str:
        mean, unrouted = (means.get((workload, name + suffix)) for name in (policy, "baseline"))
        if mean is None or unrouted is None:
            return ""
        return f"{mean:,.0f}" + (f" ({mean / unrouted - 1:+.0%})" if policy != "baseline" else "")

    rows = [
        {
            "workload": workload,
            "LAKE: baseline": cell(workload, "baseline", "-lake"),
            "LAKE: linnos": cell(workload, "linnos", "-lake"),
            **{policy: cell(workload, policy) for policy in ("baseline", "linnos", "lakeml")},
        }
        for workload in frame.workload[frame.source == "published"].unique()
    ]
    text = (
        "Mean read latency in µs, and its change from the baseline. LAKE (Fingler et al., ASPLOS "
        "2023) published its figures for real NVMe drives, with the model on the CPU, trained and "
        f"scored on one trace. Ours are {scores.source}, so compare the changes, not the times."
    )
    return [Section("Beside LAKE's published means", [text], pd.DataFrame(rows))] if rows else []


def _drives(scores: Scores, cases: Sequence[Scenario]) -> Section:
    curves = {}
    for case in cases:
        label = case.name if case.is_generated else "the trace"
        curves[f"{label}, {scores.source}"] = _quantiles(scores, case.name)["baseline"]
        if case.recorded_us is not None:
            curves[f"{label}, as recorded"] = case.recorded_us
    text = (
        "Unrouted read latency here, and ten quantiles of each of three traces that FlashNet "
        "(University of Chicago) measured on a real NVMe drive. Both the drive and the requests "
        "differ: FlashNet replayed Tencent's traces. Compare the ranges and the tails."
    )
    figures = {"drives": loop_plots.beside_flashnet(curves, scores.source)}
    return Section("The drives, beside a real one", [text], figures=figures)


def page(scores: Scores, cases: Sequence[Scenario]) -> Page:
    method = Section(
        "Method",
        [
            "Three drives hold the same data. Each request has a home drive; a policy may send a "
            "read elsewhere, and it then loads the drive that receives it. The models and "
            "the hedge's delay are fitted to one unrouted run, and scored on other requests. Each "
            "model is the best of four candidates on that run's last reads. Each seed fits it "
            "again, and draws the scored run, which is the same for every policy.",
            "A LinnOS classifier passes a read that it calls slow to the next drive. lakeml "
            "predicts the read's latency on each drive, and picks the lowest.",
            "Latencies are of reads, in µs, from when each was due, so they include inference. "
            "rerouted is the share of reads sent, or for hedge copied, to another drive. "
            "inference_time is the µs charged for one question to a model; a read may need up to "
            "three. Figures are means over seeds, with 95% intervals.",
            *([] if scores.source == "simulated" else [_LIVE]),
        ],
    )
    sections = [_workload(scores, case) for case in cases]
    return Page(
        "LinnOS in a closed loop: does rerouting cut read latency?",
        verdict(scores, [case.name for case in cases]),
        [method, *sections, *_published(scores), _drives(scores, cases)],
    )
