"""Reads libCacheSim's binary format oracleGeneral, whose object ids may be addresses or keys."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lakeml.data.importing import Imported
from lakeml.data.numbers import MAX, Ints, Mask
from lakeml.data.text import NO_HINTS, Text
from lakeml.errors import LakemlError
from lakeml.subsystems.blockio.formats import SECTOR, S, one_device
from lakeml.subsystems.blockio.schema import KIND
from lakeml.ui.progress import note

NAME = "oraclegeneral"
RECORD = np.dtype([("seconds", "<u4"), ("id", "<u8"), ("size", "<u4"), ("next_access", "<i8")])
_PAGE = 4096
_UNITS = {"bytes": 1, "sectors": SECTOR, "pages": _PAGE}
_KEYS = "keys"
# libCacheSim's other binary format, lcs, starts with this number.
_LCS_MAGIC = (0x123456789ABCDEF0).to_bytes(8, "little")
_MAX_REQUESTS = 2**48
_MAX_OFFSET = 2**62
_ALIBABA_VOLUMES = 1000

# The unit is detected from this many requests.
_SAMPLE = 100_000
# A request is sequential if it starts where one of this many before it ended.
_LOOKBACK = 4
# A unit needs this many sequential requests, this share of all, and this lead over the next unit.
_MIN_SEQUENTIAL, _MIN_SEQUENTIAL_SHARE, _MIN_LEAD = 10, 0.005, 4
# So many different ids do not share a remainder by chance.
_MIN_DISTINCT = 20

Records = NDArray[np.void]


def read(text: Text, id_unit: str | None = None) -> Imported:
    """Import the file as a block trace. Without ``id_unit``, detect what its object ids are."""
    if text.hints != NO_HINTS:
        raise LakemlError("--separator and --header are for tables, and oracleGeneral is binary")
    if id_unit is not None and id_unit.lower() not in (*_UNITS, _KEYS):
        raise LakemlError(f"--id-unit cannot be {id_unit!r}: give {', '.join(_UNITS)} or {_KEYS}")
    blocks = _requests(text)
    first, count = [], 0
    while count < _SAMPLE and (block := next(blocks, None)):
        first.append(block)
        count += len(block[1])
    if not count:
        return Imported(KIND, ())
    sample = np.concatenate([records for _, records in first])[:_SAMPLE]
    unit = id_unit.lower() if id_unit else _detect_unit(text, sample)
    if unit == _KEYS:
        note("The object ids are taken as keys, so each object gets an arbitrary offset")
    elif not id_unit:
        note(f"The object ids are taken as addresses in {unit}: --id-unit overrides that")
    # A unit that the user states is applied to the ids as they are.
    volume = _volume_number(sample["id"]) if unit == "bytes" and not id_unit else 0
    if volume:
        note(f"Every id is {volume} past a sector's start: that is subtracted as a volume number")
    note("The format does not tell reads from writes, so every request is imported as a read")
    config = {"time_resolution_ns": S, "has_directions": False, "id_unit": unit}
    tables = _tables(text, itertools.chain(first, blocks), unit, volume)
    return Imported(KIND, tables, config=config)


def _requests(text: Text) -> Iterator[tuple[Ints, Records]]:
    """Yield the numbers and the contents of the sound records that ask for any bytes."""
    for first, block in text.records(RECORD.itemsize):
        if first == 1 and block.startswith(_LCS_MAGIC):
            raise LakemlError(
                f"{text.path}: is in libCacheSim's format lcs: "
                "convert it with `traceConv --output-format=oracleGeneral`"
            )
        records = np.frombuffer(block, RECORD)
        numbers = first + np.arange(len(records))
        # This field tells the future, so it serves only to check that these are records.
        future = records["next_access"]
        is_sound = (future >= -1) & (future < _MAX_REQUESTS) | (future == MAX)
        if first == 1 and is_sound.mean() < 0.5:
            raise LakemlError(
                f"{text.path}: does not hold oracleGeneral's records of 24 bytes: check --format, "
                "or if it is compressed end its name with .zst, .gz, .bz2 or .xz"
            )
        _reject(text, numbers, ~is_sound, "its next access is not a request's number")
        # libCacheSim leaves these out too. In a key-value trace they are misses.
        is_empty = is_sound & (records["size"] == 0)
        text.leave_out("empty request", int(numbers[is_empty.argmax()]), int(is_empty.sum()))
        is_kept = is_sound & ~is_empty
        yield numbers[is_kept], records[is_kept]


def _reject(text: Text, numbers: Ints, is_bad: Mask, reason: str) -> None:
    if is_bad.any():
        text.malformed(int(numbers[is_bad.argmax()]), reason, int(is_bad.sum()))


def _count_sequential(sample: Records, unit_bytes: int) -> int:
    """Count the requests that would be sequential if the ids were addresses in this unit."""
    ids, sizes = sample["id"], sample["size"]
    ends, ends_on_unit = ids + sizes // unit_bytes, sizes % unit_bytes == 0
    is_sequential = np.zeros(len(sample), np.bool_)
    for lag in range(1, _LOOKBACK + 1):
        is_sequential[lag:] |= (ids[lag:] == ends[:-lag]) & ends_on_unit[:-lag]
    return int(is_sequential.sum())


def _are_whole_sectors_apart(ids: NDArray[np.uint64]) -> bool:
    return len(np.unique(ids)) >= _MIN_DISTINCT and len(np.unique(ids % SECTOR)) == 1


def _volume_number(ids: NDArray[np.uint64]) -> int:
    """Return the number that libCacheSim added to each byte offset of an Alibaba volume, or 0."""
    if not _are_whole_sectors_apart(ids) or ids[0] % SECTOR == 0:
        return 0
    # Most requests start on a page, which tells volume 1 from volume 513.
    usual = int(np.bincount((ids % _PAGE).astype(np.int64)).argmax())
    return usual if usual < _ALIBABA_VOLUMES else usual % SECTOR


def _detect_unit(text: Text, sample: Records) -> str:
    """Return what the ids are, or raise if the requests do not show it."""
    counts = {unit: _count_sequential(sample, size) for unit, size in _UNITS.items()}
    *_, second, best = sorted(counts, key=counts.__getitem__)
    is_sequential = counts[best] >= max(_MIN_SEQUENTIAL, _MIN_SEQUENTIAL_SHARE * len(sample))
    has_block_sizes = np.mean(sample["size"] % SECTOR == 0) > 0.9
    are_hashes = np.mean(sample["id"] >= _MAX_OFFSET) > 0.25
    if has_block_sizes and is_sequential and counts[best] >= _MIN_LEAD * counts[second]:
        return best
    if not is_sequential and (are_hashes or not has_block_sizes):
        return _KEYS
    if not is_sequential and _are_whole_sectors_apart(sample["id"]):
        return "bytes"
    evidence = ", ".join(f"{count:,} in {unit}" for unit, count in counts.items())
    raise LakemlError(
        f"{text.path}: its object ids could be keys, or addresses in bytes, sectors or pages "
        f"(sequential requests among the first {len(sample):,}: {evidence}): "
        "pass --id-unit bytes, sectors, pages or keys"
    )


def _scatter(keys: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Give each key a page's offset by SplitMix64, so that numbered keys do not look sequential."""
    mixed = keys + 0x9E3779B97F4A7C15
    mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9
    mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EB
    return np.asarray((mixed ^ mixed >> 31) % _MAX_OFFSET // _PAGE * _PAGE, np.uint64)


def _tables(
    text: Text, blocks: Iterable[tuple[Ints, Records]], unit: str, volume: int
) -> Iterator[pa.Table]:
    for numbers, records in blocks:
        if unit == _KEYS:
            offsets = _scatter(records["id"])
        else:
            is_beyond = records["id"] - volume >= _MAX_OFFSET // _UNITS[unit]
            reason = f"its id is no address in {unit} (if the ids are keys, pass --id-unit keys)"
            _reject(text, numbers, is_beyond, reason)
            records = records[~is_beyond]
            offsets = (records["id"] - volume) * _UNITS[unit]
        yield pa.table(
            {
                "submit_ns": records["seconds"].astype(np.int64) * S,
                "device": one_device(records),
                "offset_bytes": offsets.astype(np.int64),
                "size_bytes": records["size"].astype(np.int64),
                "is_read": np.ones(len(records), np.bool_),
            }
        )
