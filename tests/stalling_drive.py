"""A made-up block trace, for the tests of the tracker and of the predictors."""

import numpy as np
import pandas as pd


def stalling_drive(count=2000, devices=1, seed=0):
    """Return a trace with slow reads for 300 us after a large write, and with many tied times."""
    rng = np.random.default_rng(seed)
    submit = 10_000 * (1 + rng.poisson(4, count).cumsum())
    is_read = rng.random(count) < 0.75
    size = 4096 << rng.integers(6, size=count)
    stall = np.maximum.accumulate(np.where(~is_read & (size > 65536), submit + 300_000, 0))
    latency = 10_000 * rng.integers(1, 20, count) + np.where(submit < stall, 5, 0) * (
        stall - submit
    )
    columns = {
        "submit_ns": submit,
        "device": pd.Categorical(rng.integers(devices, size=count).astype(str)),
        "offset_bytes": 4096 * rng.integers(64, size=count),
        "size_bytes": size,
        "is_read": is_read,
        "latency_ns": latency,
    }
    return pd.DataFrame(columns)
