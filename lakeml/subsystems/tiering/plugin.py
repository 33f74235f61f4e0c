"""Adds the formats of memory traces, and the kind of trace `pages`, to the framework."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lakeml.data.kinds import Grid, Kind, absent, flags, negative
from lakeml.data.trace import batches
from lakeml.subsystems.tiering import formats
from lakeml.subsystems.tiering.accesses import MAX_PAGES, PAGE_SHIFT


def _overview(parquet: pq.ParquetFile) -> Iterator[Grid]:
    schema = parquet.schema_arrow
    if "address" in schema.names and pa.types.is_integer(schema.field("address").type):
        pages: set[int] = set()
        for batch in batches(parquet, ["address"]):
            if len(pages) <= MAX_PAGES:
                pages.update(
                    np.unique(batch["address"].drop_null().to_numpy() >> PAGE_SHIFT).tolist()
                )
        count = f"{'over ' * (len(pages) > MAX_PAGES)}{len(pages):,}"
        yield [["pages of 4 KiB", f"{count}, or {len(pages) / 256:,.1f} MiB"]]


TRACE_FORMATS = {name: partial(formats.read, name) for name in formats.FORMATS}
_CHECKS = [*absent("address"), *negative("address", "size_bytes"), *flags("is_read")]
TRACE_KINDS = {formats.KIND: Kind(_CHECKS, _overview)}
