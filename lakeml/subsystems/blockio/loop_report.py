"""The report of the experiment `linnos`."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from lakeml import lab
from lakeml.subsystems.blockio.drives import QUANTILES, Outcome
from lakeml.subsystems.blockio.loop_plots import latency_cdfs
from lakeml.subsystems.blockio.params import REFERENCES, RULES
from lakeml.subsystems.blockio.scenarios import HOME_WRITES, Scenario

__all__ = ["add_lake_means", "loop_page"]

_LATENCIES = ("mean_latency", "p99_latency")
_COLUMNS = [*_LATENCIES, "extra_reads", "extra_bytes", "rerouted", "inference_time"]
_COLUMNS += ["mean_lateness", "p99_lateness"]
# Mean read latency in µs (Fingler et al., ASPLOS 2023, figure 7): baseline, and LinnOS on the CPU.
_LAKE = {
    "azure": (103, 122),
    "bing": (113, 142),
    "cosmos": (1136, 1281),
    "mixed": (306, 207),
    "mixed3x": (782, 553),
}
_CAVEATS = {
    "simulated": "The drives are simulated: the figures rank policies on this model of a drive, "
    "and predict no real one.",
    "virtualized": "The drives are stand-ins or virtual disks, so the figures predict no real one.",
    "emulated": "The CPU was emulated: the figures show that the path works, not how fast it is.",
}
_METHOD = [
    "Three drives hold the same data. Each request has a home drive. A policy may send a read to "
    "another drive, and may hedge it: send it to a second drive too after a delay, and take the "
    "first answer. The other read is not cancelled. Policies are fitted to training requests, "
    "tuned on validation requests, and scored on test requests. Each seed fits the models again "
    "and draws a new test run, which is the same for every policy.",
    "hedge sends reads home, and hedges them after the 95th percentile of their latency. best-rule "
    "is the heuristic and the hedging delay that did best on the validation requests. lakeml has "
    "one network that ranks the drives, and one that chooses the delay. Both policies are tuned to "
    "send fewer extra reads than hedge. A LinnOS classifier fails a read over to the next drive if "
    "it predicts that the read will be slow, and never hedges.",
    "clairvoyant sends a read to the drive that would finish it first. oracle is the fastest that "
    "an idle drive could serve each read, so no policy can beat it. Neither can be deployed.",
    "Latency is that of reads, from when each was due. It includes inference, and the copy from "
    "private pages that a read needs if it may be hedged. extra_reads and extra_bytes are the "
    "shares of the reads and of their bytes that went to a second drive, and rerouted is the share "
    "whose first drive was not their home. inference_time is the time per call of a model, and a "
    "read needs up to four calls. Figures are means over the seeds, with 95% confidence intervals.",
]
_MIRRORED = (
    "Every write goes to all three drives, so a third of the writes was replayed. That keeps the "
    "total load."
)
_HOME_WRITES = "As in LAKE, a write loads only its home drive. The module cannot do that."
_LIVE_METHOD = (
    "The drives are the replicas of a device-mapper mirror, and the models ran in the kernel. "
    "Lateness is the delay of the replayer itself, and is part of the latency. All times are "
    "divided by disk.slowdown."
)


def add_lake_means(results: lab.Results, scenario: Scenario) -> None:
    """Add the mean latencies that LAKE published for this scenario, if it is one of LAKE's."""
    if scenario.is_published:
        means = _LAKE[scenario.name.removesuffix(HOME_WRITES)]
        for policy, mean in zip(("baseline", "linnos"), means, strict=True):
            results.add_published(scenario.name, f"{policy}-lake", "us", mean_latency=mean)


def ranking(results: lab.Results, workload: str, metric: str, policies: Sequence[str]) -> str:
    """Describe the best policy, how lakeml compares with the rest, and which rules beat models."""
    means = {
        name: results.mean(workload, name, metric) for name in policies if name not in REFERENCES
    }
    labels = {
        name: f"{name} ({means[name]:,.0f} µs)" for name in sorted(means, key=means.__getitem__)
    }

    def relation(one: str, other: str) -> str:
        low, high = results.difference(workload, metric, one, other)
        return "beats" if high < 0 else "loses to" if low > 0 else "cannot be told from"

    text = f"On {workload}, {metric} is lowest with {next(iter(labels.values()))}."
    models = [name for name in labels if name not in RULES]
    if len(results.values(workload, "baseline", metric)) < 2:
        return text
    if "lakeml" in models:
        groups: dict[str, list[str]] = {"beats": [], "cannot be told from": [], "loses to": []}
        for other in (name for name in labels if name != "lakeml"):
            groups[relation("lakeml", other)].append(labels[other])
        clauses = [f"{verb} {', '.join(names)}" for verb, names in groups.items() if names]
        text += f" lakeml {'; it '.join(clauses)}."
    for rule in (name for name in labels if name in RULES):
        if beaten := [model for model in models if relation(rule, model) == "beats"]:
            text += f" {rule} beats {'every model' if beaten == models else ', '.join(beaten)}."
    return text


