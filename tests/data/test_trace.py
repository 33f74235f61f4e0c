import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import lakeml
from lakeml import LakemlError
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
