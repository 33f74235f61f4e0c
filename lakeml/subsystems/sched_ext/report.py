"""The paired comparisons and the report of the sched_ext experiment."""

import numpy as np
from matplotlib.figure import Figure

from lakeml import lab
from lakeml.subsystems.sched_ext.policies import MovingAverage
from lakeml.subsystems.sched_ext.workloads import WORKLOAD, Measurement

__all__ = ["HEADLINE", "add_differences", "sched_ext_page"]

HEADLINE = ["p99_latency", "median_latency", "batch_throughput"]
_DIFFERENCES = ["p99_latency_difference", "batch_throughput_ratio"]
_PAIRS = [("lakeml", "default"), ("moving-average", "default"), ("lakeml", "moving-average")]

Outcomes = dict[tuple[str, str], list[Measurement]]


def _paired(results: lab.Results, metric: str, *policies: str) -> list[list[float]]:
    return [results.values(WORKLOAD, policy, metric) for policy in policies]


def add_differences(results: lab.Results, source: str) -> None:
    """Compare policies within each repetition, and add the results as "ONE vs OTHER"."""
    for one, other in _PAIRS:
        latencies = _paired(results, "p99_latency", one, other)
        throughputs = _paired(results, "batch_throughput", one, other)
        # A policy that has not run has no values, and so no pairs.
        for latency, base_latency, rate, base_rate in zip(*latencies, *throughputs, strict=False):
            metrics = lab.metrics("ms", p99_latency_difference=latency - base_latency)
            if base_rate:
                metrics += lab.metrics("ratio", batch_throughput_ratio=rate / base_rate)
            results.add_metrics(WORKLOAD, f"{one} vs {other}", metrics, source)


def _verdict(results: lab.Results) -> list[str]:
    sentences = []
    for one, other in _PAIRS:
        if not all(latencies := _paired(results, "p99_latency", one, other)):
            continue
        low, high = results.difference(WORKLOAD, "p99_latency", one, other)
        finding = "lower" if high < 0 else "higher" if low > 0 else "not shown to differ"
        ratio = results.mean(WORKLOAD, f"{one} vs {other}", "batch_throughput_ratio")
        ours, theirs = map(np.mean, latencies)
        sentences.append(
            f"With {one} in place of {other}, the p99 latency is {finding} ({ours:.3g} ms against "
            f"{theirs:.3g} ms), and the batch jobs have {ratio:.0%} of the throughput."
        )
    return sentences


def _tails(outcomes: Outcomes, source: str) -> Figure:
    caption = "The share of Redis's requests that took longer than each time, in all repetitions."
    drawing = lab.figure(7, 3.6, source, caption)
    panel, shares = drawing.subplots(), np.geomspace(1, 1e-3, 200)
    for (_, policy), measurements in sorted(outcomes.items()):
        latencies_us = np.concatenate([measurement.latencies_us for measurement in measurements])
        panel.loglog(np.quantile(latencies_us, 1 - shares) / 1000, shares, label=policy)
    panel.set(xlabel="latency (ms)", ylabel="share of slower requests")
    panel.minorticks_off()
    panel.legend(frameon=False)
    return drawing


def sched_ext_page(
    results: lab.Results, outcomes: Outcomes, rule: MovingAverage, source: str
) -> lab.Page:
    """Return the report."""
    verdict = _verdict(results)
    if source == "emulated":
        verdict.append("The CPUs were emulated, so these times say little about a real machine.")
    method = (
        "Each repetition ran every policy on the same requests, in an order that rotates. "
        "batch_throughput is the geometric mean of the rates at which the jobs read their input."
    )
    figures = {
        "policies": lab.policy_bars(results.frame(), ["p99_latency", "batch_throughput"]),
        "tails": _tails(outcomes, source),
    }
    repetitions = {
        f"p99 latency of {policy} in each repetition (ms)": ", ".join(
            f"{value:.3g}" for value in results.values(WORKLOAD, policy, "p99_latency")
        )
        for _, policy in outcomes
    }
    sections = [lab.Section("Schedulers", [method], results.table(HEADLINE), repetitions, figures)]
    if not (differences := results.table(_DIFFERENCES)).empty:
        text = "Each policy is compared with the other's run in the same repetition."
        sections.append(lab.Section("Paired differences", [text], differences))
    text = (
        "The errors are in ns, on the last rows of the recording. In the moving average that fits "
        f"the validation rows best, the latest run has the weight 1/{2**rule.shift}."
    )
    sections.append(lab.Section("Predicting runs", [text], results.table(["rmse", "mae", "r2"])))
    return lab.Page("A CPU scheduler that predicts each task's next run", verdict, sections)
