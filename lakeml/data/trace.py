"""The trace file: Parquet, with the details of the recording in its metadata."""

import errno
import json
import math
import operator
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, overload

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from lakeml.config.schema import check_range
from lakeml.data.memory import spare_memory
from lakeml.errors import LakemlError, suggest
from lakeml.system.files import PathLike, commit, read_record, temporary_beside

FORMAT = 1
# The values of a result's `source`. docs/reference/formats.md explains them.
SOURCES = ("measured", "virtualized", "emulated", "simulated", "published", "unknown")
_KEY = b"lakeml"
_DELTA_ENCODED = ("_ns", "offset_bytes", "address", "object")
_GROUP_BYTES = 16 << 20
_SAMPLE = 64
# While a trace is read, Arrow's table, the frame and the decoder's buffers are all in memory.
_PEAK_OVER_FRAME = 2.3
_TIMES = ("ts_ns", "submit_ns", "ts_end")

Bound = float | None


@dataclass
class TraceInfo:
    """A trace's metadata: how, where and when it was recorded or imported."""

    kind: str = "table"
    kernel: str | None = None
    cpu: str | None = None
    cpus: int | None = None
    source: str | None = None
    emulated: bool | None = None
    workload: str | None = None
    seconds: float | None = None
    lost: int = 0
    sample_rate: float = 1.0
    complete: bool = True
    settings: dict[str, str] = field(default_factory=dict)
    recorded: str | None = None
    source_file: str | None = None
    source_format: str | None = None
    skipped_lines: int = 0
    config: dict[str, Any] = field(default_factory=dict)
    # Whatever else a user has put into a frame's attrs.
    extra: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, frame: pd.DataFrame) -> "TraceInfo":
        """Return the metadata in a frame's ``attrs``."""
        return cls.from_attrs({str(key): value for key, value in frame.attrs.items()})

    @classmethod
    def from_attrs(cls, attrs: dict[str, Any]) -> "TraceInfo":
        names = {column.name for column in fields(cls)} - {"extra"}
        known = {key: value for key, value in attrs.items() if key in names}
        return cls(**known, extra={key: attrs[key] for key in attrs if key not in names})

    @property
    def results_source(self) -> str:
        """The `source` of results from this trace: its own, or `unknown` if it has none."""
        return self.source if self.source and self.source in SOURCES else "unknown"

    @property
    def has_times(self) -> bool:
        """Whether the time column holds real times, and not only the order of the rows."""
        return bool(self.config.get("has_times", True))

    def attrs(self) -> dict[str, Any]:
        values = asdict(self)
        return dict(values.pop("extra") | values)


class TraceWriter:
    """Writes a trace one row group at a time, to a temporary file until ``commit``."""

    def __init__(self, path: PathLike, schema: pa.Schema) -> None:
        self.rows = 0
        self.has_failed = False
        self._pending: list[pa.Table] = []
        self._pending_bytes = 0
        self._path, self._folder = path, temporary_beside(path)
        self._temporary = self._folder.path / "draft"
        # Times and offsets seldom repeat, so delta encoding suits them better than a dictionary.
        steps = [column.name for column in schema if column.name.endswith(_DELTA_ENCODED)]
        steps = [name for name in steps if schema.field(name).type in (pa.int64(), pa.uint64())]
        self._writer = pq.ParquetWriter(
            self._temporary,
            schema,
            compression="zstd",
            write_page_checksum=True,
            use_dictionary=[name for name in schema.names if name not in steps],
            column_encoding=dict.fromkeys(steps, "DELTA_BINARY_PACKED"),
        )

    def append(self, table: pa.Table) -> None:
        self._pending.append(table)
        self.rows += len(table)
        self._pending_bytes += table.nbytes
        if self._pending_bytes >= _GROUP_BYTES or len(self._pending) >= 1000:
            self._flush()

    def _flush(self) -> None:
        pending, self._pending, self._pending_bytes = self._pending, [], 0
        if pending:
            # After a failure, pyarrow would close the file without a footer, and raise nothing.
            self.has_failed = True
            self._writer.write_table(pa.concat_tables(pending))
            self.has_failed = False

    def without(self, column: str) -> "TraceWriter":
        """Discard this writer, and return one that has the same rows without a column."""
        self._flush()
        self._writer.close()
        with pq.ParquetFile(self._temporary, pre_buffer=False) as written:
            schema = written.schema_arrow
            other = TraceWriter(self._path, schema.remove(schema.get_field_index(column)))
            try:
                for batch in batches(written, [name for name in schema.names if name != column]):
                    other.append(pa.table(batch))
            except BaseException:
                other.discard()
                raise
        self.discard()
        return other

    def commit(self, info: TraceInfo, path: PathLike) -> None:
        """Write the metadata, and move the finished file to ``path``."""
        try:
            if self.has_failed:
                raise LakemlError(f"{path}: cannot be written: is its disk full?")
            self._flush()
            stored = json.dumps({"format": FORMAT, "info": info.attrs()}, default=str)
            self._writer.add_key_value_metadata({_KEY: stored})
            self._writer.close()
            commit(self._temporary, path)
        except OSError as error:
            raise OSError(error.errno, os.strerror(error.errno or errno.EIO), str(path)) from error
        finally:
            self.discard()

    def discard(self) -> None:
        with suppress(OSError):
            self._writer.close()
        self._folder.remove()


