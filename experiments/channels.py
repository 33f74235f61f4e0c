"""LAKE's table 2 and figure 6: what does it cost to reach the worker?"""

from lakeml import lab
from lakeml.subsystems.lake.channels import open_channels, time_pings
from lakeml.subsystems.lake.params import ChannelsConfig, WorkerConfig
from lakeml.subsystems.lake.report import report_channels

# The paper's call time and latency, in µs.
PUBLISHED = {"ring": (6, 6), "device": (6, 57), "signal": (56, 56), "netlink": (11, 54)}


def run(run: lab.Run) -> None:
    options, worker = run.params("channels", ChannelsConfig), run.params("worker", WorkerConfig)

    def time_channels(kernel: lab.Kernel | None, workload: str, socket: str) -> None:
        for name, caller in open_channels(kernel, worker, options):
            with lab.step(f"Timing the {name} channel ({workload})"):
                for times in (time_pings(caller, name, options) for _ in run.seeds):
                    run.results.add(workload, name, times, "ns", caller.source)
        trips = (run.results.values(workload, name, "round_trip_ns") for name in (socket, "ring"))
        for slow, fast in zip(*trips, strict=False):
            run.results.add(workload, "ring", {"speedup": slow / fast}, "ratio", caller.source)

    # Time pings between two processes first, while no guest uses the CPUs. Then from the kernel.
    time_channels(None, "native", "socket")
    with run.kernel() as kernel:
        if kernel:
            time_channels(kernel, "kernel", "netlink")

    for name, (call, latency) in PUBLISHED.items():
        run.results.add_published("paper", name, "ns", call_ns=1e3 * call, latency_ns=1e3 * latency)
    report_channels(run)


if __name__ == "__main__":
    lab.main("channels")
