"""The separator and the header of a text table, and the columns that tracing tools print."""

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from lakeml import LakemlError
from lakeml.data.cells import Table
from lakeml.data.text import Hints, Text


def read(folder, content, skip=False, **hints):
    """Return the header and the rows, each with | between its cells, and the Text."""
    (path := folder / "t.txt").write_text(content, "utf-8")
    table = Table(text := Text(path, skip, Hints(**hints)))
    rows = []
    for part in table:
        kept = part.keep({str(i): part.cells(i) for i in range(table.width)})
        rows += ["|".join(row.values()) for row in kept.to_pylist()]
    counted = len(rows) + text.skipped + sum(text.left_out.values())
    assert counted == sum(bool(line.strip()) for line in content.split("\n"))
    return "|".join(table.header), rows, text


@pytest.mark.parametrize(
    ("content", "header", "rows"),
    [
        ("dev op n\n254,16 R 1\n8,0 W 2\n", "dev|op|n", ["254,16|R|1", "8,0|W|2"]),
        ("0.5 254,16 R\n0.7 8,0 W\n", "", ["0.5|254,16|R", "0.7|8,0|W"]),
        ("DEV OP\n254,16 R\n", "DEV|OP", ["254,16|R"]),
        ("T MAJ,MIN N\n1 8,0 5\n2 8,16 6\n", "T|MAJ,MIN|N", ["1|8,0|5", "2|8,16|6"]),
        ("n flags\n1 a|b;c\n2 a|b;d\n", "n|flags", ["1|a|b;c", "2|a|b;d"]),
        ("size,took\n5,100 ms\n6,200 ms\n", "size|took", ["5|100 ms", "6|200 ms"]),
        ("n,note\n1,a; b\n2,c; d\n", "n|note", ["1|a; b", "2|c; d"]),
        ("1,2,a;b\n3,4,c;d\n", "", ["1|2|a;b", "3|4|c;d"]),
        ("1,5;2,5\n3,5;4,5\n", "", ["1,5|2,5", "3,5|4,5"]),
        ("1\t5 min\n2\t6 min\n", "", ["1|5 min", "2|6 min"]),
        ("My trace\n2024-01-31 10:00:00,5\n", "", ["2024-01-31 10:00:00|5"]),
        ('n comm\n1 "a b"\n', "n|comm", ["1|a b"]),
        ("latency (us)\n5\n6\n", "latency (us)", ["5", "6"]),
        ("time (ms) op\n5 R\n", "time (ms)|op", ["5|R"]),
        # A first row that has no plain number is still a row.
        ("0x10,R\n0x20,W\n", "", ["0x10|R", "0x20|W"]),
        ("ffff8881a0,R\n7ffe10a8,W\n", "", ["ffff8881a0|R", "7ffe10a8|W"]),
        (
            "2024-01-31T10:00Z,a\n2024-01-31T10:01Z,b\n",
            "",
            ["2024-01-31T10:00Z|a", "2024-01-31T10:01Z|b"],
        ),
        ("sda,NA\nsdb,5\n", "", ["sda|NA", "sdb|5"]),
        ("a,4k\nb,8k\n", "", ["a|4k", "b|8k"]),
        ("a,true\nb,false\n", "", ["a|true", "b|false"]),
        ("sda,R\nsdb,W\nsdc,R\n", "", ["sda|R", "sdb|W", "sdc|R"]),
        ("lost,R\n5,R\n6,W\n", "", ["lost|R", "5|R", "6|W"]),
        ("Firefox 12 read\nChrome 13 write\n", "", ["Firefox|12|read", "Chrome|13|write"]),
        ("1,2\n-,-\nNA,NA\n", "", ["1|2", "NA|NA"]),
        ("p50,99th,#\n1,2,3\n", "p50|99th|#", ["1|2|3"]),
        ("#,size\n1,2\n", "#|size", ["1|2"]),
        # A title may have as many words as the table has columns, and numbers or commas in it.
        ("Recording disk requests.\nt op n\n1 R 2\n", "t|op|n", ["1|R|2"]),
        ("Recording disk requests\nt op n\n1 R 2\n", "t|op|n", ["1|R|2"]),
        ("Watching 3 disks\ncomm pid file\ndd 1 a\n", "comm|pid|file", ["dd|1|a"]),
        ("BLOCK IO TRACE\nt op n\n1 R 2\n", "t|op|n", ["1|R|2"]),
        ("Disks, by time\nt op n\n1 R 2\n", "t|op|n", ["1|R|2"]),
        ("Attaching 3 probes...\ndd 1 a\ncp 2 b\n", "", ["dd|1|a", "cp|2|b"]),
        ("Disk,sda\nDate,2024\n\nt,op,n\n1,R,2\n", "t|op|n", ["1|R|2"]),
        # These only come close to the files that are refused as ambiguous.
        ("addr,op\n12c0,W\n1f00,R\n", "addr|op", ["12c0|W", "1f00|R"]),
        ("size,T\n4k,W\n8k,R\n", "size|T", ["4k|W", "8k|R"]),
        ("cpu,timeout\ncpu0,1\ncpu1,2\n", "cpu|timeout", ["cpu0|1", "cpu1|2"]),
        ("a,b\nc,1\nd,2\n", "a|b", ["c|1", "d|2"]),
        ("acc,read,write\n1e3,2,3\n", "acc|read|write", ["1e3|2|3"]),
        ("sda,50,90,99\nsdb,12,34,90\n", "", ["sda|50|90|99", "sdb|12|34|90"]),
        ("disk,12,34,90\nnet,1,2,3\n", "", ["disk|12|34|90", "net|1|2|3"]),
        ("Latency\n1.5,2\n2,25\n", "", ["1.5|2", "2|25"]),
        ("1,5\n2,25\n", "", ["1|5", "2|25"]),
        # Any remark above the rows may be the header.
        ("# y x\n# recorded on monday\n1 2\n", "y|x", ["1|2"]),
        ("# y,x\n# recorded monday\n1,2\n", "y|x", ["1|2"]),
        ("# t op n\n# recorded monday\n1 R 2\n", "t|op|n", ["1|R|2"]),
        ("# made by hand\n# t op n\n1 R 2\n", "t|op|n", ["1|R|2"]),
        ("# Disk trace\n# host: alpha\n# time size\n# ms bytes\n1 2\n", "time|size", ["1|2"]),
        ("# one remark\n# another remark\ny x\n1 2\n", "y|x", ["1|2"]),
    ],
)
def test_a_file_has_one_dialect(content, header, rows, tmp_path):
    assert read(tmp_path, content)[:2] == (header, rows)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ("254,16 R\n8,0 W\n", "--separator comma or --separator space"),
        ("1,idle;2\n3,busy;4\n", "--separator semicolon or --separator comma"),
        ("disk,op\nsda,read\n", "--header or --no-header"),
        ("1,2\n3,4\n5;6\n", "line 3: '5;6' has 1 column, not 2"),
        ("a,b,c\n1,2\n3,4\n", "line 2: '1,2' has 2 columns, not 3"),
        ("5,6\n1,2,3\n4,5,6\n", "line 1: '5,6' has 2 columns, not 3"),
        ("R 16\n1 R 8\n2 W 9\n", "line 1: 'R 16' has 2 columns, not 3"),
        ("t op n\n1 R 8\n2 W 9 3 R 7\n4 R 1\n", "line 3: .* has 6 columns, not 3"),
    ],
)
def test_an_ambiguous_file_is_refused_with_the_option_to_pass(content, reason, tmp_path):
    with pytest.raises(LakemlError, match=reason):
        read(tmp_path, content)


