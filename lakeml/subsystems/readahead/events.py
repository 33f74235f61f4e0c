"""The columns of a page-cache trace, its validity checks, and its summary in `lakeml inspect`."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from lakeml.data.kinds import Check, Grid, Kind, absent, negative
from lakeml.data.trace import batches
from lakeml.errors import LakemlError
from lakeml.subsystems.readahead.params import EVENTS

NAME = "pagecache"
APPLICATION_EVENTS = EVENTS[:3]
NUMBERS = ("ts_ns", "inode", "page_index", "pages", "file_pages", "readahead_pages")
_NAMES = pa.dictionary(pa.int32(), pa.string())
SCHEMA = pa.schema(
    {"ts_ns": pa.int64(), "event": _NAMES, "device": _NAMES}
    | dict.fromkeys((*NUMBERS[1:], "pid"), pa.int64())
)


def checked(trace: pd.DataFrame) -> pd.DataFrame:
    """Validate a trace and sort it by time, with ``event`` and a new column ``file`` as indices."""
    if missing := [name for name in ("event", "device", *NUMBERS) if name not in trace]:
        raise LakemlError(f"has no column {', '.join(missing)}: record it with probe={NAME}")
    rows = trace[[*NUMBERS, "device"]].assign(
        event=pd.Index(EVENTS).get_indexer(pd.Index(trace.event))
    )
    rows.attrs = {}
    for name in (*NUMBERS, "event"):
        if not pd.api.types.is_integer_dtype(rows[name]) or rows[name].isna().any():
            raise LakemlError(f"{name} must be a whole number in every row: fix or drop the rest")
        values = rows[name] = rows[name].to_numpy().astype(np.int64)
        if name != "inode" and (bad := values < 0).any():
            valid = f"one of {', '.join(EVENTS)}" if name == "event" else "from 0 to 2^63 - 1"
            raise LakemlError(f"{name} in row {bad.argmax() + 1:,} is not {valid}: fix or drop it")
    rows = rows.astype({"device": str})
    rows = rows.sort_values("ts_ns", kind="stable", ignore_index=True)
    return rows.assign(file=rows.groupby(["device", "inode"], dropna=False).ngroup())


def _overview(parquet: pq.ParquetFile) -> Iterator[Grid]:
    names = ["device", "event", "pages"]
    if set(names) <= set(parquet.schema_arrow.names):
        pages: Counter[tuple[str, str]] = Counter()
        for batch in batches(parquet, names):
            pages.update(batch.to_pandas().groupby(names[:2], observed=True).pages.sum().to_dict())
        devices = sorted({device for device, _ in pages})
        rows = [[str(name), *(f"{pages[name, event]:,}" for event in EVENTS)] for name in devices]
        yield [["pages on device", *EVENTS], *rows]


KIND = Kind(
    [
        *absent(*NUMBERS),
        *negative("page_index", "file_pages", "readahead_pages"),
        Check("an event has no pages", ["pages"], lambda pages: pages < 1),
    ],
    _overview,
)
