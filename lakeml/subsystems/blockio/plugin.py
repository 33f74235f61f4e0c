"""The trace formats, weight formats and benchmarks that this subsystem adds to lakeml."""

from typing import Any

from lakeml.subsystems.blockio import (
    blkparse,
    formats,
    linnos,
    mapping,
    oracle_general,
    overview,
    schema,
)


def _fit_slow_reads() -> Any:
    # Every command loads this file, and that one loads torch.
    from lakeml.subsystems.blockio import bench_forest

    return bench_forest.fit()


TRACE_FORMATS = {name: layout.read for name, layout in formats.LAYOUTS.items()} | {
    "arc": formats.read_arc,
    oracle_general.NAME: oracle_general.read,
    "blkparse": blkparse.read,
    "table": mapping.read,
}
TRACE_KINDS = {schema.KIND: overview.KIND}
WEIGHT_FORMATS = {"linnos-weights": linnos.read_weights}
BENCH_WORKLOADS = dict.fromkeys(("linnos", "linnos+1", "linnos+2"), linnos.synthesize)
BENCH_FORESTS = {"slow_reads": _fit_slow_reads}
