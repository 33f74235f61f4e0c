"""How fast the closed loop runs: python benchmarks/simulator.py

Exits with 1 if a policy falls short of the goal.
"""

import sys
import time

import numpy as np
import pandas as pd

from lakeml.config.schema import QuantizeConfig
from lakeml.subsystems.blockio import generate
from lakeml.subsystems.blockio.params import LoopConfig
from lakeml.subsystems.blockio.policies import Trainer
from lakeml.subsystems.blockio.rig import POLICIES, Policy
from lakeml.subsystems.blockio.simulator import Simulator
from lakeml.ui.tables import format_table

GOAL = 1e6
WORKLOAD = "mixed"
SECONDS = 30
REPEATS = 5


def rates(requests: pd.DataFrame, policy: Policy) -> np.ndarray:
    """I/Os a second, by the wall clock and by CPU time: the median of the repeats."""
    times = []
    for seed in range(REPEATS):
        wall, cpu = time.perf_counter(), time.process_time()
        Simulator().replay(requests, policy, seed)
        times.append((time.perf_counter() - wall, time.process_time() - cpu))
    return len(requests) / np.median(times, axis=0)


def main() -> None:
    seen = Simulator().replay(generate.workload(WORKLOAD, 10, 0), Policy("baseline"), 0).trace
    trainer = Trainer(WORKLOAD, seen, LoopConfig(), QuantizeConfig(), 0)
    requests = generate.workload(WORKLOAD, SECONDS, 1)
    found = {name: rates(requests, trainer.tuned(name)(0)) for name in POLICIES}
    rows = [[name, *(f"{rate / 1e6:.1f}" for rate in both)] for name, both in found.items()]
    print(f"{len(requests):,} requests of {WORKLOAD}")
    print(format_table([["policy", "M I/Os a second", "a CPU second"], *rows]))
    if short := [name for name, (_, by_cpu) in found.items() if by_cpu < GOAL]:
        sys.exit(f"Under {GOAL:,.0f} I/Os a CPU second: {', '.join(short)}")


if __name__ == "__main__":
    main()
