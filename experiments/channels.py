"""LAKE's table 2 and figure 6: what does it cost to reach the worker?"""

from lakeml.config.loading import section
from lakeml.lab import Run, main
from lakeml.offload.options import WorkerConfig
from lakeml.subsystems.lake import channels
from lakeml.subsystems.lake.params import ChannelsConfig, refuse_files
from lakeml.target.kernel import Kernel
from lakeml.ui.progress import step


def _time(run: Run, kernel: Kernel | None, options: ChannelsConfig, worker: WorkerConfig) -> None:
    workload, trips = "kernel" if kernel else "native", {}
    for name, caller in channels.callers(kernel, worker, list(dict.fromkeys(options.names))):
        with step(f"Timing the {name} channel ({workload})"):
            runs = [channels.measure(caller, name, options) for _ in run.seeds]
        for figures in runs:
            run.results.add(workload, name, figures, "ns", caller.source)
        trips[name] = [figures["round_trip_ns"] for figures in runs]
    socket = trips.get("netlink") or trips.get("socket") or []
    for slow, fast in zip(socket, trips.get("ring", []), strict=False):
        run.results.add(workload, "ring", {"speedup": slow / fast}, "ratio", caller.source)


def run(run: Run) -> None:
    options = section(run.config, "channels", ChannelsConfig)
    worker = section(run.config, "worker", WorkerConfig)
    refuse_files(run.config)

    # Between two processes first, while no guest takes the processors.
    _time(run, None, options, worker)
    with run.kernel() as kernel:
        if kernel:
            _time(run, kernel, options, worker)
    for name, (call, latency) in channels.PUBLISHED.items():
        figures = {"call_ns": 1000.0 * call, "latency_ns": 1000.0 * latency}
        run.results.add("paper", name, figures, "ns", "published")
    run.finish(channels.page(run.results), channels.HEADLINE)


if __name__ == "__main__":
    main("channels")
