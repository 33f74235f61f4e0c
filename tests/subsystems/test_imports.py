import re

import numpy as np
import pandas as pd
import pytest

import lakeml as api
from lakeml import LakemlError
from lakeml.cli import files
from lakeml.plugins.catalog import TRACE_FORMATS, WEIGHT_FORMATS
from lakeml.subsystems.blockio import blkparse
from support import SHARED, lakeml, public, refusal


@pytest.fixture
def load(tmp_path):
    """Imports a file or a text."""

    def load(source, format, **flags):
        if isinstance(source, str):
            (tmp_path / "in.txt").write_bytes(source.encode())
            source = tmp_path / "in.txt"
        files.import_(source, tmp_path / "t.parquet", format, **flags)
        return api.read_trace(tmp_path / "t.parquet")

    return load


def rows(trace):
    return [tuple(None if pd.isna(x) else x for x in row) for row in trace.itertuples(index=False)]


# A read and a write; the read's submit_ns, device, offset_bytes, size_bytes and latency_ns.
SAMPLES = {
    "lake": ("93.74004 0 8192 4096 0\n99 0 0 512 1\n", (93_740, "0", 8192, 4096)),
    "heimdall": ("223.412 0 8192 4096 1\n224 0 0 512 0\n", (223_412_000, "0", 8192, 4096)),
    "lake-replay": (
        "1683915132773313,1319,1,4096,8192,1683915132771993,2\n9,1,0,512,0,8,1\n",
        (1_683_915_132_771_993_000, "2", 8192, 4096, 1_319_000),
    ),
    "flashnet": (
        "0.000,114,1,4096,8192,0.172,4096\n0.000,9,0,512,0,0.105,512\n",
        (172_000, "0", 8192, 4096, 114_000),
    ),
    "msr": (  # 128166372003061629 is 2007-02-22T17:00:00.3061629Z.
        "128166372003061629,hm,1,Read,8192,4096,5806\n128166372003061630,hm,1,Write,0,512,9\n",
        (pd.Timestamp("2007-02-22T17:00:00.3061629").value, "hm_1", 8192, 4096, 580_600),
    ),
    "alibaba": (
        "7,R,8192,4096,1577808000000626\n3,W,0,512,1577808000000627\n",
        (1_577_808_000_000_626_000, "7", 8192, 4096),
    ),
    "tencent": (
        "1538323200,16,8,0,1063\n1538323201,0,1,1,1063\n",
        (1_538_323_200 * 10**9, "1063", 8192, 4096),
    ),
    "disksim": ("938513000 4 16 8 1\n938828000 3 0 1 0\n", (938_513_000, "4", 8192, 4096)),
    "cloudphysics": (
        "1,5633898,28,4096,16\n1,5633899,2a,512,0\n",
        (5_633_898 * 10**9, "0", 8192, 4096),
    ),
    "blkparse": (
        "8,16 0 1 0.000005462 40 D RS 16 + 8 [a b]\n8,16 0 2 1.5 0 C RS 16 + 8 [0]\n"
        "8,16 0 3 1.6 40 D W 0 + 1 [dd]\n",
        (5462, "8,16", 8192, 4096, 1_499_994_538),
    ),
}


@pytest.mark.parametrize("format", SAMPLES)
def test_a_format_gives_its_units_however_the_file_is_saved(format, load):
    text, (*first, size) = SAMPLES[format][0], SAMPLES[format][1][:4]
    trace = load(text, format)
    assert rows(trace)[0] == (*first, size, True, *SAMPLES[format][1][4:])
    assert trace.is_read.tolist() == [True, False] and trace.attrs["kind"] == "blockio"

    line = text.splitlines()[0]
    header = "Dev CPU Seq Time" if format == "blkparse" else re.sub("[^, ]+", "Name", line)
    saved = f"\ufeff{header}\n{text.swapcase()}".replace("\n", "\r\n\r\n")
    assert rows(load(saved, format.upper())) == rows(trace)
    if format != "blkparse":
        as_one_cell = text if "," in text else re.sub(".+", r'"\g<0>"', text)
        assert rows(load(f"Monday\n\n{as_one_cell}", format)) == rows(trace)


