"""The public functions for page-access traces."""

from collections.abc import Sequence

import pandas as pd

from lakeml.subsystems.readahead.options import MAX_KIB, KmlConfig, check_range
from lakeml.subsystems.readahead.rig import Policy
from lakeml.subsystems.readahead.simulator import Accesses, simulate
from lakeml.subsystems.readahead.windows import features

__all__ = ["features", "replay"]


def replay(trace: pd.DataFrame, sizes_kib: Sequence[int], cache_mib: int) -> pd.DataFrame:
    """What the device would read for the trace's accesses, with each size of readahead."""
    check_range("cache_mib", cache_mib, 1, 1 << 20)
    accesses, counts = Accesses(trace), []
    for kib in sizes_kib:
        check_range("a size", kib, 0, MAX_KIB)
        outcome = simulate(accesses, Policy(kib), cache_mib, KmlConfig(window_ms=60_000))
        counts.append((outcome.requests, outcome.size_bytes))
    index = pd.Index(list(sizes_kib), name="readahead_kib")
    return pd.DataFrame(counts, index, ["device_requests", "device_bytes"])
