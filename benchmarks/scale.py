"""Each tracker and simulator at its usual input and at ten times that: python benchmarks/scale.py

Exits with 1 if time or memory grows over twenty times. imports.py --rows does the importers.
"""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable

import numpy as np
import pandas as pd

import lakeml
from lakeml.subsystems.blockio import generate, tracker
from lakeml.subsystems.blockio.drives import Policy
from lakeml.subsystems.blockio.simulator import Simulator as Drives
from lakeml.subsystems.klocs import params, replay, simulator
from lakeml.subsystems.lambdaio import simulator as lambdas
from lakeml.subsystems.lambdaio.params import Drive
from lakeml.subsystems.readahead import analysis as pages
from lakeml.subsystems.tiering import accesses
from lakeml.subsystems.tiering import simulator as tiers
from lakeml.subsystems.tiering.policies import History
from lakeml.subsystems.tiering.tracker import Tracker
from lakeml.subsystems.wave import costs, policies, workloads
from lakeml.subsystems.wave import simulator as wave
from lakeml.subsystems.wave.params import LinkConfig, WaveConfig
from lakeml.ui.tables import format_table

Job = Callable[[], object]
MIB = 1 << 20


def longer(name: str, times: int, *renumbered: str) -> pd.DataFrame:
    """A bundled trace, again and again."""
    one = lakeml.read_trace(lakeml.bundled_trace(name))
    steps = {key: one[key].max() - one[key].min() + 1 for key in ("ts_ns", *renumbered)}
    parts = [
        one.assign(**{k: one[k] + n * step for k, step in steps.items()}) for n in range(times)
    ]
    return pd.concat(parts, ignore_index=True)


def block_tracker(times: int) -> Job:
    trace = Drives().replay(generate.workload("mixed", 10 * times, 0), Policy(), 0).trace
    return lambda: tracker.features(trace, tracker.FEATURES)


def drives(times: int) -> Job:
    requests = generate.workload("mixed", 10 * times, 0)
    return lambda: Drives().replay(requests, Policy(), 0)


def readahead_tracker(times: int) -> Job:
    trace = longer("pagecache-6.12", times)
    return lambda: pages.features(trace)


def page_cache(times: int) -> Job:
    trace = longer("pages-mix", times)
    return lambda: pages.replay(trace, [128], 8)


def page_tracker(times: int) -> Job:
    found, own = accesses.load(longer("memory-graph", times, "scan"), 200 * times), Tracker()
    return lambda: [len(own.features(epoch)) for epoch in found.epochs()]


def memory_tiers(times: int) -> Job:
    trace = longer("memory-graph", times, "scan")
    return lambda: tiers.simulate(accesses.load(trace, 200 * times), History(), [1000])


def lambda_calls(times: int) -> Job:
    rates = np.linspace(2e-10, 3e-10, 25).tolist()
    cost = lambdas.Cost({"kernel": rates, "direct": rates}, rates, 0.01, False)
    stream = lambdas.Stream("a", "dispatched", "cold", times * 16384 * MIB, 8 * MIB, 8, 200, 5)
    return lambda: lambdas.Simulation(Drive(), 8).run([stream], {"a": cost}, times * 14336 * MIB, 0)


def threads(times: int) -> Job:
    requests = workloads.requests(
        "mixed", WaveConfig(requests=100_000 * times), np.random.default_rng(0)
    )
    machine = wave.Machine(16, costs.over_pcie(LinkConfig()))
    return lambda: wave.simulate(machine, policies.Scheduler("shinjuku", 30_000), requests, 180_000)


def kernel_objects(times: int) -> Job:
    trace = longer("kobjects-rocksdb-0", times, "object", "knode")
    return lambda: simulator.Simulator(replay.replay(trace), params.KlocsConfig()).run(
        "klocs", 16 * MIB
    )


def measure(make: Callable[[int], Job], times: int) -> tuple[float, float]:
    """CPU seconds, and the MB of the whole process."""
    job, began = make(times), time.process_time()
    job()
    return time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main() -> None:
    rows, steep = [["", "CPU seconds", "at ten times", "peak MB", "at ten times"]], []
    for make in (
        *(block_tracker, drives, readahead_tracker, page_cache, page_tracker, memory_tiers),
        *(lambda_calls, threads, kernel_objects),
    ):
        with multiprocessing.Pool(1, maxtasksperchild=1) as pool:
            usual, large = (pool.apply(measure, (make, times)) for times in (1, 10))
        rows.append(
            [make.__name__, *(f"{it:.3g}" for it in (usual[0], large[0], usual[1], large[1]))]
        )
        steep += [make.__name__] * bool(max(np.divide(large, usual)) > 20)
    print(format_table(rows))
    if steep:
        sys.exit(f"Growing too fast: {', '.join(steep)}")


if __name__ == "__main__":
    main()
