"""Times the doorbells of LAKE's table 2, and the messages of its figure 6."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace

import pandas as pd

from lakeml.offload import abi
from lakeml.offload.caller import Caller, in_turn, started
from lakeml.offload.contest import Contest, Round
from lakeml.offload.options import Settings, WorkerConfig
from lakeml.report.page import Page, Section
from lakeml.report.plots import figure
from lakeml.report.results import Results
from lakeml.subsystems.lake.params import ChannelsConfig
from lakeml.target.kernel import Kernel

HEADLINE = ["call_ns", "latency_ns", "round_trip_ns", "speedup"]
# The paper's call time and latency, in µs.
PUBLISHED = {"ring": (6, 6), "device": (6, 57), "signal": (56, 56), "netlink": (11, 54)}
# What stands for each between two processes.
_NATIVE = {"device": "pipe", "netlink": "socket"}
_PADDINGS = [128 << shift for shift in range(9)]


def _worker(options: WorkerConfig, name: str) -> WorkerConfig:
    """Only the ring polls. `device` is the ring with a reader that sleeps at once."""
    channel, poll_us = "ring" if name == "device" else name, options.poll_us * (name == "ring")
    return replace(options, device="cpu", torch=False, channel=channel, poll_us=poll_us)


def callers(
    kernel: Kernel | None, options: WorkerConfig, names: Sequence[str]
) -> Iterator[tuple[str, Caller]]:
    if kernel:
        for name in names:
            with started(kernel, _worker(options, name)) as caller:
                yield name, caller
        return
    with closing(in_turn([_worker(options, name) for name in names])) as each:
        yield from zip((_NATIVE.get(name, name) for name in names), each, strict=False)


def measure(caller: Caller, name: str, options: ChannelsConfig) -> dict[str, float]:
    """Medians over the samples."""
    calls = options.calls or (50 if caller.source == "emulated" else 2000)
    paddings = _PADDINGS * (name in ("netlink", "socket"))
    rounds = [Round("worker", 0, calls)]
    rounds += [Round("worker", padding, calls, staged=True) for padding in (0, *paddings)]
    patient = Settings(deadline_us=10**7)
    laps, _ = Contest(abi.Job.PING).run(caller, rounds * options.samples, patient)
    parts, whole = laps[~laps.staged], laps[laps.staged].groupby("batch").ns.median() / calls
    return {
        "call_ns": parts.sent_ns.median() / calls,
        "latency_ns": parts.heard_ns.median() / calls,
        "round_trip_ns": whole[0],
    } | {f"ns_bytes{padding}": whole[padding] for padding in paddings}


def page(results: Results) -> Page:
    frame = results.frame()
    times = frame[frame.metric.isin(HEADLINE[:3])]
    table = (
        times.pivot_table("value", ["workload", "policy", "source"], "metric", sort=False) / 1000
    )
    cells = table.rename(columns=lambda name: name[:-3].replace("_", " ") + ", µs")
    cells = cells.map(lambda us: "" if pd.isna(us) else f"{us:,.2f}").rename_axis(columns=None)
    text = (
        "`call` is how long the caller's stub takes, and `latency` how long until the worker has "
        "the command. The ring polls, as the paper's mmap does, and then sleeps."
    )
    sections = [Section("Doorbells", [text], cells.reset_index())]
    sized = frame[frame.metric.str.startswith("ns_bytes")]
    if len(sized):
        drawing = figure(6, 3.4, ", ".join(sized.source.unique()))
        panel = drawing.subplots()
        for (workload, policy), rows in sized.groupby(["workload", "policy"]):
            panel.loglog(_PADDINGS, rows.value / 1000, marker=".", label=f"{policy} ({workload})")
        panel.set(xlabel="bytes more, each way", ylabel="µs a round trip")
        panel.legend(frameon=False)
        sections.append(Section("Larger messages", figures={"sizes": drawing}))
    verdict = [
        f"{'Between two processes' if row['workload'] == 'native' else 'From the kernel'}, a round "
        f"trip by the ring is {row['value']:.1f} times as fast as by a socket ({row['source']})."
        for row in frame[frame.metric == "speedup"].to_dict("records")
    ]
    return Page("LAKE: channels to the worker", verdict, sections)