@pytest.mark.parametrize("format", SAMPLES)
def test_a_malformed_line_is_named_or_counted(format, load, tmp_path, capsys):
    text = SAMPLES[format][0]
    count, line = text.count("\n"), text.splitlines()[0]
    bad = f"{text}\n{re.sub('16|8192', '1x', line)}\n{line[:9]}\n"
    (tmp_path / "t.parquet").write_text("kept")
    with pytest.raises(LakemlError, match=f"in.txt, line {count + 2}: .*--skip-malformed"):
        load(bad, format)
    assert (tmp_path / "t.parquet").read_text() == "kept" and len(list(tmp_path.iterdir())) == 2

    trace = load(bad, format, skip_malformed=True)
    assert f"Skipped 2 malformed lines, first line {count + 2}" in capsys.readouterr().out
    assert trace.attrs["skipped_lines"] == 2 and rows(trace) == rows(load(text, format))


@pytest.mark.parametrize(
    ("text", "format", "reason"),
    [
        (SAMPLES["flashnet"][0], "lake-replay", "as in --format flashnet"),
        (SAMPLES["lake-replay"][0], "flashnet", "too large: check --format"),
        (SAMPLES["lake"][0], "msr", "has 5 columns, not 7"),
        ("1 0 0 512 2\n", "lake", r"neither a read \(0\) nor a write \(1\)"),
        ("1 0 0 4.096 0\n", "lake", "not a whole number"),
        ("#DIV/0!,R,0,512,1\n1,R,0,512,2\n", "alibaba", "line 1: '#DIV/0!'"),
        ("a size b c d\n1 0 0 512 0\n", "lake", "header has size in column 2"),
        ("a b c d e f\n1 0 0 512 0 0\n", "lake", "has 6 columns, and this format 5"),
    ],
)
def test_the_wrong_format_is_not_misread(text, format, reason, load):
    with pytest.raises(LakemlError, match=reason):
        load(text, format)


def test_a_header_with_the_formats_names_places_the_columns(load):
    trace = load("LBN,Size,remark,Op,Time,Version\n16,4096,x,0x28,2,1\n", "cloudphysics")
    assert rows(trace) == [(2 * 10**9, "0", 8192, 4096, True)]
    assert set(load("1.0,R,0,1,1\n1,W,0,1,2\n", "alibaba").device) == {"1"}


def test_devices_keep_their_names_across_blocks(load, monkeypatch):
    monkeypatch.setattr("lakeml.data.text.BLOCK", 100)
    devices = [str(i * 7 % 23) for i in range(100)]
    trace = load("".join(f"{name},R,0,512,1\n" for name in devices), "alibaba")
    assert trace.device.tolist() == devices


def events(*lines):
    return "".join(f"  8,0  1 {i} {i}.000000000 77  {line}\n" for i, line in enumerate(lines))


TRAILER = """CPU1 (8,0):
 Reads Queued:           2,        8KiB  Writes Queued:           1,        4KiB
 Read Dispatches:        2,        8KiB  Write Dispatches:        1,        4KiB
 Reads Requeued:         0               Writes Requeued:         0
 Reads Completed:        2,        8KiB  Writes Completed:        1,        4KiB
 Read Merges:            0,        0KiB  Write Merges:            0,        0KiB
 Read depth:             2               Write depth:             1
 IO unplugs:             1               Timer unplugs:           0

Throughput (R/W): 0KiB/s / 0KiB/s
Events (8,0): 13 entries
Skips: 0 forward (0 -   0.0%)
Input file sda.blktrace.1 added
"""


def test_blkparse_pairs_each_issue_with_its_completion(load):
    text = events(
        *("C R 0 + 8 [0]", "Q R 0 + 8 [a]", "D R 0 + 8 [a]", "D RA 0 + 8 [a]", "C R 0 + 8 [0]"),
        *("D FWS 8 + 8 [b]", "R FWS 8 + 8 [0]", "D FWS 8 + 8 [b]", "C WS 8 + 8 (   12) [0]"),
        *("D FN [b]", "D DS 0 + 64 [trim]", "D R 36 (12 00 ..) [scsi_id]", "m N cfq77 idle"),
    )
    assert rows(load(text + TRAILER, "blkparse")) == [
        (2 * 10**9, "8,0", 0, 4096, True, 2 * 10**9),
        (3 * 10**9, "8,0", 0, 4096, True, None),
        (5 * 10**9, "8,0", 4096, 4096, False, None),
        (7 * 10**9, "8,0", 4096, 4096, False, 10**9),
    ]


