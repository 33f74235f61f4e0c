"""The formats of cache research: ARC's, which has no times, and libCacheSim's oracleGeneral."""

import re
import struct

import numpy as np
import pyarrow as pa
import pytest

import lakeml as api
from lakeml import LakemlError
from lakeml.cli import files
from lakeml.config.loading import compose
from lakeml.data.trace import TraceInfo
from lakeml.subsystems.blockio import reads, scenarios, workloads
from lakeml.subsystems.blockio.params import LabelConfig
from support import SHARED, public

COLUMNS = ["submit_ns", "device", "offset_bytes", "size_bytes", "is_read"]
ARC = b"16 8 0 0\n24 64 50 1\n"
RNG = np.random.default_rng(0)
# Fifty runs of four sequential requests.
SIZES = 4096 * RNG.integers(1, 9, 200)
OFFSETS = 4096 * RNG.integers(2**24, size=50).repeat(4) + SIZES.cumsum() - SIZES
RANDOM_PAGES = RNG.integers(2**24, size=200)
HASHES = RNG.integers(2**64, size=200, dtype=np.uint64)


@pytest.fixture
def load(tmp_path):
    def load(content, format="oracleGeneral", name="in", **flags):
        (tmp_path / name).write_bytes(content)
        files.import_(tmp_path / name, tmp_path / "t.parquet", format, **flags)
        return api.read_trace(tmp_path / "t.parquet")

    return load


def record(id, size, seconds=7, next_access=-1):
    return struct.pack("<IQIq", seconds, id, size, next_access)


def records(ids, sizes=SIZES):
    return b"".join(map(record, ids, np.resize(sizes, len(ids))))


def inspected(path):
    return re.sub(" +", " ", str(api.inspect(path)))


def test_arc_gives_reads_in_order_even_where_files_were_joined(load, monkeypatch):
    monkeypatch.setattr("lakeml.data.text.BLOCK", 30)
    trace = load(ARC * 20, "arc")
    assert list(trace) == COLUMNS and trace.submit_ns.tolist() == list(range(40))
    assert trace[:2].to_numpy().tolist() == [
        [0, "0", 8192, 4096, True],
        [1, "0", 12288, 32768, True],
    ]
    assert trace.attrs["kind"] == "blockio" and trace.attrs["config"] == {"has_times": False}


def test_arc_names_or_counts_a_line_that_is_cut_short(load):
    with pytest.raises(LakemlError, match="line 5: '99 1' has 2 columns, not 4"):
        load(ARC * 2 + b"99 1", "arc")
    assert load(ARC * 2 + b"99 1", "arc", skip_malformed=True).attrs["skipped_lines"] == 1
    with pytest.raises(LakemlError, match="has 5 columns, not 4"):
        load(b"938513000 4 16 8 1\n", "arc")


def test_nothing_takes_the_order_for_times(load, tmp_path, capsys):
    trace, path = load(ARC * 500, "arc"), tmp_path / "t.parquet"
    shown = inspected(path)
    assert "gives only the order" in shown and "0 1,000 100.0% 18 KiB 4 KiB 32 KiB" in shown
    assert "requests/s" not in shown and "linnos" not in shown + capsys.readouterr().err
    with pytest.raises(LakemlError, match="only the order"):
        scenarios._recorded(path, 1, 1, 1 << 30)
    config = compose(["workload=replay", f"trace={path}"])
    with pytest.raises(LakemlError, match="only the order"):
        workloads.recorded(None, config, TraceInfo()).__enter__()
    with pytest.raises(LakemlError, match="no times or latencies"):
        reads.labelled_reads(trace, [], LabelConfig(), 0.3)


@public
def test_arcs_published_trace(load):
    trace = load((SHARED / "block-traces/arc/P3.lis.zst").read_bytes(), "arc", "P3.lis.zst")
    assert (len(trace), trace.size_bytes.sum()) == (238_578, 3_912_296 * 512)


def test_a_record_gives_a_read_and_nothing_of_the_future(load, tmp_path):
    content = record(3, 512, 2**32 - 1, next_access=2) + record(3, 9, next_access=2**63 - 1)
    trace = load(content, id_unit="Sectors")
    assert list(trace) == COLUMNS and trace.attrs["config"]["time_resolution_ns"] == 10**9
    assert trace.to_numpy().tolist() == [
        [(2**32 - 1) * 10**9, "0", 1536, 512, True],
        [7 * 10**9, "0", 1536, 9, True],
    ]
    shown = inspected(tmp_path / "t.parquet")
    assert "whole seconds" in shown and "object ids sectors" in shown and "reads" not in shown


