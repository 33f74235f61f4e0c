import pandas as pd
import pytest

from lakeml import LakemlError
from lakeml.data.rows import read_rows


def read(tmp_path, text):
    (path := tmp_path / "rows.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return pd.concat(read_rows(path, ["a", "b"])).to_numpy().tolist()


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
    ],
)
def test_a_table_as_people_save_it_reads_like_a_clean_one(tmp_path, text):
    assert read(tmp_path, text) == [[1, 2.5], [3, -4]]


def test_large_integers_stay_exact(tmp_path):
    assert read(tmp_path, "1700000000000000001,2\n") == [[1700000000000000001, 2]]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "no rows"),
        ("a,b\n", "a header and no rows"),
        ("My rows\na,b\n1,2\n", "lines 1 and 2 are both text"),
        ("1,2\n\n3\n", "line 3: has 1 columns"),
        ("1,2\n3,x\n", "line 2: 'x' is not a number"),
        ("1,x\n", "line 1: 'x' is not a number"),
        ("1,2\n3,nan\n", "line 2"),
        ("1,2\n3,\n", "line 2"),
        ("1,5;2\n", "decimals with a point"),
        ("1,2\n1,000,2\n", "line 2: has 3 columns"),
        ("a,c\n1,2\n", "no column for the model's input b"),
        ("a,b,a\n1,2,3\n", "two columns are named 'a'"),
        (",x,y\n0,1,2\n", "index"),
        ("1,2\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_table_is_named(tmp_path, text, reason):
    with pytest.raises(LakemlError, match=f"rows.csv.*{reason}"):
        read(tmp_path, text)