@pytest.mark.parametrize("start", "DQ")
@pytest.mark.parametrize("error", ["65531", "-5", "5"])
def test_blkparse_gives_a_failed_request_no_latency(start, error, load, capsys):
    request = f"{start} R 0 + 8 [a]"
    trace = load(events(request, f"C R 0 + 8 [{error}]", request, "C R 0 + 8 [0]"), "blkparse")
    assert [row[-1] for row in rows(trace)] == [None, 10**9]
    assert "1 of the requests completed with an error" in capsys.readouterr().err


def test_blkparse_times_a_device_without_issues_from_its_queueing(load, capsys):
    mapper = events(
        *("Q R 0 + 8 [a]", "Q FWS [a]", "Q W 64 + 32 [a]", "X W 64 / 80 [a]", "C R 0 + 8 [0]"),
        *("C W 64 + 16 [0]", "C W 80 + 16 [0]", "Q R 8 + 8 [a]"),
    ).replace("8,0", "253,0")
    disk = events("Q R 0 + 8 [a]", "Q R 8 + 8 [a]", "D R 0 + 16 [a]", "C R 0 + 16 [0]")
    lines = sorted((disk + mapper).splitlines(), key=lambda line: float(line.split()[3]))
    trace = load("\n".join(lines), "blkparse")
    assert rows(trace) == [
        (0, "253,0", 0, 4096, True, 4 * 10**9),
        (2 * 10**9, "8,0", 0, 8192, True, 10**9),
        (2 * 10**9, "253,0", 32768, 16384, False, 4 * 10**9),
        (7 * 10**9, "253,0", 4096, 4096, True, None),
    ]
    assert trace.attrs["left_out_lines"] == {"flush, discard or SCSI command": 1}
    assert "no D lines for 253,0\n" in capsys.readouterr().err


def test_blkparse_without_completions_has_no_latencies(load, capsys):
    assert "latency_ns" not in load(events("D R 0 + 8 [a]", "D W 8 + 8 [a]"), "blkparse")
    assert "experiment=linnos trace=" in capsys.readouterr().err


def test_blkparse_holds_only_a_window_of_requests(load, monkeypatch):
    for name, value in {"WINDOW": 8, "_BATCH": 4, "_CAPACITY": 32, "_BUCKETS": 4}.items():
        monkeypatch.setattr(blkparse, name, value)
    monkeypatch.setattr("lakeml.data.text.BLOCK", 100)
    lines = [line for i in range(200) for line in (f"D R {i + 3} + 1 [a]", f"C R {i} + 1 [0]")]
    trace = load(events("D W 0 + 1 [a]", *lines, "C W 0 + 1 [0]"), "blkparse")
    assert trace.offset_bytes.tolist() == [0, *range(3 * 512, 203 * 512, 512)]
    assert trace.latency_ns.fillna(0).tolist() == [0, *[7 * 10**9] * 197, 0, 0, 0]


OWN = "Time,Disk,Kind,LBA,KB,Done,Job\n1.5,sda,GET,16,4,1.75,007\n2,sdb,put,0,0.5,,x\n"
MAPPING = ["submit=time:ms", "device=Disk", "op=3", "offset=LBA:sectors", "size=KB:KiB"]


def test_a_mapping_names_columns_units_and_ops(load):
    column = [*MAPPING, "complete=Done:ms", "job=Job"]
    trace = load(OWN, "table", column=column, read=["get"], write=["PUT"])
    assert rows(trace) == [
        (1_500_000, "sda", 8192, 4096, True, 250_000, "007"),
        (2_000_000, "sdb", 0, 512, False, None, "x"),
    ]


def test_a_header_with_fields_and_units_needs_no_mapping(load):
    clean = load(SAMPLES["msr"][0], "msr")
    assert rows(load(clean.to_csv(index=False), "table")) == rows(clean)
    text = "Submit (ISO),Op,Size,Latency (µs)\n1970-01-01T01:00:01.5+01:00,Read,512,7\n"
    assert rows(load(text, "table")) == [(1_500_000_000, "0", 0, 512, True, 7000)]


