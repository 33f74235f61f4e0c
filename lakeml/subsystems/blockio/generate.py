"""LAKE's generated workloads (Fingler et al., ASPLOS 2023, section 7.1)."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from lakeml.errors import LakemlError, check_known
from lakeml.models.arrays import Ints

PAGE = 4096
CAPACITY_BYTES = 1 << 40
MAX_REQUESTS = 20_000_000


@dataclass(frozen=True)
class Stream:
    """The statistics of one drive's requests."""

    read_share: float
    # The median and the largest size.
    read_kib: tuple[int, int]
    write_kib: tuple[int, int]
    # The mean time between requests.
    gap_us: float
    # The same in LAKE's "3x", which triples only Cosmos: the other two were doubled already.
    gap_3x_us: float


STREAMS = {
    "azure": Stream(0.25, (25, 64), (17, 64), 38, 25),
    "bing": Stream(0.23, (55, 512), (30, 1024), 208, 138),
    "cosmos": Stream(0.23, (430, 7000), (107, 32000), 400, 134),
}
# The stream on each of three drives, and the factor on its request rate.
WORKLOADS = {name: [(name, 1.0)] * 3 for name in STREAMS} | {
    "mixed": [(name, 1.0) for name in STREAMS],
    "mixed3x": [(name, stream.gap_us / stream.gap_3x_us) for name, stream in STREAMS.items()],
}


def _pages(rng: np.random.Generator, count: int, median_kib: int, most_kib: int) -> Ints:
    kib = rng.lognormal(np.log(median_kib), np.log(most_kib / median_kib) / 3, count)
    return np.rint(np.clip(kib * 1024, PAGE, most_kib * 1024) / PAGE).astype(np.int64)


def generate(
    name: str, seconds: float, seed: int, rerate: float = 1.0, capacity_bytes: int = CAPACITY_BYTES
) -> pd.DataFrame:
    """Generate one drive's requests in time order. ``rerate`` multiplies their rate."""
    check_known("generated trace", name, STREAMS)
    stream, room = STREAMS[name], capacity_bytes // PAGE
    if not (seconds > 0 and rerate > 0 and room > 0):
        raise LakemlError(f"{name}: needs seconds and a rate factor above 0, and a drive of 4 KiB")
    expected = seconds * 1e6 * rerate / stream.gap_us
    if expected > MAX_REQUESTS:
        raise LakemlError(
            f"{name}: would have {expected:,.0f} requests, and the limit is {MAX_REQUESTS:,}: "
            "lower the seconds or disk.rerate"
        )
    rng = np.random.default_rng([seed, list(STREAMS).index(name)])
    # A Poisson count of uniform times has exponential gaps.
    count = rng.poisson(expected)
    submit = np.sort(rng.uniform(0, seconds * 1e9, count)).astype(np.int64)
    is_read = rng.random(count) < stream.read_share
    reads, writes = (_pages(rng, count, *kib) for kib in (stream.read_kib, stream.write_kib))
    pages = np.minimum(np.where(is_read, reads, writes), room)
    return pd.DataFrame(
        {
            "submit_ns": submit,
            "offset_bytes": rng.integers(0, room - pages, endpoint=True) * PAGE,
            "size_bytes": pages * PAGE,
            "is_read": is_read,
        }
    )


def workload(
    name: str, seconds: float, seed: int, rerate: float = 1.0, capacity_bytes: int = CAPACITY_BYTES
) -> pd.DataFrame:
    """Generate three drives' requests in time order. The column ``home`` is each one's drive."""
    check_known("three-drive workload", name, WORKLOADS)
    drives = WORKLOADS[name]
    parts = [
        generate(
            stream, seconds, seed * len(drives) + home, rerate * factor, capacity_bytes
        ).assign(home=home)
        for home, (stream, factor) in enumerate(drives)
    ]
    return pd.concat(parts).sort_values("submit_ns", kind="stable", ignore_index=True)
