"""How fast the two-tier simulator runs, and in what memory: python benchmarks/tiers.py [ACCESSES]

Exits with 1 if a policy falls short of the goal, or the memory is past its own.
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

from lakeml.data.trace import TraceInfo, TraceWriter
from lakeml.report.results import Results
from lakeml.subsystems.tiering.accesses import load
from lakeml.subsystems.tiering.params import POLICIES, TiersConfig
from lakeml.subsystems.tiering.simulator import simulate
from lakeml.subsystems.tiering.study import Study
from lakeml.ui.tables import format_table

GOAL, GOAL_BYTES = 20e6, 2e9
PAGES = 100_000
PART = 1_000_000


def write(path: Path, count: int) -> None:
    """Skewed accesses, whose busiest pages drift."""
    rng, writer = np.random.default_rng(0), TraceWriter(path, pa.schema({"address": pa.uint64()}))
    for part in range(count // PART):
        pages = ((PAGES * rng.random(PART) ** 4).astype(np.uint64) + 500 * part) % PAGES
        writer.append(pa.table({"address": pages * 4096}))
    writer.commit(TraceInfo("pages"), path)


def main() -> None:
    count, options = int(float(sys.argv[1])) if sys.argv[1:] else 100 * PART, TiersConfig()
    with tempfile.TemporaryDirectory() as folder:
        write(path := Path(folder, "t.parquet"), count)
        started = time.process_time()
        accesses = load(path, options.epochs)
    rows = [["reading the file", "", count / (time.process_time() - started)]]
    study = Study("made-up", accesses, options, Results("kleio"))
    for name in POLICIES:
        started = time.process_time()
        _, policy = next(study.policies(name, 0))
        fitted = time.process_time()
        simulate(accesses, policy, [study.capacity()])
        rows.append([name, f"{fitted - started:.1f}", count / (time.process_time() - fitted)])
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"{count:,} accesses to {accesses.touched:,} pages; at most {peak / 1e9:.2f} GB")
    shown = [[name, fit, f"{rate / 1e6:.0f}"] for name, fit, rate in rows]
    print(format_table([["policy", "CPU seconds to fit", "M accesses a CPU second"], *shown]))
    if (short := [name for name, _, rate in rows[1:] if rate < GOAL]) or peak > GOAL_BYTES:
        sys.exit(f"Short of the goal: {', '.join(short) or 'memory'}")


if __name__ == "__main__":
    main()
