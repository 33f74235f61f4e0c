"""Times keyed history and later labels on synthetic events: python benchmarks/history.py"""

import multiprocessing
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import lakeml
from lakeml.config.schema import ProbeConfig
from lakeml.history.points import Column, EventType
from lakeml.history.program import Program
from lakeml.history.replay import replay
from lakeml.ui.tables import format_table

EVENTS = 1_000_000
REPEATS = 7
HISTORY = {
    "gap_ns": "inode.since()",
    "reads": "inode.count()",
    "reads_per_s": "inode.rate()",
    "last_bytes": "inode.last(bytes)",
    "earlier_bytes": "inode.last(bytes, 2)",
    "total_bytes": "inode.sum(bytes)",
    "least_bytes": "inode.min(bytes)",
    "most_bytes": "inode.max(bytes)",
    "mean_gap_ns": "inode.average(gap_ns)",
    "task_gap_ns": "pid.since()",
}
LABEL = "inode.within(100ms)"


def synthetic_trace(events: int, inodes: int) -> pd.DataFrame:
    """Generate 100,000 reads a second by 100 tasks. Every inode is as likely as any other."""
    rng = np.random.default_rng(0)
    columns = {
        "ts_ns": rng.integers(20_000, size=events).cumsum(),
        "inode": rng.integers(2**62, size=inodes)[rng.integers(inodes, size=events)],
        "pid": rng.integers(100, size=events),
        "bytes": 512 << rng.integers(8, size=events),
    }
    return pd.DataFrame(columns, copy=False)


def cpu_seconds(function: Callable[[], object], repeats: int = REPEATS) -> float:
    """Return the least CPU time that a function takes, the kernel's share included."""
    times = []
    for _ in range(repeats):
        started = time.process_time()
        function()
        times.append(time.process_time() - started)
    return min(times)


def speeds(inodes: int, label: str) -> list[str]:
    """Return the millions of events a second through lakeml.features, and the native ns of one."""
    trace = synthetic_trace(EVENTS, inodes)
    columns = [Column(name) for name in trace.columns[1:]]
    probe = ProbeConfig("reads", "vfs_read", history=HISTORY, label=label)
    program = Program(probe, [EventType("event", tuple(trace.columns[1:]))], columns)
    times, *fields = (trace[name].to_numpy() for name in trace)
    arrays = [times, np.zeros_like(times), *fields]
    whole = cpu_seconds(lambda: lakeml.features(trace, history=HISTORY, label=label))
    native = cpu_seconds(lambda: replay(program, arrays, int(times[-1]), wanted=()))
    return [f"{EVENTS / whole / 1e6:.1f}", f"{native / EVENTS * 1e9:.0f}"]


def _memory_mb(field: str) -> float:
    return int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0]) / 1024


def cost(events: int) -> tuple[float, float]:
    """Return the CPU seconds of lakeml.features, and the peak MB that it adds to the process."""
    trace = synthetic_trace(events, 10_000)
    lakeml.features(trace[:10], history=HISTORY, label=LABEL)
    # This resets the peak, which generating the trace has raised.
    Path("/proc/self/clear_refs").write_text("5")
    before = _memory_mb("VmRSS")
    seconds = cpu_seconds(lambda: lakeml.features(trace, history=HISTORY, label=LABEL), 3)
    return seconds, _memory_mb("VmHWM") - before


def main() -> None:
    rows: list[list[object]] = [["inodes", "label", "M events/s", "native ns/event"]]
    for inodes in (100, 10_000, 1_000_000):
        rows += [[f"{inodes:,}", label or "none", *speeds(inodes, label)] for label in ("", LABEL)]
    print(format_table(rows))

    rows = [["events", "CPU seconds", "added MB"]]
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for events in (EVENTS, 10 * EVENTS):
            seconds, megabytes = pool.apply(cost, [events])
            rows.append([f"{events:,}", f"{seconds:.3f}", f"{megabytes:.0f}"])
    print(format_table(rows))


if __name__ == "__main__":
    main()
