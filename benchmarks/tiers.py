"""Measures the two-tier simulator's speed and memory: python benchmarks/tiers.py [ACCESSES]

It exits with 1 if a policy is slower than the goal, or if the memory is over its limit.
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

from lakeml.data.trace import TraceInfo, TraceWriter
from lakeml.subsystems.tiering.accesses import load
from lakeml.subsystems.tiering.comparison import Lineup, Simulator
from lakeml.subsystems.tiering.learning import Learner, tune_rules
from lakeml.subsystems.tiering.params import POLICIES, TiersConfig
from lakeml.subsystems.tiering.tuning import fastest
from lakeml.ui.tables import format_table

GOAL, GOAL_BYTES = 20e6, 2e9
PAGES = 100_000
PART = 1_000_000


def write(path: Path, count: int) -> None:
    """Write a trace of skewed accesses, whose busiest pages drift."""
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
    capacity, models = accesses.capacity(options.fast_share), {}
    early, started = accesses.epochs(options.training_epochs), time.process_time()
    rules = tune_rules(early, capacity, options)
    print(f"Tuning the rules took {time.process_time() - started:.0f} CPU seconds.")
    for name in POLICIES:
        started = time.process_time()
        if name == "lakeml":
            models[0] = Learner.load().train(early, capacity, 0, options, fastest(rules.values()))
        entry = Lineup(options, rules, models).entries(name, accesses, 0)[name]
        fitted = time.process_time()
        Simulator(options).replay(accesses, entry, (options.fast_share,))
        rows.append([name, f"{fitted - started:.1f}", count / (time.process_time() - fitted)])
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"{count:,} accesses to {accesses.touched:,} pages; at most {peak / 1e9:.2f} GB")
    shown = [[name, fit, f"{rate / 1e6:.0f}"] for name, fit, rate in rows]
    print(format_table([["policy", "CPU seconds to fit", "M accesses per CPU second"], *shown]))
    if (
        short := [name for name, _, rate in rows[1:] if rate < GOAL and name != "oracle"]
    ) or peak > GOAL_BYTES:
        sys.exit(f"Short of the goal: {', '.join(short) or 'memory'}")


if __name__ == "__main__":
    main()