@pytest.mark.parametrize(("unit", "size"), [("bytes", 1), ("sectors", 512), ("pages", 4096)])
def test_sequential_requests_show_the_unit(unit, size, load, monkeypatch):
    monkeypatch.setattr("lakeml.data.text.BLOCK", 100)  # Records then straddle the blocks.
    trace = load(records(OFFSETS // size))
    assert trace.attrs["config"]["id_unit"] == unit
    assert trace.offset_bytes.tolist() == OFFSETS.tolist()


def test_requests_that_were_split_into_pages_are_not_taken_for_sectors(load):
    assert load(records(range(200), 4096)).attrs["config"]["id_unit"] == "pages"


@pytest.mark.parametrize("volume", [0, 5, 777])
@pytest.mark.parametrize("offsets", [OFFSETS, 4096 * RANDOM_PAGES], ids=["runs", "random"])
def test_byte_offsets_lose_the_volume_number_unless_the_unit_is_stated(offsets, volume, load):
    content = records(offsets + volume)
    assert (load(content).offset_bytes == offsets).all()
    assert (load(content, id_unit="bytes").offset_bytes == offsets + volume).all()


@pytest.mark.parametrize(("ids", "sizes"), [(HASHES, 4096), (np.arange(200), 100 + np.arange(200))])
def test_keys_keep_their_identity_and_are_never_neighbours(ids, sizes, load):
    trace = load(records(ids, sizes) * 2)
    first, second = trace.offset_bytes.to_numpy().reshape(2, -1)
    assert trace.attrs["config"]["id_unit"] == "keys" and (first == second).all()
    assert first.min() >= 0 and np.diff(np.sort(first)).min() > 2**32


@pytest.mark.parametrize(
    "content",
    [
        records(RANDOM_PAGES),
        records(OFFSETS[:3]),
        records(OFFSETS // 512) + records(OFFSETS // 4096),
        records(OFFSETS // 512, SIZES // 512),
    ],
    ids=["random", "short", "two units", "sizes in sectors"],
)
def test_an_ambiguous_unit_is_not_guessed(content, load):
    with pytest.raises(LakemlError, match=r"could be keys, or addresses .* pass --id-unit"):
        load(content)


def test_empty_requests_are_counted(load, capsys):
    trace = load(record(1, 512) + record(2, 0) * 2, id_unit="pages")
    assert len(trace) == 1 and trace.attrs["left_out_lines"] == {"empty request": 2}
    assert "2 empty requests (first on record 2)" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (record(1, 512)[:10], "the file ends after 10 of its 24 bytes"),
        (record(1, 512, next_access=-99), "its next access"),
        (record(2**60, 512), "its id is no address in sectors"),
    ],
    ids=["cut", "next access", "id"],
)
def test_a_damaged_record_is_named_or_counted(damage, reason, load, tmp_path, capsys):
    content = records(OFFSETS // 512) + damage
    with pytest.raises(LakemlError, match=f"record 201: {reason}.*--skip-malformed"):
        load(content)
    assert not (tmp_path / "t.parquet").exists()
    assert len(load(content, skip_malformed=True)) == 200
    assert "Skipped 1 malformed record, first record 201" in capsys.readouterr().out


def test_a_compressed_file_is_read_whole_or_refused(load):
    packed = pa.compress(records(OFFSETS), "zstd", asbytes=True)
    assert len(load(packed * 2, name="in.zst")) == 400
    with pytest.raises(LakemlError, match="is damaged"):
        load(packed + packed[:-9], name="in.zst", skip_malformed=True)
    with pytest.raises(LakemlError, match="if it is compressed"):
        load(packed)


@pytest.mark.parametrize(
    ("content", "flags", "reason"),
    [
        (b"", {}, "has no oraclegeneral rows"),
        (ARC * 99, {"skip_malformed": True}, "does not hold oracleGeneral's records"),
        (struct.pack("<Q", 0x123456789ABCDEF0) + bytes(8184), {}, "format lcs"),
        (record(1, 512), {"id_unit": "blocks"}, "--id-unit cannot be 'blocks'"),
        (record(1, 512), {"header": True}, "are for tables"),
        (ARC, {"format": "arc", "id_unit": "pages"}, "goes with --format oracleGeneral"),
    ],
    ids=["empty", "text", "lcs", "unit", "header", "arc"],
)
def test_another_file_or_a_misplaced_flag_is_refused(content, flags, reason, load):
    with pytest.raises(LakemlError, match=reason):
        load(content, **flags)


@public
def test_cloudphysics_reads_the_same_from_its_records_as_from_its_table(load):
    table = load(
        (SHARED / "block-traces/cloudphysics/cloudPhysicsIO.csv").read_bytes(), "cloudphysics"
    )
    fields = (table.offset_bytes // 512, table.size_bytes, table.submit_ns // 10**9)
    assert load(b"".join(map(record, *fields))).equals(table.assign(is_read=True))
