"""The report of `experiment=prefetch`."""

import math
from collections.abc import Mapping
from dataclasses import astuple, replace

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from lakeml import lab
from lakeml.report.plots import plain
from lakeml.report.results import save_frame
from lakeml.subsystems.readahead.params import PAGE_KIB
from lakeml.subsystems.readahead.prefetch.config import PrefetchConfig
from lakeml.subsystems.readahead.prefetch.live import LiveBackend
from lakeml.subsystems.readahead.prefetch.policies import Outcome, Policy, Workload
from lakeml.subsystems.readahead.prefetch.rules import READAHEAD_KIB, UNTUNED, describe
from lakeml.subsystems.readahead.prefetch.simulator import Device, Simulator

__all__ = ["compare_with_simulator", "trade_offs", "write_report"]

HEADLINE = ("stalls", "device_bytes", "device_requests")
# A curve multiplies a policy's allowance by each of these, and divides its price.
_SPENDING = (0.25, 0.5, 1, 2, 4)
_COLUMNS = 3
# Each policy's colour and marker, from the front of a plot to its back.
_STYLES = {
    "lakeml": (lab.PALETTE[0], "o"),
    lab.BEST_RULE: (lab.PALETTE[1], "s"),
    "default": (lab.PALETTE[3], "X"),
    "none": ("black", "D"),
    "sequential": (lab.PALETTE[4], "v"),
    "successor": (lab.PALETTE[2], "<"),
    "mithril": ("black", ">"),
    "confidence": ("brown", "^"),
    "pretrained": (lab.PALETTE[5], "P"),
    "across": ("grey", "h"),
    "oracle": ("grey", "*"),
}

# By the names of the workload and of the policy.
Policies = Mapping[str, Mapping[str, Policy]]
Outcomes = Mapping[tuple[str, str], list[Outcome]]


def _variants(policy: Policy) -> list[Policy]:
    """Return a policy at several levels of spending, or alone if it has no such setting."""
    if policy.method == "linux" and policy.readahead_kib:
        return [Policy("linux", kib) for kib in READAHEAD_KIB[:6]]
    if not policy.table_kib:
        return [policy]
    return [
        replace(policy, allowance=round(policy.allowance * more), price=round(policy.price / more))
        for more in _SPENDING
    ]


def _ratio(count: float, base: float) -> float:
    """Return a count relative to another, which may be 0."""
    return count / base if base else math.inf if count else 1


def trade_offs(
    simulator: Simulator, workloads: Mapping[str, Workload], policies: Policies
) -> pd.DataFrame:
    """Return each policy's stalls and bytes at several levels of spending, relative to `none`."""
    rows = []
    for name, workload in workloads.items():
        base = simulator.run(workload, UNTUNED["none"])
        with lab.step(f"Varying the budget on {name}"):
            for policy_name, policy in policies[name].items():
                for variant in _variants(policy):
                    outcome = simulator.run(workload, variant)
                    size = _ratio(outcome.device_bytes, base.device_bytes)
                    rows.append((name, policy_name, size, _ratio(outcome.stalls, base.stalls)))
    return pd.DataFrame(rows, columns=["workload", "policy", "device_bytes", "stalls"])


def compare_with_simulator(
    live: LiveBackend, workloads: Mapping[str, Workload], policies: Policies, outcomes: Outcomes
) -> pd.DataFrame:
    """Return the first seed's live counts beside the simulator's, for the replayed traces."""
    rows = []
    for (name, policy), (measured, *_) in outcomes.items():
        if not workloads[name].program:
            # A device that is faster by the factor on the think times is equivalent.
            times = [time / live.think_scale for time in astuple(live.measured_device())]
            simulated = Simulator(Device(*times)).run(workloads[name], policies[name][policy])
            for metric in HEADLINE:
                ours, theirs = getattr(simulated, metric), getattr(measured, metric)
                rows.append((name, policy, metric, theirs, ours, round(_ratio(ours, theirs), 3)))
    columns = ["workload", "policy", "metric", "live", "simulated", "ratio"]
    return pd.DataFrame(rows, columns=columns)