@pytest.mark.parametrize(
    ("column", "reason"),
    [
        (["submit=Time", *MAPPING[1:]], r"unit of column 1 \(Time\) is not known"),
        ([*MAPPING[:3], "size=KB"], r"unit of column 5 \(KB\) is not known"),
        (["submit=Tim:ms"], "did you mean Time"),
        (["submit=8:ms"], "has no column 8"),
        (["submt=Time:ms"], "did you mean submit"),
        (["submit"], "write FIELD=COLUMN"),
        ([*MAPPING, "op=Job"], "op is given twice"),
        (MAPPING[:2], "needs size and op"),
        (MAPPING, "line 2: 'GET' in column 3 .*--read"),
        (["submit=Time:iso", *MAPPING[1:]], "line 2: '1.5' in column 1 .* is not a time like"),
    ],
)
def test_a_mapping_is_never_guessed(column, reason, load):
    with pytest.raises(LakemlError, match=reason):
        load(OWN, "table", column=column)


def test_biosnoops_output_is_a_block_trace(load, tmp_path, capsys):
    line = "{:<11} {:<14} {:<7} {:<9} {} {:<10} {:<7} {:>7}\n".format
    text = line("TIME(s)", "COMM", "PID", "DISK", "T", "SECTOR", "BYTES", "LAT(ms)")
    text += line("0.500000", "Web Content", 7, "vda", "R", 16, 4096, "0.25")
    text += "Possibly lost 3 samples\n" + line("0.750000", "", 0, "vda", "W", 0, 512, "1.50")
    column = ["complete=TIME(s)", "latency=LAT(ms)", "op=T", "size=BYTES", "offset=SECTOR:sectors"]
    assert rows(load(text, "table", column=[*column, "task=COMM"])) == [
        (499_750_000, "0", 8192, 4096, True, 250_000, "Web Content"),
        (748_500_000, "0", 0, 512, False, 1_500_000, None),
    ]
    assert "1 header (line 1), 1 lost-events warning (line 3)" in capsys.readouterr().err
    assert "lost-events warning: 1" in str(api.inspect(tmp_path / "t.parquet"))


def test_the_flags_settle_an_ambiguous_table(tmp_path):
    (path := tmp_path / "t.txt").write_text("8,16 R\n8,32 W\n")
    command = ["import", path, "--format=table", "-o", out := tmp_path / "t.parquet"]
    assert "pass --separator comma or --separator space" in refusal(*command)
    lakeml(*command, "--separator", "space", "--no-header")
    assert rows(api.read_trace(out)) == [("8,16", "R"), ("8,32", "W")]


def test_any_other_table_keeps_its_columns(load, capsys):
    text = f"n;x;ok;euro;address\n{2**62 + 1};1;TRUE;1,5;{2**64 - 1}\n;2.5;false;2,5;1\n"
    trace = load(text, "table")
    assert trace.attrs["kind"] == "table"
    assert rows(trace) == [
        (2**62 + 1, 1.0, True, "1,5", str(2**64 - 1)),
        (None, 2.5, False, "2,5", "1"),
    ]
    assert "Keeping column 4 (euro) as text" in capsys.readouterr().err


@public
@pytest.mark.parametrize(
    ("source", "format", "count", "reads"),
    [
        ("block-traces/linnos5/msr.cut.per_10k.rw_20_80.105.trace", "heimdall", 10_000, 2020),
        ("block-traces/linnos5/hacktest.trace", "lake", 10_013, 6927),
        ("block-traces/blkparse/evelii-nvme-sample.txt", "blkparse", 1694, 1694),
        ("block-traces/cloudphysics/cloudPhysicsIO.csv", "cloudphysics", 113_872, 46_974),
        ("block-traces/disksim/tpcc-small.trace", "disksim", 6999, 4381),
        ("io-latency/flashnet/rw_60_40.490.trace", "flashnet", 50_000, 30_012),
        ("io-latency/lake-replayer/TrainTraceOutput_baseline.data", "lake-replay", 20_000, 2789),
    ],
)
def test_public_block_traces(source, format, count, reads, load, capsys):
    trace = load(SHARED / source, format)
    assert (len(trace), trace.is_read.sum()) == (count, reads)
    assert trace.notna().all(axis=None) and "Impossible" not in capsys.readouterr().err
    assert ("latency_ns" in trace) == (format in ("blkparse", "flashnet", "lake-replay"))


