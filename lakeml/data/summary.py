"""Summarizes a trace's metadata and columns for `lakeml inspect`."""

import math
from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from lakeml.data.kinds import Audit, Grid, is_numeric
from lakeml.data.trace import TraceInfo, batches

_MAX_DISTINCT = 10_000


def describe_metadata(info: TraceInfo) -> dict[str, str]:
    """Return a trace's metadata as labelled text, without the empty entries."""
    left_out = info.extra.get("left_out_lines")
    known = {
        "kind": info.kind,
        "kernel": info.kernel,
        "CPU": info.cpu and f"{info.cpus} x {info.cpu}",
        "source": info.source or info.results_source,
        "workload": info.workload,
        "duration": info.seconds
        and f"{info.seconds:.0f} s{'' if info.complete else ', cut short'}",
        "recorded": info.recorded,
        "source file": info.source_file,
        "format": info.source_format,
        "times": (not info.has_times and "none: the time column gives only the order")
        or (info.config.get("time_resolution_ns") == 10**9 and "whole seconds"),
        "object ids": info.config.get("id_unit"),
        "skipped lines": info.skipped_lines and f"{info.skipped_lines:,} malformed",
        "lines left out": isinstance(left_out, dict)
        and ", ".join(f"{kind}: {count}" for kind, count in left_out.items()),
        "lost events": not info.source_format and f"{info.lost:,}",
        "sample rate": not info.source_format and f"{info.sample_rate:g}",
        "sampling": "\n".join(f"{k}: {v}" for k, v in info.config.get("sampling", {}).items()),
        "kernel settings": "\n".join(f"{path} = {value}" for path, value in info.settings.items()),
    }
    return {label: str(value) for label, value in known.items() if value}


class _Column:
    """Running statistics of one column."""

    def __init__(self) -> None:
        self.missing = self._numbers = 0
        self._low, self._high, self._sum = math.inf, -math.inf, 0.0
        self._counts: Counter[str] | None = Counter()

    def add(self, column: pa.Array) -> None:
        present = column.filter(pc.invert(column.is_null(nan_is_null=True)))
        self.missing += len(column) - len(present)
        if not len(present):
            return
        if is_numeric(column.type):
            values = present.to_numpy(zero_copy_only=False)
            self._low = min(self._low, values.min().item())
            self._high = max(self._high, values.max().item())
            self._sum += float(values.sum(dtype=float))
            self._numbers += len(values)
        elif self._counts is not None:
            counts = present.to_pandas().astype(str).value_counts()
            self._counts.update({str(name): count for name, count in counts.items()})
            if len(self._counts) > _MAX_DISTINCT:
                self._counts = None

    def values(self) -> str:
        if self._counts is None:
            return f"over {_MAX_DISTINCT:,} different values"
        if self._counts:
            shown = [f"{name[:40]} {count:,}" for name, count in self._counts.most_common(8)]
            others = len(self._counts) - len(shown)
            return ", ".join(shown) + f", and {others:,} more" * (others > 0)
        if not self._numbers:
            return "no values"
        if self._low == self._high:
            return f"always {self._low:g}"
        return f"{self._low:g} to {self._high:g}, mean {self._sum / self._numbers:.4g}"


def columns(parquet: pq.ParquetFile, audit: Audit) -> Grid:
    """Return a table of each column's statistics. The same pass feeds the rows to ``audit``."""
    names = parquet.schema_arrow.names
    seen = [_Column() for _ in names]
    for batch in batches(parquet):
        audit.add(batch)
        for statistics, column in zip(seen, batch.columns, strict=True):
            statistics.add(column)
    rows = [[name, f"{c.missing:,}", c.values()] for name, c in zip(names, seen, strict=True)]
    return [["column", "missing", "values"], *rows]
