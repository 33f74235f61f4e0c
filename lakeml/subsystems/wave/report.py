"""The paper's published values, and the report of experiment=wave."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

from lakeml import lab
from lakeml.report.plots import plain
from lakeml.report.results import wide_table
from lakeml.subsystems.wave.params import WaveConfig
from lakeml.subsystems.wave.parts import AGENT_GHZ, RATE, SOL_CPUS, VM_ACTIVE

__all__ = ["add_published", "page"]

LADDER = ("baseline", "agent-wb", "host-wc", "prestage")
_RATIO = ("over_on_host", "ratio")
# By part: a workload, a metric and its unit, policies, and their values.
_PUBLISHED = [
    ("ladder", "ladder", "saturation", RATE, LADDER, (258e3, 520e3, 680e3, 895e3)),
    ("ladder", "ladder", "switch_ns", "ns", LADDER, (13420, 10050, 6505, 3680)),
    ("tails", "wave-15", *_RATIO, ("fifo", "shinjuku"), (1 / 1.011, 1 / 1.076)),
    ("tails", "wave-16", *_RATIO, ("fifo", "shinjuku"), (1.046, 1.019)),
    ("rpc", "rpc-multi-queue", *_RATIO, ("offload-all",), (0.978,)),
    ("links", "links", *_RATIO, ("pcie",), (0.978,)),
    ("links", "links", *_RATIO, [f"coherent-{g:g}ghz" for g in AGENT_GHZ], (0.987, 0.975, 0.965)),
    ("vms", "vms", *_RATIO, [f"wave-active{n}" for n in VM_ACTIVE], (1.112, 1.097, 1.017)),
    *(
        ("sol", "sol", "loop_ms", "ms", [f"{place}-cpus{n}" for n in SOL_CPUS], values)
        for place, values in (
            ("offload", (1018, 576, 437, 384, 364)),
            ("on-host", (623, 431, 354, 322, 309)),
        )
    ),
    ("sol", "sol", "paged_out", "fraction", ("sol",), (0.79,)),
]
_SIMULATED = "This is simulated, and the link's costs are an assumption. "
# By title: a pattern for its workloads, and its text.
_SECTIONS = {
    "The queue and a decision": (
        "(queue|decision)-.*",
        "Timed natively between two threads, on the module's gate and queue. Both sides poll, "
        "which is the best case for `ask`. In -pcie they also spin for the link's assumed costs.",
    ),
    "The ladder": (
        "ladder",
        f"{_SIMULATED}FIFO serves only GETs. switch_ns is measured on one backlogged CPU.",
    ),
    "On the host, and offloaded": (
        r"on-host|wave-\d+",
        f"{_SIMULATED}FIFO serves only GETs, and the other policies RANGEs too.",
    ),
    "Learning how long a request takes": (
        "mixed|varied",
        f"{_SIMULATED}The load is equal, and the model learned from other requests. In varied, "
        "RANGEs differ in length, and every time has noise that no feature explains.",
    ),
    "Where the RPC stack runs": (
        "rpc-.*",
        f"{_SIMULATED}So is a request's size, which the paper does not give. The paper plots "
        "onhost-scheduler as much lower, and single-queue offload-all as almost equal.",
    ),
    "PCIe against a coherent link": (
        "links",
        f"{_SIMULATED}The coherent link's latency is assumed, as the paper gives none.",
    ),
    "VMs without ticks": (
        "vms",
        f"{_SIMULATED}A tick's cost is measured here. Turbo is not modelled, so only the last "
        "published figure is comparable: the paper puts that one down to ticks alone.",
    ),
    "SOL": (
        "sol",
        "Our NumPy loop is timed on a share of the pages, and scaled to 100 GiB. Offloaded, its "
        "cores are half as fast. The shares of pages are from a recording of a graph search, "
        "where the paper's is of RocksDB.",
    ),
    "Live": (
        ".*-live",
        "RocksDB runs behind the RPC agent on one CPU, and `kernel` is the default scheduler. "
        "hotset runs under the memory agents. Under emulation this shows behaviour, not speed.",
    ),
}


def add_published(results: lab.Results, options: WaveConfig) -> None:
    """Add the paper's published values for the chosen parts to the results."""
    for part, workload, metric, unit, policies, values in _PUBLISHED:
        for policy, value in zip(policies, values, strict=True):
            if part in options.parts:
                results.add_published(workload, policy, unit, **{metric: value})


def _tails(results: lab.Results) -> Figure:
    offered = results.sweep("load", "offered")
    shown = [(name, "get_p99", "p99 latency of GETs (µs)") for name in offered.policy.unique()]
    if "shenango" in offered.policy.unique():
        shown.append(("shenango", "batch_share", "batch threads' CPU time (fraction)"))
    caption = "Each policy under rising load, on the host and offloaded, by its CPUs for requests."
    rows = -(-len(shown) // 3)
    drawing = lab.figure(10, 3 * rows, lab.SIMULATED, caption)
    for index, (name, metric, label) in enumerate(shown, 1):
        points = results.sweep("load", metric).query("policy == @name")
        points = points.merge(offered, on=["workload", "policy", "x"], suffixes=("", "_offered"))
        curves = points.assign(policy=points.workload, x=points.value_offered / 1000)
        panel = drawing.add_subplot(rows, 3, index)
        lab.draw_sweep(panel, curves, "offered load (1,000 requests/s)", label)
        panel.set(title=plain(name), yscale="log" if metric == "get_p99" else "linear")
    drawing.axes[0].legend(frameon=False)
    return drawing


def _verdict(results: lab.Results, options: WaveConfig) -> Iterator[str]:
    if "micro" in options.parts:
        speedup = results.mean("decision-coherent", "prestage", "speedup")
        yield f"Waiting costs the host {speedup:.1f} times as much as a staged decision."
    if "ladder" in options.parts:
        rates = (results.mean("ladder", name, "saturation") / 1000 for name in LADDER)
        yield (
            f"The four steps of optimisation saturate at {', '.join(f'{k:,.0f}' for k in rates)} "
            "thousand requests per second. The paper has 258, 520, 680 and 895."
        )
    for workload in ("mixed", "varied") if "learned" in options.parts else ():
        yield str(lab.lead(results, "range_p99", [workload]))


def page(results: lab.Results, options: WaveConfig) -> lab.Page:
    """Return the report, with a section for each part that has run."""
    frame, sections = results.frame(), []
    is_point = frame.reindex(columns=["sweep.load"])["sweep.load"].notna()
    for title, (pattern, text) in _SECTIONS.items():
        if (own := frame.workload.str.fullmatch(pattern)).any():
            # Grouping puts each published figure beside ours.
            groups = frame[own & ~is_point].groupby(["workload", "policy"], sort=False)
            rows = pd.concat(group for _, group in groups)
            table = wide_table(rows, [*rows.metric.unique()], ["workload", "policy"])
            figures = {"tails": _tails(results)} if (own & is_point).any() else {}
            sections.append(lab.Section(title, [text], table, figures=figures))
    method = (
        "saturation is the highest sustainable rate at which 99% of GETs take at most "
        f"{options.tail_us:g} µs. over_on_host divides a figure by that of a scheduler on the host."
    )
    return lab.Page("Wave: policies as agents", [*_verdict(results, options), method], sections)
