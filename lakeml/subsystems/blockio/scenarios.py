"""The requests that the experiment `linnos` trains and tests on: generated, or from a trace."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from lakeml import lab
from lakeml.config.loading import need
from lakeml.data.datasets import check_parquet
from lakeml.data.trace import TraceInfo, open_trace
from lakeml.errors import LakemlError
from lakeml.models.arrays import Ints
from lakeml.subsystems.blockio import clock, generate
from lakeml.subsystems.blockio.generate import MAX_REQUESTS, PAGE
from lakeml.subsystems.blockio.params import MIN_ROWS, REPLICAS, DiskConfig, LoopConfig
from lakeml.subsystems.blockio.schema import SCHEMA

__all__ = ["load_scenarios"]

# Validation draws its requests and its drives from seeds that are this far above training's.
VALIDATION_SEEDS = 1 << 24
# Ends the name of a scenario in which a write loads only its home drive.
HOME_WRITES = "-home-writes"

_DEFAULT_SECONDS = 10
# The share of a trace's first half that is kept for validation.
_VALIDATION_SHARE = 0.3
_STRIPE_BYTES = 1 << 20
_LARGEST_BYTES = 32 << 20
_COLUMNS = ["submit_ns", "device", "offset_bytes", "size_bytes", "is_read"]
_UNUSED_KEYS = ("loops", "command", "root", "job", "script", "inputs")


@dataclass(frozen=True)
class Scenario:
    """A workload for three drives, with separate requests for training, validation and testing."""

    name: str
    description: str
    # Each takes a seed. The test requests of no seed are among the others.
    training_requests: Callable[[int], pd.DataFrame]
    validation_requests: Callable[[int], pd.DataFrame]
    test_requests: Callable[[int], pd.DataFrame]
    is_generated: bool = False
    # Whether LAKE published figures for requests like these.
    is_published: bool = False
    # The read latencies that a trace came with.
    recorded_ns: Ints = field(default_factory=lambda: np.empty(0, np.int64))


def check_workload(run: lab.Run) -> None:
    """Raise unless the keys ``workload`` and ``trace`` name requests for three drives."""
    run.refuse(*(f"workload.{key}" for key in _UNUSED_KEYS), because="requests are replayed here")
    if run.params("loop", LoopConfig).seconds:
        run.refuse("workload.seconds", because="loop.seconds takes its place")
    config = run.config
    name = config.workload.name if config.workload else None
    if name == "replay" or (config.trace and not name):
        with _opened(Path(need(config.trace, "trace"))):
            return
    if config.trace:
        raise LakemlError(f"trace= replaces workload={name}: give one of the two")
    if name and name not in generate.WORKLOADS:
        known = ", ".join(generate.WORKLOADS)
        raise LakemlError(f"workload {name} is not for three drives: choose {known}, or trace=FILE")


def load_scenarios(run: lab.Run, capacity_bytes: int, max_seconds: float) -> list[Scenario]:
    """Return the scenario of ``trace=`` or ``workload=``, or else all five of LAKE's.

    The requests fit drives of this capacity. Only ``loop.seconds`` can exceed ``max_seconds``.
    """
    config, rerate = run.config, run.params("disk", DiskConfig).rerate
    seconds = config.workload.seconds if config.workload else None
    seconds = min(seconds or (np.inf if config.trace else _DEFAULT_SECONDS), max_seconds)
    seconds = run.params("loop", LoopConfig).seconds or seconds
    if config.trace:
        scenarios = [_recorded(Path(config.trace), seconds, rerate, capacity_bytes)]
    else:
        names = [config.workload.name] if config.workload else list(generate.WORKLOADS)
        scenarios = [_generated(name, seconds, rerate, capacity_bytes) for name in names]
    if run.params("loop", LoopConfig).writes == "home":
        return [replace(scenario, name=scenario.name + HOME_WRITES) for scenario in scenarios]
    return [_for_a_mirror(scenario) for scenario in scenarios]


@lru_cache(maxsize=2)
def _third_of_the_writes(draw: Callable[[int], pd.DataFrame], seed: int) -> pd.DataFrame:
    requests = draw(seed)
    is_kept = requests.is_read | ((~requests.is_read).cumsum() % REPLICAS == 0)
    return pd.DataFrame(requests[is_kept].reset_index(drop=True))


def _for_a_mirror(scenario: Scenario) -> Scenario:
    """Keep a third of the writes. Each goes to all three drives, so the total load is the same."""
    return replace(
        scenario,
        training_requests=partial(_third_of_the_writes, scenario.training_requests),
        validation_requests=partial(_third_of_the_writes, scenario.validation_requests),
        test_requests=partial(_third_of_the_writes, scenario.test_requests),
    )


# All policies replay the same requests, one after the other.
_cached_workload = lru_cache(maxsize=2)(generate.workload)


def _generated(name: str, seconds: float, rerate: float, capacity_bytes: int) -> Scenario:
    def requests(part: int, seed: int) -> pd.DataFrame:
        return _cached_workload(name, seconds, 2 * seed + part, rerate, capacity_bytes)

    rates = ", ".join(
        f"{1e6 * rerate * factor / generate.STREAMS[stream].gap_us:,.0f} IOPS of {stream}"
        for stream, factor in dict.fromkeys(generate.WORKLOADS[name])
    )
    description = f"The requests are generated, and last {seconds:g} s. A drive gets {rates}."
    training, validation, test = (partial(requests, part) for part in (0, 2 * VALIDATION_SEEDS, 1))
    return Scenario(
        name, description, training, validation, test, is_generated=True, is_published=rerate == 1
    )


def _recorded(path: Path, seconds: float, rerate: float, capacity_bytes: int) -> Scenario:
    trace = _read_requests(path)
    first, second = _halves(path, _fit_to_drives(trace, capacity_bytes), rerate, seconds)
    split = int(len(first) * (1 - _VALIDATION_SHARE))
    training, validation = first[:split], first[split:].reset_index(drop=True)
    validation = validation.assign(submit_ns=validation.submit_ns - validation.submit_ns.min())
    is_striped = trace.device.nunique() < REPLICAS
    description = (
        f"Of {len(trace):,} requests, {len(training):,} from the first half are used for training "
        f"and {len(validation):,} for validation, and {len(second):,} from the second for testing"
        + (f", at {rerate:g} times their rate" if rerate != 1 else "")
        + (". They are striped over" if is_striped else ". Their devices are assigned to")
        + " the three drives. Seeds change the drives and the models, but not the requests."
    )
    latency = trace.latency_ns[trace.is_read.astype(bool)] if "latency_ns" in trace else pd.Series()
    recorded = latency[latency > 0].to_numpy(np.int64)
    parts = (lambda _: training), (lambda _: validation), (lambda _: second)
    return Scenario(path.stem, description, *parts, recorded_ns=recorded)


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    check_parquet(path)
    with open_trace(path) as (parquet, attrs):
        clock.require_times(path, TraceInfo.from_attrs(attrs))
        for name in _COLUMNS:
            if name not in parquet.schema_arrow.names:
                raise LakemlError(f"{path}: has no column {name}: `lakeml import` a block trace")
        if parquet.metadata.num_rows > MAX_REQUESTS:
            raise LakemlError(f"{path}: has over {MAX_REQUESTS:,} requests: import a part of it")
        yield parquet


def _read_requests(path: Path) -> pd.DataFrame:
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
        lab.note(f"Leaving out {len(table) - len(trace):,} requests that are empty or impossible")
    trace = trace.assign(submit_ns=clock.spread_over_ticks(trace.submit_ns.to_numpy(np.int64)))
    return trace.sort_values("submit_ns", kind="stable")


def _homes(trace: pd.DataFrame) -> np.ndarray:
    """Return each request's home drive: by its device, or with under three devices by offset."""
    devices, _ = pd.factorize(trace.device)
    counts = np.bincount(devices)
    if len(counts) < REPLICAS:
        return np.asarray(trace.offset_bytes.to_numpy(np.int64) // _STRIPE_BYTES % REPLICAS)
    ranks = np.argsort(np.argsort(-counts, kind="stable"))
    return np.asarray(ranks[devices] % REPLICAS)


def _fit_to_drives(trace: pd.DataFrame, capacity_bytes: int) -> pd.DataFrame:
    """Round the requests to whole pages, and wrap their offsets at the end of the drives."""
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
    """Split the requests into two halves, each starting at time 0 and cut to ``seconds``."""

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
