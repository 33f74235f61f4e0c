import bz2
import gzip
import lzma
import math
from fractions import Fraction

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lakeml import LakemlError
from lakeml.data import numbers, text
from lakeml.data.cells import Table
from lakeml.data.text import Text

CLEAN = "time,op,size\n1,r,10\n2,w,20\n3,r,30\n"
CELLS = [["1", "2", "3"], ["r", "w", "r"], ["10", "20", "30"]]


def cells(path, skip_malformed=False):
    table = Table(Text(path, skip_malformed))
    parts = [rows.keep({str(i): rows.text(i) for i in range(table.width)}) for rows in table]
    return table, list(pa.concat_tables(parts).to_pydict().values())


SAVED = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": "\ufeff" + CLEAN,
    "no last line end": CLEAN.strip(),
    "blank rows": "\n \n" + CLEAN.replace("\n", "\n\n,,\n"),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "aligned": " " + CLEAN.replace(",", "  ").replace("\n", " \n "),
    "padded": CLEAN.replace(",", " , "),
    "no-break spaces": CLEAN.replace(",", ",\xa0"),
    "quoted": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "remarks": "# a, b, c\n" + CLEAN.replace("\n2", "\n# 2,w,20\n  #\n2"),
    "header as a remark": "# " + CLEAN,
    "title": "My trace,,\n,,\n" + CLEAN,
    "excel": "sep=,\n" + CLEAN + "\x1a",
    "rule": CLEAN.replace("\n1", "\n----,--,----\n1"),
    "joined": CLEAN.replace("\n3", "\n\ufefftime,op,size\ntime,op,size\n3"),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_table_reads_the_same_however_it_is_saved(name, tmp_path):
    (path := tmp_path / "t.csv").write_bytes(SAVED[name].encode())
    table, actual = cells(path)
    assert (table.header, actual) == (["time", "op", "size"], CELLS)


PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "XZ": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}


@pytest.mark.parametrize("suffix", PACKERS)
def test_a_compressed_file_is_read_unless_it_is_cut_or_misnamed(suffix, tmp_path):
    packed = PACKERS[suffix](CLEAN.encode())
    (path := tmp_path / f"t.{suffix}").write_bytes(packed)
    assert cells(path)[1] == CELLS
    for damaged in (packed[:-9], CLEAN.encode()):
        path.write_bytes(damaged)
        with pytest.raises(LakemlError, match="is damaged, or is not what its name says"):
            cells(path)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "has no rows"),
        (CLEAN.encode("utf-16"), "is not UTF-8 text"),
        (gzip.compress(CLEAN.encode()), "end its name with .gz"),
        (b"a,b\n1,caf\xe9\n", r"line 2: .* in column 2 \(b\) is not UTF-8"),
        (b'a,b\n1,2\n3,"4\n', "line 3: a quote is not closed"),
        (b"a,b\r\n\r\n1,2\r\n3,4,5\r\n", "line 4: '3,4,5' has 3 columns, not 2"),
        (b"1,2\n" + b"7" * (4 << 20), "line 2: is over 1 MiB long"),
        (b"1," * 5000 + b"1\n", "has 5,001 columns: the limit is 4096"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_table_is_refused(content, reason, tmp_path):
    (path := tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(LakemlError, match=reason):
        cells(path)


def test_lines_keep_their_order_and_numbers_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK", 50)
    lines = [f"{i},{'é' if i % 7 == 0 else 'x'}" for i in range(1, 201)]
    lines[149] = lines[179] = "cut"
    (path := tmp_path / "t.csv").write_text("\n".join(lines), "utf-8", newline="\r\n")
    table, actual = cells(path, skip_malformed=True)
    assert actual[0] == [str(i) for i in range(1, 201) if i not in (150, 180)]
    assert (table.text.skipped, table.text.first_skipped[:9]) == (2, "line 150:")


@given(st.sampled_from(",\t "), st.lists(st.text('1a ,\t"#-\xa0é', max_size=9), max_size=20))
def test_arrow_splits_a_line_as_python_does(tmp_path_factory, separator, lines):
    path = tmp_path_factory.getbasetemp() / "split.csv"
    path.write_text(
        f"a{separator}b\n" + f"1{separator}2\n" * 200 + "".join(f"{line}\n" for line in lines),
        "utf-8",
    )
    table, actual = cells(path, skip_malformed=True)
    expected, faults = table.split_lines(enumerate(lines, 202), Text(path))
    rows = [[cell or "" for cell in row] for row in zip(*actual, strict=True)]
    assert rows[200:] == [*expected.values()] and table.text.skipped == len(faults)
    counted = len(rows) + table.text.skipped + sum(table.text.left_out.values())
    assert counted == 201 + sum(bool(line.strip()) for line in lines)


@given(
    st.from_regex(r"[+-]?[0-9]{1,21}(\.[0-9]{0,21})?", fullmatch=True),
    st.sampled_from([1, 100, 512, 10**6, 10**9]),
    st.booleans(),
)
def test_numbers_are_scaled_without_losing_a_digit(cell, factor, rounded):
    exact = Fraction(cell.rstrip(".")) * factor
    whole = math.floor(abs(exact) + Fraction(1, 2))
    values, good = numbers.scaled(pa.array(["x", cell])[1:], factor, rounded)
    assert good[0] == (whole < 2**63 and (rounded or exact.denominator == 1))
    assert not good[0] or values[0] == (whole if exact > 0 else -whole)


def test_other_spellings_of_numbers():
    cells = ["0x1F", "1e3", "2.5E-1", "4.096000e+03", "1.68392E+18", "1,5", "", ".", "-", "1.2.3"]
    values, good = numbers.scaled(pa.array(cells), 4)
    assert values[good].tolist() == [124, 4000, 1, 16384] and good[:4].all()
    assert "lost its last digits" in numbers.fault(cells[4], 1, False)