@pytest.mark.parametrize(
    "content",
    [
        "sda,R,timeout\nsdb,W,300\nsdc,W,200\n",
        "nvme0n1,failed,failed\nnvme1n1,300,4\nnvme2n1,200,5\n",
        "ffab,R\n12c0,W\n1f00,W\n",
        "ffab,cold\n12c0,hot\n1f00,hot\n",
        "ffab\n12c0\n1f00\n",
        "beef load\n12c0 store\n1f00 store\n",
        "bash,R\n7z,W\n2to3,W\n",
        "disk,50,90,99\nsda,120,340,900\nsdb,100,300,800\n",
        "job 50 99.9\nycsb 120 340\ntpcc 100 300\n",
        "disk,4096,8192,16384\nsda,120,340,900\nsdb,100,300,800\n",
    ],
)
def test_a_first_line_that_may_be_a_header_or_a_row_needs_a_hint(content, tmp_path):
    with pytest.raises(LakemlError, match=r"line 1 could be .*--header or --no-header"):
        read(tmp_path, content)
    first, *rest = content.replace(",", "|").replace(" ", "|").splitlines()
    assert read(tmp_path, content, header=True)[:2] == (first, rest)
    assert read(tmp_path, content, header=False)[:2] == ("", [first, *rest])


@pytest.mark.parametrize(
    ("content", "name", "rows"),
    [
        ("latency\n1,5\n2,25\n", "comma", ["1|5", "2|25"]),
        ("Read latency (ms)\n-1,5\n2,25\n", "comma", ["-1|5", "2|25"]),
        ("bytes\n1,234,567\n2,000,000\n", "comma", ["1|234|567", "2|000|000"]),
        ("bytes\n1 234\n12 345\n", "space", ["1|234", "12|345"]),
    ],
)
def test_one_column_of_numbers_is_not_silently_split(content, name, rows, tmp_path):
    for header in (None, True):
        with pytest.raises(LakemlError, match=f"one number under the header .*--separator {name}"):
            read(tmp_path, content, header=header)
    assert read(tmp_path, content, separator=Hints.parse(name, None).separator)[:2] == ("", rows)


