"""The columns of a block trace."""

import pyarrow as pa

KIND = "blockio"
# A trace without measured latencies leaves the last one out; an unfinished request has a null.
SCHEMA = pa.schema(
    {
        "submit_ns": pa.int64(),
        "device": pa.dictionary(pa.int32(), pa.string()),
        "offset_bytes": pa.int64(),
        "size_bytes": pa.int64(),
        "is_read": pa.bool_(),
        "latency_ns": pa.int64(),
    }
)
