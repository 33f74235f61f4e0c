"""Times the prefetcher and its simulator: python benchmarks/prefetch.py [TRACE]"""

import multiprocessing
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from lakeml.data.trace import read_trace, write_trace
from lakeml.subsystems.readahead.prefetch.learning import pretrained
from lakeml.subsystems.readahead.prefetch.policies import Policy, Rule, Workload
from lakeml.subsystems.readahead.prefetch.reads import Reads
from lakeml.subsystems.readahead.prefetch.simulator import Device, Replay, simulate
from lakeml.system.files import bundled_trace
from lakeml.ui.tables import format_table

REPEATS = 5
RULE = Rule(100, 300, 50, 300, 1000, 300, 60, 50)


def workload_of(path: Path) -> Workload:
    reads = Reads.of(path, path.stem)
    return Workload(reads, reads.footprint_pages // 10)


def speeds(workload: Workload, policy: Policy) -> list[str]:
    """Return the simulator's reads a second, and the ns and the candidates of a read's decision."""
    seconds, deciding_ns = [], []
    for is_timed in (False, True) * REPEATS:
        replay = Replay(workload, policy, Device())
        replay.state.is_timed = is_timed
        started = time.process_time()
        reads = replay.run_until(len(workload.reads)).reads
        if is_timed:
            deciding_ns.append(replay.state.deciding_ns / reads)
        else:
            seconds.append(time.process_time() - started)
    decision = [f"{min(deciding_ns):,.0f}", f"{replay.state.candidates / reads:.1f}"]
    return [f"{reads / min(seconds):,.0f}", *(decision if policy.table_kib else ["", ""])]


def peak_mb(path: Path) -> float:
    """Read a trace, simulate it under the model, and return this process's peak memory."""
    workload = workload_of(path)
    simulate(workload, pretrained(workload))
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def write_repeated(path: Path, copies: int, to: Path) -> int:
    """Write a trace several times over, one copy after the other, and return the number of rows."""
    trace = read_trace(path)
    column = "ts_ns" if "ts_ns" in trace else "submit_ns"
    longer = trace.loc[trace.index.tolist() * copies]
    span = trace[column].max() - trace[column].min() + 1
    longer[column] += span * longer.groupby(level=0).cumcount().to_numpy()
    write_trace(longer.reset_index(drop=True), to)
    return len(longer)


def main(path: Path) -> None:
    workload = workload_of(path)
    model = pretrained(workload)
    policies = {
        "Linux's readahead": Policy("linux"),
        "rule": replace(model, method="rule", model=None, rule=RULE),
        "model": model,
    }
    rows: list[list[object]] = [["policy", "simulated reads/s", "ns/read to decide", "candidates"]]
    rows += [[name, *speeds(workload, policy)] for name, policy in policies.items()]
    print(format_table(rows))

    rows = [["rows", "peak MB"]]
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, context.Pool(1, maxtasksperchild=1) as pool:
        for copies in (1, 10):
            count = write_repeated(path, copies, longer := Path(folder, "trace.parquet"))
            rows.append([f"{count:,}", f"{pool.apply(peak_mb, [longer]):.0f}"])
    print(format_table(rows))


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else bundled_trace("prefetch-sqlite-reports"))
