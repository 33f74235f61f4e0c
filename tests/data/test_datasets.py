import numpy as np
import pytest

import lakeml
from lakeml import LakemlError


@pytest.fixture
def trace(trace_path):
    return lakeml.read_trace(trace_path)


def test_splits_follow_time_whatever_the_order_of_the_rows(trace):
    data = lakeml.dataset(trace.sample(frac=1, random_state=0), "mllb")
    times = [trace.ts_ns[split.x.index] for split in (data.train, data.validation, data.test)]
    assert times[0].max() <= times[1].min() and times[1].max() <= times[2].min()
    assert sum(map(len, times)) == trace.judged.sum()
    assert np.array_equal(data.test.y, trace.migration[data.test.x.index])
    assert len(data.features) == 15


def test_rows_with_missing_values_are_left_out_and_counted(trace, capsys):
    trace.loc[trace.index[trace.judged == 1][:7], "src_load"] = np.nan
    data = lakeml.dataset(trace, "mllb")
    assert len(data.train) + len(data.validation) + len(data.test) == trace.judged.sum() - 7
    assert "7 rows with missing values" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda t: t.head(50), "too few rows"),
        (lambda t: t.head(0), "too few rows"),
        (lambda t: t[t.migration == 0], "only one class"),
        (lambda t: t.rename(columns={"dst_len": "dst_length"}), "no column 'dst_len'.*dst_length"),
        (lambda t: t.assign(src_len="x"), "'src_len' holds"),
        (lambda t: t.assign(migration=t.migration - 1), "must be a class"),
    ],
)
def test_an_unfit_trace_is_refused(trace, change, reason):
    with pytest.raises(LakemlError, match=reason):
        lakeml.dataset(change(trace), "mllb")


def test_a_task_can_be_a_users_file(trace, tmp_path):
    (path := tmp_path / "t.yaml").write_text("name: mine\nlabel: migration\nfeatures: [delta_ns]\n")
    assert list(lakeml.dataset(trace, path).train.x.columns) == ["delta_ns"]
    with pytest.raises(LakemlError, match="did you mean mllb"):
        lakeml.dataset(trace, "mlb")
