"""Times the simulator of experiment=linnos: python benchmarks/simulator.py

Exits with 1 if a policy falls short of the goal.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from lakeml import lab
from lakeml.config import loading
from lakeml.subsystems.blockio.drives import Policy
from lakeml.subsystems.blockio.params import DEFAULT_POLICIES
from lakeml.subsystems.blockio.policies import Trainer
from lakeml.subsystems.blockio.scenarios import load_scenarios
from lakeml.subsystems.blockio.simulator import Simulator
from lakeml.ui.tables import format_table

GOAL = 1e6
WORKLOAD = "mixed"
REPEATS = 5


def rates(requests: pd.DataFrame, policy: Policy) -> np.ndarray:
    """Return the median I/Os per wall-clock second, and per CPU second."""
    times = []
    for seed in range(REPEATS):
        wall, cpu = time.perf_counter(), time.process_time()
        Simulator().replay(requests, policy, seed)
        times.append((time.perf_counter() - wall, time.process_time() - cpu))
    return len(requests) / np.median(times, axis=0)


def main() -> None:
    drives, config = Simulator(), loading.compose(["experiment=linnos", f"workload={WORKLOAD}"])
    with tempfile.TemporaryDirectory() as folder:
        run = lab.Run(config, Path(folder))
        (scenario,) = load_scenarios(run, drives.capacity_bytes, drives.max_seconds)
        trainer = Trainer(run, drives, scenario, DEFAULT_POLICIES)
        policies = trainer.fit_policies(scenario, 0)
    requests = scenario.test_requests(0)
    speeds = {name: rates(requests, policy) for name, policy in policies.items()}
    rows = [[name, *(f"{rate / 1e6:.1f}" for rate in both)] for name, both in speeds.items()]
    print(f"{len(requests):,} requests of {WORKLOAD}")
    print(format_table([["policy", "M IOPS", "per CPU second"], *rows]))
    if short := [name for name, (_, by_cpu) in speeds.items() if by_cpu < GOAL]:
        sys.exit(f"Under {GOAL:,.0f} I/Os per CPU second: {', '.join(short)}")


if __name__ == "__main__":
    main()
