"""Times the block tracker's replay of a trace into features: python benchmarks/features.py"""

import time

import numpy as np
import pandas as pd

from lakeml.subsystems.blockio import linnos, tracker
from lakeml.ui.tables import format_table

REQUESTS = 2_000_000
REPEATS = 5


def synthetic_trace(devices: int, read_share: float) -> pd.DataFrame:
    """Generate a trace with about 16 requests in flight per device, finishing out of order."""
    rng = np.random.default_rng(0)
    columns = {
        "submit_ns": rng.exponential(20_000 / devices, REQUESTS).cumsum().astype(np.int64),
        "device": pd.Categorical(rng.integers(devices, size=REQUESTS)),
        "offset_bytes": 4096 * rng.integers(2**26, size=REQUESTS),
        "size_bytes": 4096 << rng.integers(6, size=REQUESTS),
        "is_read": rng.random(REQUESTS) < read_share,
        "latency_ns": rng.lognormal(np.log(200_000), 1, REQUESTS).astype(np.int64),
    }
    return pd.DataFrame(columns)


def rates(trace: pd.DataFrame, names: list[str]) -> list[str]:
    """Return the median millions of I/Os per wall-clock second, and per CPU second."""
    times = []
    for _ in range(REPEATS):
        wall, cpu = time.perf_counter(), time.process_time()
        tracker.features(trace, names)
        times.append((time.perf_counter() - wall, time.process_time() - cpu))
    return [f"{len(trace) / seconds / 1e6:.1f}" for seconds in np.median(times, axis=0)]


def main() -> None:
    rows: list[list[object]] = [["devices", "reads", "features", "M IOPS", "per CPU second"]]
    for devices, read_share in ((1, 0.25), (1, 0.65), (1, 1.0), (3, 0.65)):
        trace = synthetic_trace(devices, read_share)
        for names in (linnos.FEATURES, tracker.FEATURES):
            rows.append([devices, f"{read_share:.0%}", len(names), *rates(trace, names)])
    print(format_table(rows))


if __name__ == "__main__":
    main()
