"""The summary and the sanity checks that `lakeml inspect` shows for a block trace."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from lakeml.data.kinds import Check, Grid, Kind, absent, flags, is_numeric, negative
from lakeml.data.trace import TraceInfo, batches, stored_attrs

_NEEDED = ["device", "is_read", "size_bytes", "submit_ns"]
_MAX_SHOWN = 64
_MAX_DEVICES = 100_000
_PERCENTILES = {"p50": 500, "p90": 900, "p99": 990, "p99.9": 999, "max": 1000}
_TENS = 10 ** np.arange(17)
_TOTALS = {
    "device_count": "sum",
    "is_read_sum": "sum",
    "size_bytes_sum": "sum",
    "size_bytes_min": "min",
    "size_bytes_max": "max",
    "submit_ns_min": "min",
    "submit_ns_max": "max",
}
_TIME_UNITS = {"s": 1e9, "ms": 1e6, "us": 1e3, "ns": 1}
_SIZE_UNITS = {"GiB": 2.0**30, "MiB": 2**20, "KiB": 2**10, "B": 1}


def _with_unit(value: float, units: dict[str, float]) -> str:
    unit = next((unit for unit in units if abs(value) >= units[unit]), [*units][-1])
    return f"{float(f'{value / units[unit]:.4g}'):g} {unit}"


def _devices(batch: pa.RecordBatch) -> pa.Array:
    return batch["device"].cast(pa.string()).fill_null("?")


def _totals(parquet: pq.ParquetFile) -> pd.DataFrame | None:
    """Return each device's totals, the busiest first, or None if there are too many devices."""
    totals: pd.DataFrame | None = None
    for batch in batches(parquet, _NEEDED):
        amounts = {n: batch[n].cast(pa.float64(), safe=False) for n in ("is_read", "size_bytes")}
        table = pa.table({"device": _devices(batch), "submit_ns": batch["submit_ns"], **amounts})
        aggregates = [tuple(name.rsplit("_", 1)) for name in _TOTALS]
        part = table.group_by("device", use_threads=False).aggregate(aggregates).to_pandas()
        totals = pd.concat([totals, part]).groupby("device", as_index=False).agg(_TOTALS)
        if len(totals) > _MAX_DEVICES:
            return None
    if totals is None:
        return None
    return totals.sort_values("device_count", ascending=False, kind="stable")


def _traffic(totals: pd.DataFrame, info: TraceInfo) -> Grid:
    grid = [
        ["device", "requests", "reads", "span", "requests/s", "mean size", "smallest", "largest"]
    ]
    for name, count, reads, size, *extremes, start, end in totals.itertuples(index=False):
        rate = f"{count / (end - start) * 1e9:,.1f}" if end > start else "-"
        sizes = [_with_unit(value, _SIZE_UNITS) for value in (size / count, *extremes)]
        span = _with_unit(end - start, _TIME_UNITS)
        grid.append([name, f"{count:,}", f"{reads / count:.1%}", span, rate, *sizes])
    unknown = [] if info.has_times else ["span", "requests/s"]
    unknown += [] if info.config.get("has_directions", True) else ["reads"]
    shown = [place for place, title in enumerate(grid[0]) if title not in unknown]
    return [[row[place] for place in shown] for row in grid]


def _latencies(parquet: pq.ParquetFile, devices: list[str]) -> Grid:
    """Tabulate latency percentiles from a three-digit histogram, whose memory is constant."""
    counts = np.zeros((len(devices), 2, len(_TENS), 1001), np.int64)
    for batch in batches(parquet, ["device", "is_read", "latency_ns"]):
        device = pc.index_in(_devices(batch), pa.array(devices)).fill_null(-1).to_numpy()
        latency, is_read = (
            batch[name].cast(pa.int64(), safe=False).fill_null(-1).to_numpy()
            for name in ("latency_ns", "is_read")
        )
        known = (device >= 0) & (latency >= 0) & (is_read >= 0)
        power = np.searchsorted(_TENS[:-1] * 1000, latency[known], "right")
        digits = np.rint(latency[known] / _TENS[power]).astype(np.int64)
        place = (device[known], is_read[known] == 0, power, digits)
        np.add.at(counts.reshape(-1), np.ravel_multi_index(place, counts.shape), 1)
    values = np.outer(_TENS.astype(float), np.arange(1001)).ravel()
    grid = [["device", "latency of", *_PERCENTILES]]
    for name, both in zip(devices, counts, strict=True):
        for op, below in zip(("reads", "writes"), both.reshape(2, -1).cumsum(1), strict=True):
            if total := int(below[-1]):
                ranks = [-(-total * share // 1000) for share in _PERCENTILES.values()]
                shown = [_with_unit(ns, _TIME_UNITS) for ns in values[below.searchsorted(ranks)]]
                grid.append([name, f"{total:,} {op}", *shown])
    return grid


def _overview(parquet: pq.ParquetFile) -> Iterator[Grid]:
    schema = parquet.schema_arrow
    usable = {field.name for field in schema if field.name == "device" or is_numeric(field.type)}
    if lacking := sorted(set(_NEEDED) - usable):
        yield [[f"There is no summary by device without {', '.join(lacking)}."]]
    elif (totals := _totals(parquet)) is not None:
        yield _traffic(totals[:_MAX_SHOWN], TraceInfo.from_attrs(stored_attrs(parquet)))
        if "latency_ns" in usable:
            grid = _latencies(parquet, list(totals.device[:_MAX_SHOWN]))
            yield from [grid] if grid[1:] else []
        if len(totals) > _MAX_SHOWN:
            yield [[f"These are the busiest {_MAX_SHOWN} of {len(totals):,} devices."]]
    elif parquet.metadata.num_rows:
        yield [[f"There are over {_MAX_DEVICES:,} devices: is that the right column?"]]


KIND = Kind(
    [
        *negative("submit_ns", "offset_bytes", "size_bytes", "latency_ns"),
        *absent("submit_ns", "offset_bytes", "size_bytes", "is_read"),
        *flags("is_read"),
        Check("size_bytes is 0", ["size_bytes"], lambda size: size == 0),
        Check("size_bytes is 4 GiB or more", ["size_bytes"], lambda size: size >= 2**32),
        Check("latency_ns is 0", ["latency_ns"], lambda latency: latency == 0),
        Check("latency_ns is over an hour", ["latency_ns"], lambda latency: latency > 3600e9),
    ],
    _overview,
    _NEEDED,
    {"latency_ns": "There are no latencies: `lakeml run experiment=linnos trace=FILE` needs none"},
)
