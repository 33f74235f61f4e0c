"""Reads from a trace file only the columns that a task needs, if the task will fit in memory."""

from collections.abc import Callable
from typing import TypeVar

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pandas.api.extensions import ExtensionArray

from lakeml.config.schema import ProbeConfig, TaskConfig
from lakeml.data import decision_task, event_task, probe_task
from lakeml.data.memory import spare_memory
from lakeml.data.trace import check_columns, open_trace, text_bytes, to_frame
from lakeml.errors import LakemlError
from lakeml.kernel.hook_definition import recorded_probe
from lakeml.system.files import PathLike

Derive = Callable[[pd.DataFrame, TaskConfig], pd.DataFrame]
_Derive = TypeVar("_Derive", bound=Derive)

# The parts of the peak memory of training. benchmarks/long_trace.py checks that they suffice.
_LIBRARY_BYTES = 700 << 20
# Row numbers, labels, masks and decisions.
_BYTES_PER_ROW = 80
# The network's scaled input, as a float32.
_BYTES_PER_FEATURE = 4


def reads_columns(*names: str) -> Callable[[_Derive], _Derive]:
    """Declare the columns that a task's ``derive`` function uses, so that no others are read.

    The function also gets the columns that the task names. It must pass those on unchanged.
    """

    def declare(derive: _Derive) -> _Derive:
        vars(derive)["columns"] = names
        return derive

    return declare


def _narrowest_type(parquet: pq.ParquetFile, field: pa.Field) -> pa.DataType:
    """Return the narrowest type that holds a column of int64, by the file's statistics."""
    if field.type != pa.int64():
        return field.type
    leaf = [column.path for column in parquet.schema].index(field.name)
    low = high = 0
    for group in range(parquet.num_row_groups):
        stats = parquet.metadata.row_group(group).column(leaf).statistics
        if not stats or not stats.has_min_max or stats.null_count != 0:
            return field.type
        low, high = min(low, stats.min), max(high, stats.max)
    bits = max(int(high), ~int(low)).bit_length() + 1
    kinds = (pa.int8(), pa.int16(), pa.int32(), pa.int64())
    return next(kind for kind in kinds if kind.bit_width >= bits)


def needed_memory(parquet: pq.ParquetFile, schema: pa.Schema, features: int) -> int:
    """Return an upper estimate of the peak bytes of training on these columns of a trace."""
    rows: int = parquet.metadata.num_rows
    widths = (kind.byte_width if pa.types.is_integer(kind) else 8 for kind in schema.types)
    columns = rows * sum(widths) + text_bytes(parquet, schema.names)
    # The columns are copied once to be sorted, and that copy is gone before they are scaled.
    copy = max(columns, rows * features * _BYTES_PER_FEATURE)
    return int(_LIBRARY_BYTES + columns + copy + rows * _BYTES_PER_ROW)


def needed_for_events(parquet: pq.ParquetFile, probe: ProbeConfig | None) -> int:
    """Return an upper estimate of the peak bytes of computing a probe's features and training."""
    stored, computed = parquet.schema_arrow.names, 0
    if probe:
        program = event_task.compiled(probe)
        computed = len(program.fields) - program.columns_end
    # Any event may be one that predicts. A value takes 8 bytes and a mask, and exists up to three
    # times: as it was read or computed, among the features, and in a split.
    row = (len(stored) + computed) * 9 * 3 + _BYTES_PER_ROW
    return int(_LIBRARY_BYTES + parquet.metadata.num_rows * row + text_bytes(parquet, stored))


def planned_columns(
    parquet: pq.ParquetFile,
    attrs: dict[str, object],
    task: TaskConfig,
    derive: Derive | None,
    narrow: bool,
) -> tuple[pa.Schema, int]:
    """Return the columns to read with their types, and how many of them are features."""
    stored = parquet.schema_arrow
    features, others = (
        (task.features, [task.label, task.time]) if task.label else probe_task.columns(task, attrs)
    )
    computed_with = {
        *others,
        *(task.weight, task.group, task.split),
        *(getattr(derive, "columns", stored.names) if derive else ()),
    }
    used = {*features, *computed_with, task.where}
    narrowed = {*features, task.where} - computed_with if narrow else set()
    fields = [
        field.with_type(_narrowest_type(parquet, field)) if field.name in narrowed else field
        for field in stored
        if field.name in used
    ]
    return pa.schema(fields), len(set(features) & set(stored.names))


def _read_by_column(parquet: pq.ParquetFile, schema: pa.Schema) -> pd.DataFrame:
    """Read these columns into a frame one at a time, to keep the peak memory low."""
    columns: dict[str, ExtensionArray] = {}
    index = None
    for field in schema:
        table = parquet.read([field.name], use_pandas_metadata=True)
        place = table.schema.get_field_index(field.name)
        frame = to_frame(table.set_column(place, field, table[place].cast(field.type)), {})
        # The copy is not in Arrow's pool, which would keep its memory after the frame has gone.
        columns |= {name: frame[name].array.copy() for name in frame.columns}
        index = frame.index
    return pd.DataFrame(columns, index, copy=False)


def read_for_task(
    path: PathLike,
    task: TaskConfig,
    derive: Derive | None,
    narrow: bool,
    probe: ProbeConfig | None = None,
) -> tuple[pd.DataFrame, list[str]]:
    """Return those of the task's columns that the trace has, and the names of its other columns.

    History may read any column, so a trace of events, or one for a new ``probe``, is read whole.
    """
    with open_trace(path) as (parquet, attrs):
        are_features = "history" in attrs or task.bandit or decision_task.is_log(attrs)
        if is_whole := bool(probe or are_features or event_task.is_of_events(attrs)):
            schema = parquet.schema_arrow
            replayed = None if are_features else probe or recorded_probe(attrs)
            needed = needed_for_events(parquet, replayed)
        else:
            schema, features = planned_columns(parquet, attrs, task, derive, narrow)
            needed = needed_memory(parquet, schema, features)
        check_columns(path, schema.names, parquet.schema_arrow)
        spare = spare_memory()
        if needed > spare:
            raise LakemlError(
                f"{path}: does not fit in memory: task {task.name} needs about {needed / 1e9:,.1f} "
                f"GB for {parquet.metadata.num_rows:,} rows, and {spare / 1e9:,.1f} GB are left: "
                f"use fewer {'history fields' if is_whole else 'features'}, or a part of the trace"
            )
        frame = _read_by_column(parquet, schema)
        frame.attrs.update(attrs)
        unread = [name for name in parquet.schema_arrow.names if name not in schema.names]
    return frame, unread