def _plot(curves: pd.DataFrame, budget: float) -> Figure:
    names = curves.workload.unique()
    columns, rows = min(len(names), _COLUMNS), -(-len(names) // _COLUMNS)
    drawing = lab.figure(
        2 + 3.6 * columns,
        3.4 * rows,
        lab.SIMULATED,
        "Stalls against bytes on the scored rows, both relative to no prefetching. A curve varies "
        "how much the first seed's policy may spend. The dashed line is the budget.",
    )
    for index, name in enumerate(names):
        panel = drawing.add_subplot(rows, columns, index + 1)
        for rank, (policy, (color, marker)) in enumerate(_STYLES.items()):
            curve = curves[(curves.workload == name) & (curves.policy == policy)]
            if len(curve := curve.sort_values("device_bytes")):
                panel.plot(
                    curve.device_bytes,
                    curve.stalls,
                    marker + "-" * (len(curve) > 1),
                    color=color,
                    label=policy,
                    markersize=4 if len(curve) > 1 else 7,
                    linewidth=2.2 if rank < 2 else 1,
                    zorder=len(_STYLES) - rank,
                )
        panel.axvline(budget, color="grey", ls="--", lw=1)
        panel.set(title=plain(name), xlabel="device bytes", ylabel="stalls", ylim=(-0.03, None))
    drawing.legend(*drawing.axes[0].get_legend_handles_labels(), loc="outside right upper")
    return drawing


def _relative(outcomes: Outcomes, base: str) -> pd.DataFrame:
    """Return each policy's mean counts over those of one policy."""
    means = {
        names: np.mean([[getattr(seed, metric) for metric in HEADLINE] for seed in seeds], axis=0)
        for names, seeds in outcomes.items()
    }
    rows = [(*names, *map(_ratio, mean, means[names[0], base])) for names, mean in means.items()]
    return pd.DataFrame(rows, columns=["workload", "policy", *HEADLINE])


def _budget_sentence(relative: pd.DataFrame, budget: float) -> str:
    tuned = relative[~relative.policy.isin([*UNTUNED, "pretrained", "across"])]
    over = tuned[tuned.device_bytes > budget]
    if over.empty:
        return f"Every tuned policy read at most {budget:g} times the bytes of none."
    listed = [
        f"{row.policy} on {row.workload} ({row.device_bytes:.3f})" for row in over.itertuples()
    ]
    return (
        f"These were tuned to read at most {budget:g} times the bytes of none, but read more on "
        f"the scored rows: {', '.join(listed)}."
    )


def write_report(
    run: lab.Run,
    workloads: Mapping[str, Workload],
    policies: Policies,
    outcomes: Outcomes,
    curves: pd.DataFrame,
    check: pd.DataFrame | None,
) -> None:
    """Write the report, and print the headline. ``policies`` are those of the first seed."""
    options = run.params("prefetch", PrefetchConfig)
    base = "none" if "none" in options.policies else "default"
    relative = _relative(outcomes, base)
    save_frame(curves, run.folder / "trade_offs.csv")
    settings = [
        (name, policy_name, describe(policy))
        for name, named in policies.items()
        for policy_name, policy in named.items()
        if policy_name not in UNTUNED
    ]
    sizes = {
        name: f"{len(workload.reads):,} accesses to {workload.reads.footprint_pages:,} pages, "
        f"with a cache of {workload.cache_pages * PAGE_KIB / 1024:,.1f} MiB"
        for name, workload in workloads.items()
    }
    sections = [
        lab.Section(
            "Stalls and bytes",
            [
                "A stall is a read that had to wait for the device. The counts are those of each "
                f"workload's last 40%, and the table gives them relative to {base}."
            ],
            relative.round(3),
            figures={"trade_offs": _plot(curves, options.budget)},
        ),
        lab.Section(
            "Counts",
            [
                "A prefetched page is used if it had arrived when it was read, late if it was "
                "still on its way, and wasted if it was not read soon enough."
            ],
            run.results.table([*HEADLINE, "used_pages", "late_pages", "wasted_pages"]),
        ),
        lab.Section(
            "Settings",
            ["Each policy was tuned in the simulator, on the first 60% of its workload."],
            pd.DataFrame(settings, columns=["workload", "policy", "settings"]),
            sizes,
        ),
    ]
    if check is not None and not check.empty:
        save_frame(check, run.folder / "simulator_check.csv")
        text = "The simulator replayed the same accesses, with the times measured on the target."
        sections.append(lab.Section("The simulator against the kernel", [text], check))
    verdict = [_budget_sentence(relative, options.budget)] if base == "none" else []
    others = (lab.BEST_RULE, "sequential", "default")
    leads = [lab.lead(run.results, "stalls", other=other) for other in others]
    run.finish(lab.Page("Learned prefetching", verdict, sections), HEADLINE, leads=leads)
    for sentence in verdict:
        print(sentence)
