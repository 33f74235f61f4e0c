"""Importing the weights that LinnOS, KML and MLLB published."""

import numpy as np
import pytest

import lakeml as api
from lakeml import LakemlError
from lakeml.models.published import convert
from lakeml.plugins.catalog import WEIGHT_FORMATS
from lakeml.subsystems.blockio import linnos
from support import SHARED, lakeml, public


def decisions(source, format, rows, folder):
    lakeml("import", SHARED / source, "--format", format, "-o", folder / "m.safetensors")
    return np.array(lakeml("predict", folder / "m.safetensors", SHARED / rows).stdout.split(), int)


@public
def test_linnos_differs_from_its_float_net_on_at_most_11_rows(tmp_path):
    actual = decisions("linnos-weights", "linnos-weights", "linnos-weights/mldrive1.csv", tmp_path)
    rows, w0, b0, w1, b1 = (
        np.loadtxt(SHARED / f"linnos-weights/mldrive1.csv{part}", delimiter=",")
        for part in ("", ".weight_0.csv", ".bias_0.csv", ".weight_1.csv", ".bias_1.csv")
    )
    scores = np.maximum(rows[:, :31] @ w0 + b0, 0) @ w1 + b1
    assert scores.argmax(axis=1).sum() == 894
    assert (actual != scores.argmax(axis=1)).sum() <= 11


@public
def test_kml_gets_as_many_windows_right_as_its_float_net(tmp_path):
    actual = decisions("kml", "kml-weights", "kml/input.csv", tmp_path)
    assert abs((actual == np.loadtxt(SHARED / "kml/output.csv")).sum() - 1347) <= 4


@public
def test_mllbs_weights_decide_as_in_float(tmp_path):
    actual = decisions("mllb/weights_final1.txt", "mllb-weights", "mllb/post_tag1.csv", tmp_path)
    w = np.array((SHARED / "mllb/weights_final1.txt").read_text().replace(",", " ").split(), float)
    rows = np.loadtxt(SHARED / "mllb/post_tag1.csv", delimiter=",", skiprows=1)[:, :15]
    scores = np.maximum(rows @ w[:150].reshape(15, 10) + w[150:160], 0) @ w[160:170] + w[170]
    assert (actual == (scores > 0)).mean() >= 0.999


@pytest.fixture
def own(tmp_path):
    """Write random weights in LinnOS's layout, with one more layer, and return their folder."""
    rng = np.random.default_rng(0)
    for index, shape in enumerate([(31, 8), (8, 5), (5, 2)]):
        np.savetxt(tmp_path / f"d.csv.weight_{index}.csv", rng.normal(size=shape), delimiter=",")
        np.savetxt(tmp_path / f"d.csv.bias_{index}.csv", rng.normal(size=shape[1]))
    np.savetxt(tmp_path / "d.csv", rng.integers(0, 3, (300, 32)), "%d", ",")
    return tmp_path


def imported(path, format="linnos-weights"):
    published = WEIGHT_FORMATS[format](path)
    return convert(published, published.rows, "int16")


def test_a_vector_may_be_a_row_or_a_column(own):
    model, bias = imported(own), own / "d.csv.bias_1.csv"
    bias.write_text("\ufeff" + ", ".join(bias.read_text().split()) + ",\r\n\r\n")
    assert imported(own / "d.csv").id == model.id
    assert "31-8-5-2" in repr(model)
    assert model.parts.integer.inputs.high.min() >= 9


def test_other_rows_can_calibrate(own, tmp_path_factory):
    rows = (own / "d.csv").rename(tmp_path_factory.mktemp("rows") / "elsewhere.csv")
    with pytest.raises(LakemlError, match="--rows FILE"):
        imported(own)
    lakeml("import", own, "--format", "linnos-weights", "--rows", rows, "-o", own / "m.safetensors")
    assert api.load_model(own / "m.safetensors").provenance["imported"]["rows"] == "elsewhere.csv"


@pytest.mark.parametrize(
    ("name", "text", "reason"),
    [
        ("d.csv.bias_0.csv", "1,2\n3,4\n", "one row or one column"),
        ("d.csv.bias_0.csv", "1\n2\n", "weight_0.csv: should have 31 lines of 2"),
        ("d.csv.weight_1.csv", "1,nan\n", "line 1: 'nan' is not a number"),
        ("e.csv.weight_0.csv", "", "name one"),
    ],
)
def test_bad_weights_are_named(own, name, text, reason):
    (own / name).write_text(text)
    with pytest.raises(LakemlError, match=reason):
        imported(own)


def test_a_file_with_too_few_numbers_is_named(own):
    with pytest.raises(LakemlError, match="has 8 numbers, and MLLB's network has 171"):
        imported(own / "d.csv.bias_0.csv", "mllb-weights")


def test_linnos_digits_are_capped():
    actual = linnos.digits(np.array([[1, 20, 300, 4000, 5, 6, 70, 812, 123456]]))
    assert "".join(map(str, actual[0])) == "001020300999005" + "0006007008129999"