def test_two_remarks_that_may_be_the_header_need_a_hint(tmp_path):
    content = "# y x\n# recorded monday\n1 2\n"
    with pytest.raises(
        LakemlError, match=r"lines 1 and 2 could each be .*--header if it is line 2"
    ):
        read(tmp_path, content)
    assert read(tmp_path, content, header=True)[:2] == ("recorded|monday", ["1|2"])
    assert read(tmp_path, content, header=False)[:2] == ("", ["1|2"])


@pytest.mark.parametrize("header", [None, True])
def test_a_header_never_makes_a_table_narrower_than_its_format(header, tmp_path):
    (path := tmp_path / "t.txt").write_text("some\nwords\n")
    table = Table(Text(path, False, Hints(header=header)), 2, ["time", "size"])
    with pytest.raises(LakemlError, match="line 1: 'some' has 1 column, not 2"):
        [rows.keep({"size": rows.integers(1)}) for rows in table]


def test_hints_override_detection(tmp_path):
    assert read(tmp_path, "5,100 ms\n", separator=",")[:2] == ("", ["5|100 ms"])
    assert read(tmp_path, "disk,op\nsda,R\n", header=True)[:2] == ("disk|op", ["sda|R"])
    assert read(tmp_path, "a,b\n1,2\n", header=False)[:2] == ("", ["a|b", "1|2"])
    assert read(tmp_path, "Sizes\nk,4,8\na,1,2\n", header=True)[:2] == ("k|4|8", ["a|1|2"])
    assert [Hints.parse(name, None).separator for name in ("TAB", r"\t", ":")] == ["\t", "\t", ":"]


