"""Times a ping through each channel to the worker: LAKE's table 2 and figure 6."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

from lakeml import lab
from lakeml.offload import abi
from lakeml.offload.caller import Caller, connect_channels, run_worker
from lakeml.offload.options import ServiceSettings, WorkerConfig
from lakeml.offload.timing import Round, TimingJob
from lakeml.subsystems.lake.params import ChannelsConfig

__all__ = ["open_channels", "time_pings"]

PAYLOAD_BYTES = [128 << shift for shift in range(9)]
# What takes a channel's place between two processes.
_WITHOUT_KERNEL = {"device": "pipe", "netlink": "socket"}


def open_channels(
    kernel: lab.Kernel | None, worker: WorkerConfig, options: ChannelsConfig
) -> Iterator[tuple[str, Caller]]:
    """Yield each channel's name in turn, with a connection to a worker that listens on it."""
    sleeping = replace(worker, device="cpu", torch=False, poll_us=0)
    # Only the ring polls. `device` is the ring with a reader that sleeps at once.
    configs = {name: replace(sleeping, channel=name) for name in ("ring", "signal", "netlink")}
    configs |= {"device": configs["ring"], "ring": replace(configs["ring"], poll_us=worker.poll_us)}
    names = dict.fromkeys(options.names)
    if kernel:
        for name in names:
            with run_worker(kernel, configs[name]) as caller:
                yield name, caller
        return
    with closing(connect_channels([configs[name] for name in names])) as callers:
        yield from zip((_WITHOUT_KERNEL.get(name, name) for name in names), callers, strict=False)


def time_pings(caller: Caller, channel: str, options: ChannelsConfig) -> dict[str, float]:
    """Return a ping's median times in ns, by metric. A socket is also timed with payloads."""
    calls = options.calls or (50 if caller.source == "emulated" else 2000)
    payloads = PAYLOAD_BYTES if channel in ("netlink", "socket") else []
    # A plain round also times the parts of each ping. A staged one times only the round trip.
    rounds = [Round("worker", 0, calls)]
    rounds += [Round("worker", size, calls, staged=True) for size in (0, *payloads)]
    settings = ServiceSettings(deadline_us=10**7)
    laps, _ = TimingJob(abi.Job.PING).run(caller, rounds * options.samples, settings)
    parts, trips = laps[~laps.staged], laps[laps.staged].groupby("batch").ns.median() / calls
    return {
        "call_ns": parts.sent_ns.median() / calls,
        "latency_ns": parts.heard_ns.median() / calls,
        "round_trip_ns": trips[0],
    } | {f"ns_bytes{size}": trips[size] for size in payloads}
