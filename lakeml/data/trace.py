"""The trace file: Parquet, with what is known of the recording in its metadata."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from lakeml.errors import LakemlError
from lakeml.files import PathLike, commit, temporary_beside

FORMAT = 1
_KEY = b"lakeml"
_STEPPING = ("_ns", "offset_bytes", "address")
_GROUP_BYTES = 16 << 20


@dataclass
class TraceInfo:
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
        return cls.from_attrs({str(key): value for key, value in frame.attrs.items()})

    @classmethod
    def from_attrs(cls, attrs: dict[str, Any]) -> "TraceInfo":
        names = {each.name for each in fields(cls)} - {"extra"}
        known = {key: value for key, value in attrs.items() if key in names}
        return cls(**known, extra={key: attrs[key] for key in attrs if key not in names})

    def attrs(self) -> dict[str, Any]:
        values = asdict(self)
        return dict(values.pop("extra") | values)


class TraceWriter:
    """Holds one row group in memory. Nothing appears under a real name before ``commit``."""

    def __init__(self, path: PathLike, schema: pa.Schema) -> None:
        self.rows = 0
        self._pending: list[pa.Table] = []
        self._pending_bytes = 0
        self._temporary = temporary_beside(path)
        # Times and offsets seldom repeat: looking them up is slow, and their steps are small.
        steps = [each.name for each in schema if each.name.endswith(_STEPPING)]
        steps = [name for name in steps if schema.field(name).type in (pa.int64(), pa.uint64())]
        self._writer = pq.ParquetWriter(
            self._temporary,
            schema,
            compression="zstd",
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
            self._writer.write_table(pa.concat_tables(pending))

    def without(self, column: str) -> "TraceWriter":
        """A writer that takes this one's place, with its rows less one column."""
        self._flush()
        self._writer.close()
        with pq.ParquetFile(self._temporary, pre_buffer=False) as written:
            schema = written.schema_arrow
            other = TraceWriter(self._temporary, schema.remove(schema.get_field_index(column)))
            try:
                for batch in batches(written, [name for name in schema.names if name != column]):
                    other.append(pa.table(batch))
            except BaseException:
                other.discard()
                raise
        self.discard()
        return other

    def commit(self, info: TraceInfo, path: PathLike) -> None:
        try:
            self._flush()
            stored = json.dumps({"format": FORMAT, "info": info.attrs()}, default=str)
            self._writer.add_key_value_metadata({_KEY: stored})
            self._writer.close()
            commit(self._temporary, path)
        finally:
            self.discard()

    def discard(self) -> None:
        self._temporary.unlink(missing_ok=True)
        self._writer.close()


@contextmanager
def open_trace(path: PathLike) -> Iterator[tuple[pq.ParquetFile, dict[str, Any]]]:
    """The file and its attrs. A Parquet file from elsewhere is a trace of kind `table`."""
    with Path(path).open("rb") as file:
        try:
            parquet = pq.ParquetFile(file, pre_buffer=False)
            stored = json.loads((parquet.metadata.metadata or {}).get(_KEY, "{}"))
            if stored.get("format", FORMAT) > FORMAT:
                raise LakemlError(f"{path}: trace format {stored['format']} needs a newer lakeml")
            yield parquet, TraceInfo().attrs() | stored.get("info", {})
        except (pa.ArrowException, OSError, json.JSONDecodeError) as error:
            raise LakemlError(
                f"{path}: is not a Parquet trace, or is damaged ({error}): record it again"
            ) from error


def batches(parquet: pq.ParquetFile, columns: list[str] | None = None) -> Iterator[pa.RecordBatch]:
    """A trace's rows, a few megabytes at a time."""
    size = max(1024, _GROUP_BYTES // 8 // max(8, len(columns or parquet.schema_arrow)))
    for group in range(parquet.num_row_groups):
        yield from parquet.iter_batches(size, [group], columns, use_threads=False)


def read_trace(path: PathLike) -> pd.DataFrame:
    """A trace's rows. What is known of the recording is in the frame's ``attrs``."""
    with open_trace(path) as (parquet, attrs):
        table = parquet.read()
    frame: pd.DataFrame = table.to_pandas()
    for name, column in zip(table.column_names, table.columns, strict=True):
        # Floats, which pandas would use for these, cannot hold a count of nanoseconds.
        if column.null_count and column.type == pa.int64():
            frame[name] = column.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get).array
    frame.attrs.update(attrs)
    return frame


def write_trace(frame: pd.DataFrame, path: PathLike) -> None:
    """Store a frame's columns and ``attrs``. An index is kept as columns if it has a name."""
    plain = frame.reset_index(drop=not any(frame.index.names))
    plain.attrs = {}
    try:
        table = pa.Table.from_pandas(plain, preserve_index=False)
    except (pa.ArrowException, ValueError) as error:
        raise LakemlError(f"{path}: these columns cannot be stored: {error}") from error
    writer = TraceWriter(path, table.schema)
    writer.append(table)
    writer.commit(TraceInfo.of(frame), path)