TOOLS = {
    "a bcc tool": (
        """\
Tracing file operations slower than 10 ms
TIME     COMM           PID    T BYTES   LAT(ms) FILENAME
06:35:01 cron           164    R 1249      16.05 auth
06:35:02 Web Content    2576   W 4096     110.62 my notes.txt
06:35:02 Pool 1         77     R 12        10.00 a
Possibly lost 12 samples
06:35:03                9      S 0         11.50 two words
06:35:03 Web Content    2576   S 0         12.00
06:35:04 a name that is too long 31     R 5         13.00 b
^C06:35:05 dd             8      W 512       14.00 c
""",
        "TIME|COMM|PID|T|BYTES|LAT(ms)|FILENAME",
        [
            "06:35:01|cron|164|R|1249|16.05|auth",
            "06:35:02|Web Content|2576|W|4096|110.62|my notes.txt",
            "06:35:02|Pool 1|77|R|12|10.00|a",
            "06:35:03||9|S|0|11.50|two words",
            "06:35:03|Web Content|2576|S|0|12.00|",
            "06:35:04|a name that is too long|31|R|5|13.00|b",
            "06:35:05|dd|8|W|512|14.00|c",
        ],
    ),
    "bpftrace": (
        """\
Attaching 3 probes...
TIME(ms)   PID   ARGS
24         3466  ls -l 2024
3170       3467  sh -c "a, b"
^C

@start[8, 0]: 91
@bytes:
[4K, 8K)     3 |@@@@      |
""",
        "TIME(ms)|PID|ARGS",
        ["24|3466|ls -l 2024", '3170|3467|sh -c "a, b"'],
    ),
    "vmstat": (
        """\
procs ---memory--- -----timestamp-----
 r  b   swpd  free                 UTC
 5  0      0  2386 2026-03-01 08:09:13
procs ---memory--- -----timestamp-----
 r  b   swpd  free                 UTC
12  0      0 238633 2026-03-01 08:09:14
""",
        "r|b|swpd|free|UTC",
        ["5|0|0|2386|2026-03-01 08:09:13", "12|0|0|238633|2026-03-01 08:09:14"],
    ),
    "iostat": (
        """\
Linux 6.12.0 (vm) \t03/01/26 \t_x86_64_\t(2 CPU)

03/01/26 11:59:59 AM
avg-cpu:  %user   %nice   %idle
          54.27    5.28   31.26

Device             tps    kB_read/s
vda             237.07      3442.19

03/01/26 12:00:00 PM
avg-cpu:  %user   %nice   %idle
           1.50    0.00   98.50

Device             tps    kB_read/s
vda              15.00       240.00
""",
        "Device|tps|kB_read/s",
        ["vda|237.07|3442.19", "vda|15.00|240.00"],
    ),
    "iostat -c": (
        "avg-cpu:  %user   %idle\n          54.27   31.26\n\n" * 2,
        "%user|%idle",
        ["54.27|31.26"] * 2,
    ),
    "pidstat": (
        """\
Linux 6.12.0 (vm) \t03/01/26 \t_x86_64_\t(2 CPU)

08:09:15 AM   UID       PID    %usr  Command
08:09:16 AM     0     15780   10.89  apt-get

08:09:16 AM   UID       PID    %usr  Command
08:09:17 AM  1000         7    1.00  tmux: server

Average:      UID       PID    %usr  Command
Average:        0     15780    5.97  apt-get
""",
        "time|UID|PID|%usr|Command",
        ["08:09:16 AM|0|15780|10.89|apt-get", "08:09:17 AM|1000|7|1.00|tmux: server"],
    ),
    "pidstat -h": (
        "# Time        PID    %usr\n08:09:18      157    0.50\n\n" * 2,
        "Time|PID|%usr",
        ["08:09:18|157|0.50"] * 2,
    ),
    "names with spaces": (
        "Disk   Queue depth Mounted on\nvda              4 /\nvdb             32 /mnt/data\n",
        "Disk|Queue depth|Mounted on",
        ["vda|4|/", "vdb|32|/mnt/data"],
    ),
    "a header that is out of line": (
        "PID COMM PORT\n39410 dig             53\n"
        "39401 dig            853\n39408 Net Thread      80\n",
        "PID|COMM|PORT",
        ["39410|dig|53", "39401|dig|853", "39408|Net Thread|80"],
    ),
    "text that is aligned on the right": (
        "        COMM   PID\n          dd     7\n Web Content    81\n",
        "COMM|PID",
        ["dd|7", "Web Content|81"],
    ),
}


@pytest.mark.parametrize("tool", TOOLS)
def test_a_tools_output_is_read_as_it_is_printed(tool, tmp_path, monkeypatch):
    content, header, rows = TOOLS[tool]
    assert read(tmp_path, content)[:2] == (header, rows)
    # Far below the lines that decide the dialect, the banners and headers are still known.
    monkeypatch.setattr("lakeml.data.text.BLOCK", 1000)
    assert read(tmp_path, content * 120)[:2] == (header, rows * 120)


@pytest.mark.parametrize(
    "line",
    [
        "06:35:09 dd             8      W 51",
        "06:35:09 dd 8 W 14.00 c",
        "06:35:09 dd             8      W 512 7     14.00 c",
        "Segmentation fault",
    ],
)
def test_a_damaged_line_among_aligned_ones_is_malformed(line, tmp_path):
    content, _, rows = TOOLS["a bcc tool"]
    _, actual, text = read(tmp_path, f"{content}{line}\n", skip=True)
    assert (actual, text.skipped) == (rows, 1)


NAMES = st.from_regex(r"[g-m]{1,4}( [g-m]{1,3}| [0-9]){0,2}", fullmatch=True)
NUMBERS = st.integers(0, 99_999)


@settings(max_examples=50, deadline=None)
@example(rows=[(0, "", 0, "g 0")])
@given(st.lists(st.tuples(NUMBERS, NAMES | st.just(""), NUMBERS, NAMES), min_size=1, max_size=8))
def test_whatever_printf_aligns_is_read_back(tmp_path_factory, rows):
    lines = [("TIME", "COMM", "BYTES", "FILE"), *rows]
    content = "".join("{:<8} {:<14} {:>7} {}\n".format(*line) for line in lines)
    header, actual, _ = read(tmp_path_factory.getbasetemp(), content)
    assert [header, *actual] == ["|".join(map(str, line)) for line in lines]
