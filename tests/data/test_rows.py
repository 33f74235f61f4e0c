import pandas as pd
import pytest

from lakeml import LakemlError
from lakeml.data.rows import read_numbers, read_rows
from lakeml.data.text import Hints


def read(tmp_path, text, **hints):
    (path := tmp_path / "rows.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return pd.concat(read_rows(path, ["a", "b"], Hints(**hints))).to_numpy().tolist()


@pytest.mark.parametrize(
    "text",
    [
        "1,2.5\n3,-4\n",
        "1 2.5\n  3   -4",
        "1\t2.5\r\n3\t-4\r\n",
        '"1 2.5"\n"3 -4"\n',
        "sep=;\n1;2.5\n3;-4\n",
        "1;2.5\r3;-4\r",
        "\ufeffa,b\n1,2.5\n\n,\n3,-4\n\n",
        "# made by hand\nB , A ,note\n2.5,1,x\n-4e0,+3,y\n",
        ",a,b\n0,1,2.5\n1,3,-4\n",
        'first,second\n"1","2.5"\n3,-4,\n',
        "1,2.5,slow\n3,-4,fast\n",
        "My rows\na,b\n1,2.5\n3,-4\n",
        "# b a\n2.5 1\n-4 3\n",
        "# b a\n# recorded monday\n2.5 1\n-4 3\n",
        "# first run\n# B A\n" + "# more words\n" * 30 + "2.5 1\n-4 3\n",
        "# columns: b a\n# recorded monday\n2.5 1\n-4 3\n",
        "# b a\n2.5,1\n-4,3\n",
        "My rows\n# b a\n2.5 1\n-4 3\n",
        "# first run\n# recorded monday\n1 2.5\n3 -4\n",
        "# a remark\n1 2.5\n3 -4\n",
        "a,b,note\n1,2.5,slow; then\tfast\n3,-4,\n",
        "a,b,note\n1,2.5,slow\n3,-4\n",
        "note;a;b\n8,16;1;2.5\nnone;3;-4\n",
        "dev a b\n254,16 1 2.5\n254,32 3 -4\n",
        "Tracing I/O...\nCOMM       a     b\nWeb Tab    1   2.5\ndd         3    -4\n",
        "a,b\n1,2.5\na,b\n3,-4\n",
    ],
)
def test_a_table_as_people_save_it_reads_like_a_clean_one(tmp_path, text):
    assert read(tmp_path, text) == [[1, 2.5], [3, -4]]


@pytest.mark.parametrize(
    "header",
    ["Queue Depth,Io Size", "queue-depth,IO.size", "QueueDepth,ioSize", "# Queue Depth,Io Size"],
)
def test_inputs_are_found_however_the_header_spells_them(tmp_path, header):
    (path := tmp_path / "rows.csv").write_text(f"{header}\n1,2\n")
    (frame,) = read_rows(path, ["io_size", "queue_depth"])
    assert frame.to_dict("list") == {"io_size": [2], "queue_depth": [1]}


def test_inputs_with_similar_names_never_share_a_column(tmp_path):
    (path := tmp_path / "rows.csv").write_text("USR,%USR\n1,2\n")
    (frame,) = read_rows(path, ["%usr", "usr"])
    assert frame.to_dict("list") == {"%usr": [2], "usr": [1]}
    path.write_text("usr,sys\n1,2\n")
    with pytest.raises(LakemlError, match="could be the input '%usr' or 'usr'"):
        list(read_rows(path, ["%usr", "usr"]))


def test_large_integers_stay_exact(tmp_path):
    assert read(tmp_path, "1700000000000000001,2\n") == [[1700000000000000001, 2]]
    assert read(tmp_path, f"{2**64 - 1},{2**63}\n") == [[2**64 - 1, 2**63]]


def test_the_widest_models_rows_may_have_a_label(tmp_path):
    (path := tmp_path / "rows.csv").write_text(",".join(map(str, range(1, 4098))))
    (frame,) = read_rows(path, [f"x{i}" for i in range(4096)])
    assert frame.iloc[0].tolist() == [*range(1, 4097)]


def test_hints_settle_the_separator_and_the_header(tmp_path):
    assert read(tmp_path, "0,1\n5,6\n") == [[0, 1], [5, 6]]
    assert read(tmp_path, "0,1\n5,6\n0,1\n", header=True) == [[5, 6], [0, 1]]
    assert read(tmp_path, "1:2\n", separator=":") == [[1, 2]]
    with pytest.raises(LakemlError, match="line 1: 'a' in column 1 is not a number"):
        read(tmp_path, "a,b\n1,2\n", header=False)


def test_lines_without_a_decision_are_reported(tmp_path, capsys):
    assert read(tmp_path, "a,b\n1,2\n") and not capsys.readouterr().err
    assert read(tmp_path, "x,y\n1,2\n,\n# 3,4\n") == [[1, 2]]
    printed = capsys.readouterr().err
    assert "1 header (line 1), 1 empty row (line 3), 1 remark (line 4)" in printed


def test_a_matrix_has_one_separator(tmp_path):
    (path := tmp_path / "weights.txt").write_text("1, 2,\n\n3\n")
    assert read_numbers(path) == [[1, 2], [3]]
    path.write_text("# a remark\n#DIV/0!,2\n")
    with pytest.raises(LakemlError, match="line 2: '#DIV/0!' is not a number"):
        read_numbers(path)
    path.write_text("1 2\n3,5 4\n")
    with pytest.raises(LakemlError, match="line 1: '1 2' is not a number"):
        read_numbers(path)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "no rows"),
        ("a,b\n", "a header and no rows"),
        ("1,2\n\n3\n", "line 3: '3' has 1 column, not 2"),
        ("1,2\n3,x\n", "line 2: 'x' in column 2 is not a number"),
        ("1,x\n", "line 1: 'x' in column 2 is not a number"),
        ("1,2\n3,nan\n", "line 2"),
        ("1,2\n3,\n", "line 2"),
        ("1,5;2\n", "decimals with a point"),
        ("1,2\n1,000,2\n", "line 2: .* has 3 columns"),
        ("a b label\n1 2 1\n3 0\n", "line 3: '3 0' has 2 columns, not 3"),
        ("1\n2\n", "has 1 column, and the model has 2 inputs"),
        ("1,2\n3;4\n5,6\n", "line 2: '3;4' has 1 column"),
        ("a,c\n1,2\n", "no column for the model's input b"),
        ("a,b,a\n1,2,3\n", "two columns are named 'a'"),
        ("# b c\n# recorded monday\n1 2\n", "the input 'b' in column 1.*--no-header"),
        ("# b a\n# recorded monday\n1 2 0\n", "line 1 names columns, but does not fit the rows"),
        ("# a b\n# b a\n1 2\n", "lines 1 and 2 could each be the header"),
        ("a\n1,5\n2,25\n", "one number under the header 'a'"),
        (",x,y\n0,1,2\n", "index"),
        ("1,2\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_table_is_named(tmp_path, text, reason):
    with pytest.raises(LakemlError, match=f"rows.csv.*{reason}"):
        read(tmp_path, text)