def _lake_section(results: lab.Results, workloads: Sequence[str], source: str) -> lab.Section:
    def cell(workload: str, policy: str, baseline: str) -> str:
        mean, base = (results.mean(workload, name, "mean_latency") for name in (policy, baseline))
        change = "" if policy == baseline else f" ({mean / base - 1:+.0%})"
        return "" if np.isnan(mean) else f"{mean:,.0f}{change}"

    columns = {
        f"LAKE: {name}": (f"{name}-lake", "baseline-lake") for name in ("baseline", "linnos")
    }
    columns |= {
        name: (name, "baseline") for name in ("baseline", "linnos", lab.BEST_RULE, "lakeml")
    }
    rows = [[name, *(cell(name, *pair) for pair in columns.values())] for name in workloads]
    text = (
        "Mean read latency in µs, and its change from the baseline. LAKE (Fingler et al., ASPLOS "
        "2023) published its figures for real NVMe drives, with the model on the CPU, trained and "
        f"tested on one trace, and with each write going to one drive. Ours are {source}, so "
        "compare the changes, not the times."
    )
    table = pd.DataFrame(rows, columns=["workload", *columns])
    return lab.Section("Comparison with LAKE's published means", [text], table)


def loop_page(
    results: lab.Results,
    outcomes: Mapping[tuple[str, str], Sequence[Outcome]],
    scenarios: Sequence[Scenario],
    source: str,
) -> lab.Page:
    """Build the report from what ``lab.compare`` has returned for these scenarios."""
    frame, policies = results.frame(), list(dict.fromkeys(policy for _, policy in outcomes))
    sections = [lab.Section("Method", _METHOD + [_LIVE_METHOD] * (source != lab.SIMULATED))]
    verdict, baselines = [], {}
    for scenario in scenarios:
        name = scenario.name
        verdict += [ranking(results, name, metric, policies) for metric in _LATENCIES]
        curves = {
            policy: np.mean([outcome.quantiles_us for outcome in outcomes[name, policy]], axis=0)
            for policy in policies
        }
        # The name of a user's trace may be unfit for a figure's file or legend.
        stem = name if scenario.is_generated else "trace"
        rows = frame[frame.workload == name]
        figures = {
            f"{stem}-latency": lab.policy_bars(rows, [*_LATENCIES, "extra_reads"]),
            f"{stem}-cdf": latency_cdfs(curves, source),
        }
        table = results.table(_COLUMNS, workloads=[name])
        texts = [scenario.description, _HOME_WRITES if name.endswith(HOME_WRITES) else _MIRRORED]
        texts += [f"The best rule is {rule}." for rule in results.best_rules(name)]
        sections.append(lab.Section(name, texts, table, figures=figures))
        baselines[f"{stem}, {source}"] = curves["baseline"]
        if len(scenario.recorded_ns):
            baselines["trace, as recorded"] = np.quantile(scenario.recorded_ns, QUANTILES) / 1000
    if published := [scenario.name for scenario in scenarios if scenario.is_published]:
        sections.append(_lake_section(results, published, source))
    text = (
        "This is the read latency without rerouting, beside ten quantiles of each of three traces "
        "that FlashNet (University of Chicago) measured on a real NVMe drive. FlashNet replayed "
        "Tencent's traces, so the requests differ too. Compare the ranges and the tails."
    )
    figures = {"drives": latency_cdfs(baselines, f"{source}; FlashNet's are published", True)}
    sections.append(lab.Section("Comparison with a real drive", [text], figures=figures))
    significance = (
        "One policy beats another if the 95% confidence interval of their paired difference over "
        f"{seeds} seeds excludes 0."
        if (seeds := frame.n.max()) > 1
        else "One seed gives no confidence intervals, so any of these leads may be chance."
    )
    verdict.append(
        f"{significance} clairvoyant and oracle are not ranked. {_CAVEATS.get(source, '')}".strip()
    )
    return lab.Page("Does a model route and hedge reads better than a rule?", verdict, sections)
