import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import lakeml
from lakeml import LakemlError, read_trace, write_trace
from lakeml.data.trace import TraceInfo, TraceWriter
from support import ROOT


def test_a_frame_and_its_attrs_survive(tmp_path):
    frame = pd.DataFrame({"ts_ns": pd.array([2**62 + 1, None], "Int64"), "name": ["é", "b"]})
    frame.attrs.update(kernel="6.1", lost=3, mine=[1])
    lakeml.write_trace(frame, path := tmp_path / "new" / "t.parquet")
    back = lakeml.read_trace(path)
    pd.testing.assert_frame_equal(back, frame)
    assert [back.attrs[key] for key in ("kernel", "lost", "mine")] == ["6.1", 3, [1]]
    assert list(pd.read_parquet(path).columns) == ["ts_ns", "name"]


def test_the_writer_streams_and_shows_nothing_before_its_commit(tmp_path):
    batch = pa.table({"x": np.arange(1 << 20)})
    writer = TraceWriter(path := tmp_path / "t.parquet", batch.schema)
    for _ in range(5):
        writer.append(batch)
    assert not path.exists()
    writer.commit(TraceInfo(), path)
    assert pq.ParquetFile(path).num_row_groups >= 3
    assert len(lakeml.read_trace(path)) == 5 << 20
    assert list(tmp_path.iterdir()) == [path]


def test_unreadable_files_are_named(tmp_path, trace_path):
    (cut := tmp_path / "cut.parquet").write_bytes(trace_path.read_bytes()[:-100])
    with pytest.raises(LakemlError, match=r"cut.parquet.*damaged"):
        lakeml.read_trace(cut)
    table = pa.table({"x": [1]}, metadata={"lakeml": json.dumps({"format": 99})})
    pq.write_table(table, new := tmp_path / "new.parquet")
    with pytest.raises(LakemlError, match="needs a newer lakeml"):
        lakeml.read_trace(new)


@pytest.mark.parametrize("path", sorted((ROOT / "traces").glob("*.parquet")), ids=lambda p: p.stem)
def test_bundled_traces_are_small_and_say_where_they_come_from(path):
    attrs = lakeml.read_trace(path).attrs
    assert path.stat().st_size < 2_000_000
    assert all(
        attrs[key] for key in ("kernel", "cpu", "source", "workload", "recorded", "complete")
    )
    assert path.name in (ROOT / "traces/README.md").read_text()


def test_some_columns_of_some_time_are_read_at_once_or_in_batches(tmp_path):
    times = 2**60 + np.arange(300_000)
    frame = pd.DataFrame({"submit_ns": times, "x": np.arange(len(times)), "y": "text"})
    frame.attrs["workload"] = "mine"
    write_trace(frame, path := tmp_path / "t.parquet")
    span = {"start": times[1], "end": times[-1]}
    whole = read_trace(path, ["y", "x"], **span)
    assert whole.equals(frame[["y", "x"]][1:-1].reset_index(drop=True))
    parts = list(read_trace(path, ["y", "x"], batch_rows=140_000, **span))
    assert [len(part) for part in parts] == [140_000, 140_000, 19_998]
    assert (
        pd.concat(parts, ignore_index=True).equals(whole) and parts[2].attrs["workload"] == "mine"
    )
    assert read_trace(path, time="x", end=2.5).x.tolist() == [0, 1, 2]
    assert len(read_trace(path, start=-1e30, end=np.inf)) == len(frame)
    assert list(read_trace(path, end=0)) == list(frame)
    with pytest.raises(LakemlError, match="did you mean submit_ns"):
        read_trace(path, ["submit"], batch_rows=10)


@pytest.mark.parametrize(
    ("named", "reported"), [(None, "unknown"), ("my laptop", "unknown"), ("emulated", "emulated")]
)
def test_results_have_the_source_that_the_trace_names(named, reported):
    assert TraceInfo(source=named).results_source == reported