@public
def test_mllbs_raw_rows_give_its_processed_ones_and_are_found_impossible(load, capsys):
    raw = load(SHARED / "mllb/raw_tag1.csv", "mllb")
    assert "delta_ns is negative in 920 of 1,091 rows (84.3%)" in capsys.readouterr().err
    processed = load(SHARED / "mllb/post_tag1.csv", "mllb")
    assert "Impossible: src_load is 0" in capsys.readouterr().err
    data = api.dataset(processed, "mllb")
    assert len(data.train) + len(data.validation) + len(data.test) == 672
    names = [*data.features, "migration"]  # MLLB's file keeps the throttled calls.
    np.testing.assert_allclose(raw[raw.p_running == 0][names], processed[names])


def test_mllb_needs_its_header(load):
    for text, reason in (("1,2\n", "has no header"), ("delta_hot,x\n1,2\n", "no column cpu_idle")):
        with pytest.raises(LakemlError, match=reason):
            load(text, "mllb")


def test_inspect_sums_up_a_block_trace_and_finds_the_impossible(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("lakeml.data.trace._GROUP_BYTES", 1)
    count = np.arange(4000)
    columns = {"submit_ns": count * 10**6, "device": np.where(count < 3000, "sda", "\x1b[2J")}
    columns |= {"offset_bytes": 0, "size_bytes": 4096, "is_read": count % 3 == 0}
    trace = pd.DataFrame(columns | {"latency_ns": (count // 3 + 1) * 1000})
    trace.loc[[3500, 3900], "latency_ns"], trace.loc[3999, "size_bytes"] = -1, 0
    api.write_trace(trace, path := tmp_path / "t.parquet")
    files.inspect(path)
    shown = re.sub(" +", " ", capsys.readouterr().out)
    assert "sda 3,000 33.3% 2.999 s 1,000.3 4 KiB" in shown
    assert "sda 1,000 reads 500 us 900 us 990 us 999 us 1 ms" in shown
    assert "latency_ns is negative in 2 of 4,000 rows (0.1%), first in row 3,501" in shown
    assert "size_bytes is 0 in 1 of" in shown and "\x1b" not in shown

    for part in (
        trace[:9].drop(columns="latency_ns"),
        trace[:9].assign(latency_ns=np.nan),
        trace[:0],
    ):
        api.write_trace(part, path)
        files.inspect(path)
        shown = capsys.readouterr().out
        assert "nothing found" in shown and "experiment=linnos trace=" in shown


def test_the_command_reads_a_pipe_and_its_help_lists_every_format(tmp_path):
    out = tmp_path / "t.parquet"
    flags = ["--format", "table", "-o", out, *(f"--column={flag}" for flag in MAPPING)]
    done = lakeml("import", "/dev/stdin", *flags, "--read", "get", "--write", "put", input=OWN)
    assert done.stdout == f"Wrote 2 rows to {out}\n" and "Leaving out column 6" in done.stderr
    assert "lakeml import FILE" in refusal("inspect", __file__)
    assert {*TRACE_FORMATS, *WEIGHT_FORMATS} <= set(
        re.findall(r"[\w-]+", lakeml("import", "--help").stdout)
    )


@pytest.mark.parametrize(
    ("format", "flags", "reason"),
    [
        ("lake", {"column": ["op=1"]}, "go with --format table"),
        ("lake", {"quantize": "int8"}, "are for weights"),
        ("blkparse", {"header": True}, "are for tables"),
        ("pin", {"separator": "comma"}, "is not needed for pin"),
        ("lake", {"separator": "ab"}, "cannot be the separator"),
        ("kml-weights", {"skip_malformed": True}, "is for traces"),
    ],
)
def test_a_flag_is_never_ignored(format, flags, reason, load):
    with pytest.raises(LakemlError, match=reason):
        load(SAMPLES["lake"][0], format, **flags)