def stored_attrs(parquet: pq.ParquetFile, path: PathLike = "the trace") -> dict[str, Any]:
    """Return an open trace's metadata, as a frame's ``attrs``."""
    stored = read_record(path, (parquet.metadata.metadata or {}).get(_KEY, "{}"), "trace", FORMAT)
    if not isinstance(info := stored.get("info", {}), dict):
        raise OSError("its metadata is not a trace's")
    return TraceInfo().attrs() | info


@contextmanager
def open_trace(path: PathLike) -> Iterator[tuple[pq.ParquetFile, dict[str, Any]]]:
    """Open a trace, and yield the file and its metadata. Any Parquet file is of kind `table`."""
    with Path(path).open("rb") as file:
        try:
            parquet = pq.ParquetFile(file, pre_buffer=False, page_checksum_verification=True)
            yield parquet, stored_attrs(parquet, path)
        except MemoryError as error:
            raise LakemlError(f"{path}: does not fit in memory: read it with batch_rows") from error
        except pa.ArrowNotImplementedError as error:
            raise LakemlError(
                f"{path}: has a column whose type Arrow cannot work on ({error}): cast or drop it"
            ) from error
        except (pa.ArrowException, OSError) as error:
            raise LakemlError(
                f"{path}: is not a Parquet trace, or is damaged ({error}): record it again"
            ) from error


