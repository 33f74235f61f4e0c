"""Peak memory of `train` and `evaluate` on a long trace: python benchmarks/long_trace.py [TASK...]

Exits with 1 if a command takes 4 GB, or more than the size check expects.
"""

import os
import pkgutil
import subprocess
import sys
from pathlib import Path

import pyarrow as pa

import lakeml
from lakeml.config import loading
from lakeml.config.schema import TaskConfig
from lakeml.data.task_columns import needed_memory, planned_columns
from lakeml.data.trace import TraceInfo, TraceWriter, open_trace
from lakeml.system.files import temporary_folder

ROWS, LIMIT_GB = 10_000_000, 4
SCHED, BLOCK = ("sched-6.12", "ts_ns"), ("blockio-6.12", "submit_ns")
TRACES = {
    **dict.fromkeys(("mllb", "decision", "forced_now", "forced_later", "probe"), SCHED),
    **dict.fromkeys(("linnos", "slow_reads"), BLOCK),
}


def write_repeated(name: str, clock: str, path: Path) -> None:
    """Write a bundled trace again and again, each time later than the last."""
    one = lakeml.read_trace(lakeml.bundled_trace(name))
    info, span = TraceInfo.of(one), one[clock].max() - one[clock].min() + 1
    one.attrs = {}
    writer = TraceWriter(path, pa.Table.from_pandas(one).schema)
    while writer.rows < ROWS:
        writer.append(pa.Table.from_pandas(one[: ROWS - writer.rows]))
        one[clock] += span
    writer.commit(info, path)


def expected_gb(path: Path, name: str) -> float:
    task = loading.load("task", name, TaskConfig)
    derive = pkgutil.resolve_name(task.derive) if task.derive else None
    with open_trace(path) as (parquet, attrs):
        return needed_memory(parquet, *planned_columns(parquet, attrs, task, derive, True)) / 1e9


def peak_gb(*arguments: object) -> float:
    """Run a lakeml command, and return its peak resident size."""
    command = [sys.executable, "-m", "lakeml", *map(str, arguments)]
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, child.returncode, usage = os.wait4(child.pid, 0)
    if child.returncode:
        sys.exit(f"`lakeml {arguments[0]}` failed")
    return usage.ru_maxrss * 1024 / 1e9


def main() -> None:
    too_large = []
    with temporary_folder() as folder:
        for task in sys.argv[1:] or TRACES:
            trace, model = folder / f"{TRACES[task][0]}.parquet", folder / f"{task}.safetensors"
            if not trace.exists():
                write_repeated(*TRACES[task], trace)
            short = ("model.max_epochs=1", "model.batch_size=4096")
            train = peak_gb("train", f"task={task}", f"trace={trace}", f"out={model}", *short)
            evaluate = peak_gb("evaluate", model, trace, "--all-rows", "--out", folder / task)
            expected = expected_gb(trace, task)
            print(f"{task}: train {train:.2f} GB, evaluate {evaluate:.2f}, expected {expected:.2f}")
            if max(train, evaluate) > min(expected, LIMIT_GB):
                too_large.append(task)
    if too_large:
        sys.exit(f"Too much memory: {', '.join(too_large)}")


if __name__ == "__main__":
    main()
