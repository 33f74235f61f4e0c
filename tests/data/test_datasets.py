import numpy as np
import pandas as pd
import pytest

import lakeml
from lakeml import LakemlError
from lakeml.config import loading
from lakeml.config.schema import TaskConfig
from lakeml.data import task_columns
from lakeml.data import trace as traces
from lakeml.data.datasets import compact_dataset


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


@pytest.mark.parametrize("name", ["mllb", "probe", "forced_later", "linnos"])
def test_a_file_gives_the_dataset_that_its_whole_frame_does(name):
    path = lakeml.bundled_trace("blockio-6.12" if name == "linnos" else "sched-6.12")
    task = loading.load("task", name, TaskConfig)
    whole = lakeml.dataset(lakeml.read_trace(path), task)
    for data, is_wide in ((lakeml.dataset(path, task), True), (compact_dataset(path, task), False)):
        for part in ("train", "validation", "test"):
            ours, expected = getattr(data, part), getattr(whole, part)
            pd.testing.assert_frame_equal(ours.x, expected.x, check_dtype=is_wide, check_exact=True)
            assert np.array_equal(ours.y, expected.y)
        assert data.hook == whole.hook


def test_only_a_tasks_columns_are_read_and_no_integer_is_cut(tmp_path):
    edges = {
        "a": (-128, 127),
        "b": (0, 128),
        "c": (-(2**15) - 1, 0),
        "d": (0, 2**31),
        "e": (1, None),
    }
    rows = pd.DataFrame({name: pd.array(pair * 100, "Int64") for name, pair in edges.items()})
    rows = rows.astype(dict.fromkeys("abcd", "int64")).assign(y=0, ts_ns=0, unused=0)
    lakeml.write_trace(rows, path := tmp_path / "t.parquet")
    frame, unread = task_columns.read_for_task(path, TaskConfig("t", [*edges], "y"), None, True)
    assert unread == ["unused"]
    assert [*frame.dtypes.astype(str)[:5]] == ["int8", "int16", "int32", "int64", "Int64"]
    pd.testing.assert_frame_equal(frame, rows.drop(columns="unused"), check_dtype=False)
    with pytest.raises(LakemlError, match=r"no column 'unusd'.*unused"):
        lakeml.dataset(path, TaskConfig("t", ["a", "unusd"], "y"))


def test_what_would_not_fit_in_memory_is_refused(trace, trace_path, monkeypatch):
    # The frame alone would fit, but not the reading of it.
    monkeypatch.setattr(traces, "spare_memory", lambda: 2 * 8 * trace.size)
    with pytest.raises(LakemlError, match="does not fit in memory"):
        lakeml.read_trace(trace_path)
    assert len(lakeml.read_trace(trace_path, ["pid"])) == len(trace)
    monkeypatch.setattr(task_columns, "spare_memory", lambda: 8 * trace.size)
    with pytest.raises(LakemlError, match="task mllb needs about"):
        lakeml.dataset(trace_path, "mllb")
