"""The requests that the closed-loop experiment trains and scores on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from lakeml.config.loading import need, section
from lakeml.config.schema import Config
from lakeml.data.trace import open_trace
from lakeml.errors import LakemlError
from lakeml.models.arrays import Floats
from lakeml.subsystems.blockio import clock, generate
from lakeml.subsystems.blockio.generate import MAX_REQUESTS, PAGE
from lakeml.subsystems.blockio.params import MIN_ROWS, DiskConfig, LoopConfig
from lakeml.subsystems.blockio.rig import REPLICAS, Rig
from lakeml.subsystems.blockio.schema import SCHEMA
from lakeml.subsystems.blockio.scores import quantiles_us
from lakeml.ui.progress import note

SECONDS = 10
_CHUNK_BYTES = 1 << 20
_LARGEST_BYTES = 32 << 20
_COLUMNS = ["submit_ns", "device", "offset_bytes", "size_bytes", "is_read"]


@dataclass(frozen=True)
class Scenario:
    name: str
    description: str
    # Each gives a seed's requests: to learn from, and to score on. No seeds make them the same.
    training: Callable[[int], pd.DataFrame]
    scored: Callable[[int], pd.DataFrame]
    is_generated: bool = False
    # Whether LAKE's figures are of requests like these.
    is_published: bool = False
    # Quantiles of the latencies that a trace came with.
    recorded_us: Floats | None = None


def check_workload(config: Config) -> None:
    """What can be refused before any drive is set up."""
    if section(config, "disk", DiskConfig).paths and config.target.name == "none":
        raise LakemlError("disk.paths needs a kernel, and the target is none: add target=local")
    name = config.workload.name if config.workload else None
    if name == "replay" or (config.trace and not name):
        with _opened(Path(need(config.trace, "trace"))):
            return
    if config.trace:
        raise LakemlError(f"trace= replaces workload={name}: give one of the two")
    if name and name not in generate.WORKLOADS:
        known = ", ".join(generate.WORKLOADS)
        raise LakemlError(f"workload {name} is not for three drives: choose {known}, or trace=FILE")


def scenarios(config: Config, options: LoopConfig, rig: Rig) -> list[Scenario]:
    seconds = config.workload.seconds if config.workload else None
    seconds = min(seconds or (np.inf if config.trace else SECONDS), rig.longest_seconds)
    seconds = options.seconds or seconds
    rerate = section(config, "disk", DiskConfig).rerate
    if config.trace:
        return [_recorded(Path(config.trace), seconds, rerate, rig.capacity_bytes)]
    names = [config.workload.name] if config.workload else list(generate.WORKLOADS)
    return [_generated(name, seconds, rerate, rig.capacity_bytes) for name in names]


def _generated(name: str, seconds: float, rerate: float, capacity_bytes: int) -> Scenario:
    def requests(part: int, seed: int) -> pd.DataFrame:
        return generate.workload(name, seconds, 2 * seed + part, rerate, capacity_bytes)

    rates = ", ".join(
        f"{1e6 * rerate * own / generate.STREAMS[stream].gap_us:,.0f} of {stream}"
        for stream, own in dict.fromkeys(generate.WORKLOADS[name])
    )
    description = f"{seconds:g} s of generated requests. A drive gets each second: {rates}."
    training, scored = partial(requests, 0), partial(requests, 1)
    return Scenario(
        name, description, training, scored, is_generated=True, is_published=rerate == 1
    )


def _recorded(path: Path, seconds: float, rerate: float, capacity_bytes: int) -> Scenario:
    trace = _read(path)
    first, second = _halves(path, _fitted(trace, capacity_bytes), rerate, seconds)
    is_striped = trace.device.nunique() < REPLICAS
    description = (
        f"Of {len(trace):,} requests, {len(first):,} from the first half are learned from, and "
        f"{len(second):,} from the second are scored"
        + (f", at {rerate:g} times their rate" if rerate != 1 else "")
        + (". They are striped over" if is_striped else ". Their devices are dealt to")
        + " the three drives. Seeds change the drives and the models, but not the requests."
    )
    timed = trace.latency_ns[trace.is_read.astype(bool)] if "latency_ns" in trace else pd.Series()
    timed = timed[timed > 0]
    recorded = quantiles_us(timed.to_numpy(np.int64)) if len(timed) else None
    return Scenario(path.stem, description, lambda _: first, lambda _: second, recorded_us=recorded)


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    with path.open("rb") as file:
        if file.read(4) != b"PAR1":
            raise LakemlError(f"{path}: is not a Parquet trace: convert it with `lakeml import`")
    with open_trace(path) as (parquet, _):
        for name in _COLUMNS:
            if name not in parquet.schema_arrow.names:
                raise LakemlError(f"{path}: has no column {name}: `lakeml import` a block trace")
        if parquet.metadata.num_rows > MAX_REQUESTS:
            raise LakemlError(f"{path}: has over {MAX_REQUESTS:,} requests: import a part of it")
        yield parquet


def _read(path: Path) -> pd.DataFrame:
    with _opened(path) as parquet:
        names = [name for name in SCHEMA.names if name in parquet.schema_arrow.names]
        table = parquet.read(names)
    gaps = [table[name].is_null(nan_is_null=True).to_numpy() for name in _COLUMNS]
    trace: pd.DataFrame = table.filter(~np.any(gaps, axis=0)).to_pandas()
    if "latency_ns" in trace and trace.latency_ns.isna().all():
        del trace["latency_ns"]
    for name in trace.columns.drop("device"):
        if not pd.api.types.is_numeric_dtype(trace[name]):
            raise LakemlError(f"{path}: {name} holds {trace[name].dtype}: convert it to numbers")
    possible = trace.size_bytes.between(1, 2**62) & trace.offset_bytes.between(0, 2**62)
    trace = trace[possible & trace.submit_ns.between(-(2**62), 2**62 - 1)]
    if len(trace) < len(table):
        note(f"Leaving out {len(table) - len(trace):,} requests that are empty or impossible")
    trace = trace.assign(submit_ns=clock.spread(trace.submit_ns.to_numpy(np.int64)))
    return trace.sort_values("submit_ns", kind="stable")


def _homes(trace: pd.DataFrame) -> np.ndarray:
    """Devices are dealt to the drives, the busiest first. Too few are striped over all three."""
    devices, _ = pd.factorize(trace.device)
    counts = np.bincount(devices)
    if len(counts) < REPLICAS:
        return np.asarray(trace.offset_bytes.to_numpy(np.int64) // _CHUNK_BYTES % REPLICAS)
    ranks = np.argsort(np.argsort(-counts, kind="stable"))
    return np.asarray(ranks[devices] % REPLICAS)


def _fitted(trace: pd.DataFrame, capacity_bytes: int) -> pd.DataFrame:
    """In whole pages, with offsets that wrap round at the end of the drives."""
    room = capacity_bytes // PAGE
    size = np.minimum(trace.size_bytes.to_numpy(np.int64), min(_LARGEST_BYTES, room * PAGE))
    pages = -(-size // PAGE)
    start = np.minimum(trace.offset_bytes.to_numpy(np.int64) // PAGE % room, room - pages)
    return pd.DataFrame(
        {
            "submit_ns": trace.submit_ns.to_numpy(np.int64),
            "offset_bytes": start * PAGE,
            "size_bytes": pages * PAGE,
            "is_read": trace.is_read.to_numpy(bool),
            "home": _homes(trace),
        }
    )


def _halves(
    path: Path, requests: pd.DataFrame, rerate: float, seconds: float
) -> tuple[pd.DataFrame, pd.DataFrame]:
    def from_zero(half: pd.DataFrame) -> pd.DataFrame:
        due = (half.submit_ns - half.submit_ns.min()) / rerate
        if not due.between(0, 2**60).all():
            raise LakemlError(f"{path}: would last for decades: check its times and disk.rerate")
        half = half.assign(submit_ns=due.astype(np.int64))[due < seconds * 1e9]
        if half.is_read.sum() < MIN_ROWS:
            raise LakemlError(
                f"{path}: a half of it has {half.is_read.sum()} reads to replay, and needs "
                f"{MIN_ROWS}: use a longer trace, or more loop.seconds"
            )
        return pd.DataFrame(half.reset_index(drop=True))

    middle = len(requests) // 2
    return from_zero(requests[:middle]), from_zero(requests[middle:])
