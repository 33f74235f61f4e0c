"""Functions for studying a trace of ``probe=pagecache``."""

from collections.abc import Iterable

import pandas as pd

from lakeml.errors import LakemlError
from lakeml.subsystems.readahead.accesses import Accesses
from lakeml.subsystems.readahead.params import MAX_KIB, PAGE_KIB, KmlConfig
from lakeml.subsystems.readahead.runs import Policy
from lakeml.subsystems.readahead.simulator import Scenario, simulate
from lakeml.subsystems.readahead.windows import features

__all__ = ["features", "replay"]


def replay(trace: pd.DataFrame, sizes_kib: Iterable[int], cache_mib: int) -> pd.DataFrame:
    """Simulate a trace at each readahead size, and return the device's requests and bytes."""
    if cache_mib not in range(1, 1 << 20):
        raise LakemlError(f"cache_mib is {cache_mib}: give a whole number from 1 to {2**20 - 1:,}")
    scenario, sizes, counts = Scenario(Accesses.of(trace), int(cache_mib)), list(sizes_kib), []
    for kib in sizes:
        if kib not in range(0, MAX_KIB + 1, PAGE_KIB):
            raise LakemlError(f"a size is {kib}: give multiples of {PAGE_KIB} up to {MAX_KIB}")
        outcome = simulate(scenario, Policy(int(kib)), KmlConfig(window_ms=60_000))
        counts.append((outcome.requests, outcome.size_bytes))
    index = pd.Index(sizes, name="readahead_kib")
    return pd.DataFrame(counts, index, ["device_requests", "device_bytes"])
