"""The paper's figures, and the report of experiment=wave."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

from lakeml.report.page import Page, Section
from lakeml.report.plots import figure, plain
from lakeml.report.results import Results, wide_table
from lakeml.subsystems.wave.params import WaveConfig
from lakeml.subsystems.wave.study import AGENT_GHZ, RATE, SOL_CPUS, VM_ACTIVE

LADDER = ("baseline", "agent-wb", "host-wc", "prestage")
_NEAR = ("over_on_host", "ratio")
# By part: a workload, a metric and its unit, policies, and their values.
_PUBLISHED = [
    ("ladder", "ladder", "saturation", RATE, LADDER, (258e3, 520e3, 680e3, 895e3)),
    ("ladder", "ladder", "switch_ns", "ns", LADDER, (13420, 10050, 6505, 3680)),
    ("tails", "wave-15", *_NEAR, ("fifo", "shinjuku"), (1 / 1.011, 1 / 1.076)),
    ("tails", "wave-16", *_NEAR, ("fifo", "shinjuku"), (1.046, 1.019)),
    ("rpc", "rpc-multi-queue", *_NEAR, ("offload-all",), (0.978,)),
    ("links", "links", *_NEAR, ("pcie",), (0.978,)),
    ("links", "links", *_NEAR, [f"coherent-{it:g}ghz" for it in AGENT_GHZ], (0.987, 0.975, 0.965)),
    ("vms", "vms", *_NEAR, [f"wave-active{it}" for it in VM_ACTIVE], (1.112, 1.097, 1.017)),
    *(
        ("sol", "sol", "loop_ms", "ms", [f"{place}-cpus{it}" for it in SOL_CPUS], values)
        for place, values in (
            ("offload", (1018, 576, 437, 384, 364)),
            ("on-host", (623, 431, 354, 322, 309)),
        )
    ),
    ("sol", "sol", "paged_out", "fraction", ("sol",), (0.79,)),
]
_SIMULATED = "Simulated, with the link's costs as a setting. "
# By title: a pattern for its workloads, and its text.
_SECTIONS = {
    "The queue and a decision": (
        "(queue|decision)-.*",
        "Timed natively between two threads, on the module's gate and queue. Asking is given its "
        "best case: both sides poll. In -pcie they also spin for the link's costs, a setting.",
    ),
    "The ladder": (
        "ladder",
        f"{_SIMULATED}FIFO and GETs alone. switch_ns is on one CPU, with requests waiting.",
    ),
    "On the host, and offloaded": (
        r"on-host|wave-\d+",
        f"{_SIMULATED}FIFO has GETs alone, and the others RANGEs too.",
    ),
    "Learning how long a request takes": (
        "mixed|varied",
        f"{_SIMULATED}At equal load, in µs. The model learned from other requests. In varied, "
        "RANGEs differ in length, and every time has noise that no feature explains.",
    ),
    "Where the RPC stack runs": (
        "rpc-.*",
        f"{_SIMULATED}The paper gives no size for a request, so that is a setting too. It draws "
        "onhost-scheduler as much lower, and single-queue offload-all as almost equal, in plots.",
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
        "Our NumPy loop, timed here on a share of the pages and scaled to 100 GiB; offloaded, its "
        "cores are half as fast. The shares of pages are from a recording of a graph search, "
        "where the paper's is of RocksDB.",
    ),
    "Live": (
        ".*-live",
        "RocksDB behind the RPC agent, on one CPU, in µs; `kernel` is the default policy. Then a "
        "moving hot set under the memory agents. Under emulation this shows behaviour, not speed.",
    ),
}


def add_published(results: Results, options: WaveConfig) -> None:
    for part, workload, metric, unit, policies, values in _PUBLISHED:
        for policy, value in zip(policies, values, strict=True):
            if part in options.parts:
                results.add(workload, policy, {metric: value}, unit, "published")


def _tails(points: pd.DataFrame) -> Figure:
    wide = points.pivot(
        index=["policy", "workload"], columns="metric", values="value"
    ).reset_index()
    wide["name"] = wide.policy.str.rpartition("-load")[0]
    shown = [(name, "get_p99", "99% of GETs (µs)") for name in wide.name.unique()]
    shown += [("shenango", "batch_share", "batch share of the CPUs")] * ("batch_share" in wide)
    rows = -(-len(shown) // 3)
    drawing = figure(10, 3 * rows, "simulated")
    for index, (name, metric, label) in enumerate(shown, 1):
        panel = drawing.add_subplot(rows, 3, index)
        for place, line in wide[wide.name == name].sort_values("offered").groupby("workload"):
            panel.plot(line.offered / 1000, line[metric], marker=".", label=place)
        panel.set(title=plain(name), xlabel="thousand requests a second", ylabel=label)
        panel.set_yscale("log" if metric == "get_p99" else "linear")
    drawing.axes[0].legend(frameon=False)
    return drawing


def _verdict(results: Results, options: WaveConfig) -> Iterator[str]:
    ours = results.frame().query("source != 'published'")
    value = ours.set_index(["workload", "policy", "metric"]).value
    if "micro" in options.parts:
        saving = value["decision-coherent", "prestage", "speedup"]
        yield f"Natively, asking and waiting costs the host {saving:.1f} times a staged decision."
    if "ladder" in options.parts:
        steps = ", ".join(f"{value['ladder', name, 'saturation'] / 1000:,.0f}" for name in LADDER)
        yield f"The ladder: {steps} thousand requests a second; the paper has 258, 520, 680, 895."
    for workload in ("mixed", "varied") if "learned" in options.parts else ():
        for metric in ("get_p99", "range_p99"):
            learned, rule = (value[workload, name, metric] for name in ("lakeml", "shinjuku"))
            low, high = results.difference(workload, metric, "lakeml", "shinjuku")
            spread = f" (a difference of {low:+,.0f} to {high:+,.0f})" if low <= high else ""
            yield f"{workload}, {metric}: lakeml {learned:,.0f} µs, Shinjuku {rule:,.0f}{spread}."


def page(results: Results, options: WaveConfig) -> Page:
    frame, sections = results.frame(), []
    is_point = frame.policy.str.contains(r"-load[\d.]+$")
    for title, (pattern, text) in _SECTIONS.items():
        own = frame.workload.str.fullmatch(pattern)
        if own.any():
            rows = frame[own & ~is_point]
            # Each published figure beside ours.
            rows = pd.concat(part for _, part in rows.groupby(["workload", "policy"], sort=False))
            table = wide_table(rows, [*rows.metric.unique()], ["workload", "policy"])
            points = frame[own & is_point]
            figures = {"tails": _tails(points)} if len(points) else {}
            sections.append(Section(title, [text], table, figures=figures))
    method = (
        f"saturation is the highest rate that can be kept up while 99% of GETs take at most "
        f"{options.tail_us:g} µs. over_on_host is a figure over that of the scheduler on the host."
    )
    return Page("Wave: policies as agents", [*_verdict(results, options), method], sections)
