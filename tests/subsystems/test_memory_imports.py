import gzip

import pandas as pd
import pytest

import lakeml as api
from lakeml.data.text import Hints, Text
from lakeml.errors import LakemlError
from lakeml.subsystems.tiering import formats
from support import SHARED, lakeml, public

TOP = 2**64 - 1
SAMPLES = {
    "addresses": ("0x7ffe10a8\nffffffffffffffff\n", [[0x7FFE10A8, True], [TOP, True]]),
    "ramulator": (
        "3 9618752\n0 64 4096\n",
        [[9618752, True, 3, False], [64, True, 0, False], [4096, False, 0, True]],
    ),
    "ucsd": ("l 0x1fffff60 1\ns 0xabc 20\n", [[0x1FFFFF60, True, 1], [0xABC, False, 20]]),
    "pin": (
        "#\n0x4005d0: R 0x7ffe10a8  8 0x1\nRTN: .text\n0xa: W 0xb 16 0xffffffffffffffffff\n#eof\n",
        [[0x7FFE10A8, True, 8, 0x4005D0], [0xB, False, 16, 0xA]],
    ),
    "lackey": (
        "==51== Lackey\nI  0401aba0,3\n S 1fff,8\n L 0a,4\n M 0b,2\n--51-- a warning\n",
        [
            [0x401ABA0, True, 3, True],
            [0x1FFF, False, 8, False],
            [10, True, 4, False],
            [11, False, 2, False],
        ],
    ),
}
SAVED = {
    "clean": lambda text: text,
    "crlf": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r").rstrip("\r"),
    "blank rows": lambda text: "\n" + text.replace("\n", " \n\n\t\n"),
    "upper": str.upper,
    "lower": str.lower,
    "header": lambda text: "Op Address\n" + text,
    "title": lambda text: "My trace\n\nOp Address\n" + text + "Op Address\n",
}


def rows(path, name, skip=False, **hints):
    text = Text(path, skip, Hints(**hints))
    tables = [table.to_pandas() for table in formats.read(name, text).tables]
    return pd.concat(tables).astype(object).values.tolist(), text.skipped


@pytest.mark.parametrize("name", SAMPLES)
def test_a_file_reads_alike_however_it_was_saved(name, tmp_path):
    text, expected = SAMPLES[name]
    for how, change in SAVED.items():
        (path := tmp_path / "t.txt.gz").write_bytes(gzip.compress(change(text).encode()))
        assert rows(path, name) == (expected, 0), how


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("addresses", "0x1ffffffffffffffff"),
        ("addresses", "1.4E+14"),
        ("addresses", "-5"),
        ("ramulator", "0 9,618"),
        ("ramulator", '0,"9,618"'),
        ("ramulator", "0;9,618"),
        ("ramulator", "3,,4096"),
        ("ramulator", ",64,4096"),
        ("ramulator", "9,618"),
        ("ramulator", "0x40 R"),
        ("ramulator", "0 ff"),
        ("ramulator", "0 1 2 3"),
        ("ucsd", "x 0x10 1"),
        ("ucsd", "l 0x10"),
        ("pin", "0x1: R 0x"),
        ("lackey", "hello from the program"),
    ],
)
def test_a_malformed_line_is_named_or_skipped(name, line, tmp_path):
    text, expected = SAMPLES[name]
    (path := tmp_path / "t").write_text(f"{text}{line}\n")
    with pytest.raises(LakemlError, match=f"line {text.count(chr(10)) + 1}: .* is not like"):
        rows(path, name)
    assert rows(path, name, skip=True) == (expected, 1)


@pytest.mark.parametrize("how", SAVED)
def test_ramulators_dram_trace_has_hex_addresses_and_ops(how, tmp_path):
    (path := tmp_path / "t").write_bytes(SAVED[how]("0x4cbd56c0 W\n1000 R\nabc R\n").encode())
    assert rows(path, "ramulator") == ([[0x4CBD56C0, False], [0x1000, True], [0xABC, True]], 0)


@pytest.mark.parametrize("line", ["3 4096", "0x40", "0x40 X"])
def test_ramulators_two_forms_do_not_mix(line, tmp_path):
    (path := tmp_path / "t").write_text(f"{line}\n0x80 R\n0xc0 W\n")
    with pytest.raises(LakemlError, match=r"line 1: .* is not like '0x12345680 R'"):
        rows(path, "ramulator")


def test_the_header_flags_overrule_the_look_of_the_first_line(tmp_path):
    (path := tmp_path / "t").write_text("# by hand\nadd\n10\n")
    assert rows(path, "addresses", header=True) == ([[16, True]], 0)
    path.write_text("address\n10\n")
    assert rows(path, "addresses", skip=True, header=False) == ([[16, True]], 1)


@public
def test_pins_own_output_is_imported_and_inspected(tmp_path):
    out = tmp_path / "t.parquet"
    lakeml("import", SHARED / "memory-traces/pin/pinatrace.out", "--format=pin", "-o", out)
    trace = api.read_trace(out)
    assert trace.is_read.value_counts().to_dict() == {True: 40269, False: 14685}
    assert f"pages of 4 KiB  {(trace.address // 4096).nunique()}," in lakeml("inspect", out).stdout