def _text_per_row(parquet: pq.ParquetFile, group: int, columns: Sequence[str] | None) -> int:
    """Estimate the decoded bytes of text and lists per row, from a row group's first rows."""
    names = [
        column.name
        for column in parquet.schema_arrow
        if (columns is None or column.name in columns)
        and not (pa.types.is_primitive(column.type) or pa.types.is_dictionary(column.type))
    ]
    firsts = parquet.iter_batches(_SAMPLE, [group], names, use_threads=False) if names else ()
    return next((int(first.nbytes) // len(first) for first in firsts), 0)


def text_bytes(parquet: pq.ParquetFile, columns: Sequence[str] | None) -> int:
    """Estimate the memory that the texts and lists in these columns take."""
    return sum(
        parquet.metadata.row_group(group).num_rows * _text_per_row(parquet, group, columns)
        for group in range(parquet.num_row_groups)
    )


def _check_fits(parquet: pq.ParquetFile, columns: Sequence[str] | None) -> None:
    cells = parquet.metadata.num_rows * len(parquet.schema_arrow if columns is None else columns)
    if _PEAK_OVER_FRAME * (8 * cells + text_bytes(parquet, columns)) > spare_memory():
        raise MemoryError


def batches(parquet: pq.ParquetFile, columns: list[str] | None = None) -> Iterator[pa.RecordBatch]:
    """Yield a trace's rows, a few megabytes at a time."""
    most = max(1024, _GROUP_BYTES // 8 // max(8, len(columns or parquet.schema_arrow)))
    for group in range(parquet.num_row_groups):
        size = min(most, 1 + _GROUP_BYTES // max(1, _text_per_row(parquet, group, columns)))
        yield from parquet.iter_batches(size, [group], columns, use_threads=False)


def to_frame(table: pa.Table, attrs: dict[str, Any]) -> pd.DataFrame:
    """Convert an Arrow table to a frame with these attrs. Integers with nulls stay integers."""
    frame: pd.DataFrame = table.to_pandas()
    for name, column in zip(table.column_names, table.columns, strict=True):
        # Floats, which pandas would use for these, cannot hold a count of nanoseconds.
        if column.null_count and column.type == pa.int64():
            frame[name] = column.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get).array
    frame.attrs.update(attrs)
    return frame


def check_columns(path: PathLike, names: Sequence[str], schema: pa.Schema) -> None:
    """Raise unless the trace has exactly one column with each of these names."""
    for name in (name for name in names if name not in schema.names):
        raise LakemlError(f"{path}: has no column {name!r}: {suggest(name, schema.names)}")
    for name in (name for name in names if len(schema.get_all_field_indices(name)) > 1):
        raise LakemlError(f"{path}: two columns are named {name!r}: drop one")


def _time_filter(
    path: PathLike, parquet: pq.ParquetFile, time: str | None, start: Bound, end: Bound
) -> tuple[pc.Expression | None, list[str]]:
    """Return a filter for start <= time < end, and the column that it reads."""
    if start is None and end is None:
        return None, []
    schema = parquet.schema_arrow
    time = time or next((name for name in _TIMES if name in schema.names), None)
    if not time:
        raise LakemlError(f"{path}: has none of {', '.join(_TIMES)}: name its column with time=")
    check_columns(path, [time], schema)
    condition = pc.field(time).is_valid()
    kind = schema.field(time).type
    for bound, compare in ((start, operator.ge), (end, operator.lt)):
        if bound is None:
            continue
        if pa.types.is_integer(kind):
            # As a float, a count of nanoseconds would lose its last digits.
            bound, limits = np.asarray(bound).item(), np.iinfo(kind.to_pandas_dtype())
            if not limits.min <= bound <= limits.max:
                condition &= pc.scalar(compare(0, bound))
                continue
            bound = pa.scalar(math.ceil(bound), kind)
        condition &= compare(pc.field(time), bound)
    return condition, [time]


def _frames(
    path: PathLike,
    columns: Sequence[str] | None,
    span: tuple[str | None, Bound, Bound],
    rows: int | None,
) -> Iterator[pd.DataFrame]:
    """Yield the selected rows, after an empty frame that lets a caller check arguments early."""
    with open_trace(path) as (parquet, attrs):
        names = list(dict.fromkeys(parquet.schema_arrow.names if columns is None else columns))
        check_columns(path, names, parquet.schema_arrow)
        condition, more = _time_filter(path, parquet, *span)
        if condition is None and not rows:
            _check_fits(parquet, names)
        pending = parquet.schema_arrow.empty_table().select(names)
        yield to_frame(pending, attrs)
        for batch in batches(parquet, list(dict.fromkeys([*names, *more]))):
            table = pa.table(batch) if condition is None else pa.table(batch).filter(condition)
            pending = pa.concat_tables([pending, table.select(names)])
            while rows and len(pending) >= rows:
                yield to_frame(pending[:rows], attrs)
                pending = pending[rows:]
        if len(pending) or not rows:
            yield to_frame(pending, attrs)


@overload
def read_trace(
    path: PathLike,
    columns: Sequence[str] | None = None,
    *,
    start: Bound = None,
    end: Bound = None,
    time: str | None = None,
    batch_rows: None = None,
) -> pd.DataFrame: ...


@overload
def read_trace(
    path: PathLike,
    columns: Sequence[str] | None = None,
    *,
    start: Bound = None,
    end: Bound = None,
    time: str | None = None,
    batch_rows: int,
) -> Iterator[pd.DataFrame]: ...


def read_trace(
    path: PathLike,
    columns: Sequence[str] | None = None,
    *,
    start: Bound = None,
    end: Bound = None,
    time: str | None = None,
    batch_rows: int | None = None,
) -> pd.DataFrame | Iterator[pd.DataFrame]:
    """Read a trace as a DataFrame, with the recording's metadata in its ``attrs``.

    ``columns`` selects columns. ``start`` and ``end`` keep the rows with start <= time < end, in
    the units of the column ``time``, which is by default the trace's timestamp. With
    ``batch_rows``, return an iterator over frames of that many rows.
    """
    if columns is None and start is None and end is None and batch_rows is None:
        with open_trace(path) as (parquet, attrs):
            _check_fits(parquet, None)
            return to_frame(parquet.read(), attrs)
    check_range("batch_rows", batch_rows, 1, 2**62)
    names = [columns] if isinstance(columns, str) else columns
    frames = _frames(path, names, (time, start, end), batch_rows and int(batch_rows))
    next(frames)
    if batch_rows:
        return frames
    (frame,) = frames
    return frame


def write_trace(frame: pd.DataFrame, path: PathLike) -> None:
    """Write a frame and its ``attrs`` as a trace. A named index is stored as columns."""
    plain = frame.reset_index(drop=not any(frame.index.names))
    plain.attrs = {}
    try:
        table = pa.Table.from_pandas(plain, preserve_index=False)
    except (pa.ArrowException, ValueError) as error:
        raise LakemlError(f"{path}: these columns cannot be stored: {error}") from error
    writer = TraceWriter(path, table.schema)
    with suppress(OSError):  # The commit cleans up and reports the failure.
        writer.append(table)
    writer.commit(TraceInfo.of(frame), path)
