"""The kind of trace that this subsystem adds to `lakeml inspect`."""

from collections.abc import Iterator

import pyarrow.parquet as pq

from lakeml.data.kinds import Grid, Kind, absent, negative
from lakeml.subsystems.klocs import analysis, events


def _overview(parquet: pq.ParquetFile) -> Iterator[Grid]:
    frame = parquet.read().to_pandas()
    if {*events.SCHEMA.names} <= {*frame} and (frame.event == "alloc").any():
        yield [["not tied to a knode", f"{1 - analysis.attributed_share(frame):.1%} of the bytes"]]


TRACE_KINDS = {events.KIND: Kind([*absent("ts_ns"), *negative("size_bytes")], _overview)}
