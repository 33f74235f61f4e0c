"""Reads the published block traces that are tables. docs/reference/traces.md lists the columns."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakeml.data.cells import Rows, Table
from lakeml.data.classify import plain_name
from lakeml.data.importing import Imported
from lakeml.data.numbers import MAX, Mask
from lakeml.data.text import Text
from lakeml.errors import LakemlError
from lakeml.subsystems.blockio.schema import KIND, SCHEMA

US, MS, S, SECTOR = 10**3, 10**6, 10**9, 512
WORDS = {"r": True, "read": True, "w": False, "write": False}
_ONE_READS, _ZERO_READS = {"1": True, "0": False}, {"0": True, "1": False}
# SCSI's READ and WRITE, of 6, 10, 12 and 16 bytes.
_OPCODES = {
    prefix + code: code.endswith("8")
    for code in ("28", "2a", "08", "0a", "8", "a", "a8", "aa", "88", "8a")
    for prefix in ("", "0x")
}
_TICKS_TO_1970 = 116_444_736_000_000_000

Columns = dict[str, object]


def one_device(rows: Sized) -> pa.DictionaryArray:
    """Return a device column for a trace that names no devices."""
    return pa.DictionaryArray.from_arrays(np.zeros(len(rows), np.int32), ["0"])


def _is_read(rows: Rows, column: int, meanings: Mapping[str, bool]) -> Mask:
    read, write = (next(word for word in meanings if meanings[word] is m) for m in (True, False))
    return rows.choice(column, meanings, f"is neither a read ({read}) nor a write ({write})")


def _columns(*values: object) -> Columns:
    return dict(zip(SCHEMA.names, values, strict=False))


@dataclass(frozen=True)
class Layout:
    """A format's column names, and a function that takes rows and each of those columns' index."""

    names: str
    convert: Callable[..., Columns]

    def read(self, text: Text) -> Imported:
        """Import a file of this format as a block trace."""
        return Imported(KIND, self._tables(text))

    def _tables(self, text: Text) -> Iterator[pa.Table]:
        names = self.names.split()
        table = Table(text, len(names), names)
        header = [plain_name(name).replace("_", "") for name in table.header]
        places = list(range(len(names)))
        if all(header.count(name) == 1 for name in names):
            places = [header.index(name) for name in names]
        elif table.width > len(names):
            raise LakemlError(
                f"{text.path}: has {table.width} columns, and this format {len(names)}: "
                "check --format, or map the columns with --format table"
            )
        for place, name in enumerate(header):
            if name in names and places[names.index(name)] != place:
                raise LakemlError(
                    f"{text.path}: the header has {name} in column {place + 1}, and this format "
                    f"in column {names.index(name) + 1}: map the columns with --format table"
                )
        for rows in table:
            yield rows.keep(self.convert(rows, *places))


def _replayed(rows: Rows, device: object, unit: int, *places: int) -> Columns:
    latency, op, size, offset, submit = places
    return _columns(
        rows.integers(submit, unit, rounded=True),
        device,
        rows.integers(offset),
        rows.integers(size),
        _is_read(rows, op, _ONE_READS),
        rows.integers(latency, US, rounded=True),
    )


def _lake_replay(rows: Rows, end: int, *places: int) -> Columns:
    *shared, device = places
    rows.integers(end, rounded=True)
    # Both formats are seven numbers, and FlashNet's last repeats the size.
    sizes = pc.equal(rows.cells(device), rows.cells(shared[2])).to_numpy(zero_copy_only=False)
    sizes &= pc.binary_length(rows.cells(device)).to_numpy() > 2
    rows.reject(device, sizes, "is the size again, as in --format flashnet, and no device")
    return _replayed(rows, rows.names(device), US, *shared)


def _flashnet(rows: Rows, recorded: int, *places: int) -> Columns:
    *shared, done = places
    rows.integers(recorded, rounded=True)
    rows.integers(done)
    return _replayed(rows, one_device(rows), MS, *shared)


def _msr(rows: Rows, *places: int) -> Columns:
    time, host, disk, op, offset, size, response = places
    ticks = rows.integers(time, rounded=True)
    # Nanoseconds since 1601 do not fit 64 bits. An earlier time counts from some other start.
    ticks = np.where(ticks >= _TICKS_TO_1970, ticks - _TICKS_TO_1970, ticks)
    rows.reject(time, np.abs(ticks) > MAX // 100, "is not a Windows file time")
    names = (rows.names(column).cast(pa.string()) for column in (host, disk))
    return _columns(
        ticks * 100,
        pc.ascii_lower(pc.binary_join_element_wise(*names, "_")).dictionary_encode(),
        rows.integers(offset),
        rows.integers(size),
        _is_read(rows, op, WORDS),
        rows.integers(response, 100, rounded=True),
    )


def _without_latency(
    names: str, order: str, time: int, block: int, ops: Mapping[str, bool]
) -> Layout:
    """Describe a format without latencies, given each column's role and the two units."""

    def convert(rows: Rows, *places: int) -> Columns:
        column_of = dict(zip(order.split(), places, strict=True))
        return _columns(
            rows.integers(column_of["time"], time, rounded=True),
            rows.names(column_of["device"]) if "device" in column_of else one_device(rows),
            rows.integers(column_of["offset"], block),
            rows.integers(column_of["size"], block),
            _is_read(rows, column_of["op"], ops),
        )

    return Layout(names, convert)


def _cloudphysics(rows: Rows, version: int, time: int, op: int, size: int, lbn: int) -> Columns:
    rows.integers(version)
    return _columns(
        rows.integers(time, S, rounded=True),
        one_device(rows),
        rows.integers(lbn, SECTOR),
        rows.integers(size),
        _is_read(rows, op, _OPCODES),
    )


def _arc(rows: Rows, sector: int, sectors: int, unused: int, number: int) -> Columns:
    rows.integers(unused)
    return _columns(
        rows.integers(number),
        one_device(rows),
        rows.integers(sector, SECTOR),
        rows.integers(sectors, SECTOR),
        np.ones(len(rows), np.bool_),
    )


def _numbered(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Put each row's position in submit_ns. The file's numbers restart if files were joined."""
    count = 0
    for table in tables:
        yield table.set_column(0, "submit_ns", pa.array(count + np.arange(len(table))))
        count += len(table)


def read_arc(text: Text) -> Imported:
    """Import a trace of the ARC paper (Megiddo and Modha, FAST 2003): reads without times."""
    tables = Layout("sector sectors unused number", _arc).read(text).tables
    return Imported(KIND, _numbered(tables), config={"has_times": False})


_FIVE = "time unused offset size op"
_DISKSIM = "time device offset size op"
LAYOUTS = {
    "lake": _without_latency(_FIVE, _FIVE, US, 1, _ZERO_READS),
    "heimdall": _without_latency(_FIVE, _FIVE, MS, 1, _ONE_READS),
    "lake-replay": Layout("end latency op size offset submit device", _lake_replay),
    "flashnet": Layout("recorded latency op size offset submit done", _flashnet),
    "msr": Layout("timestamp hostname disknumber type offset size responsetime", _msr),
    "alibaba": _without_latency(
        "deviceid opcode offset length timestamp", "device op offset size time", US, 1, WORDS
    ),
    "tencent": _without_latency(
        "timestamp offset size iotype volumeid",
        "time offset size op device",
        S,
        SECTOR,
        _ZERO_READS,
    ),
    "disksim": _without_latency(_DISKSIM, _DISKSIM, 1, SECTOR, _ONE_READS),
    "cloudphysics": Layout("version time op size lbn", _cloudphysics),
}
