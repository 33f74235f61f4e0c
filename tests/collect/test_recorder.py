from types import SimpleNamespace

import pyarrow as pa

from lakeml.collect.recorder import Source, stream
from lakeml.config.schema import WorkloadConfig
from lakeml.data.trace import TraceInfo


def test_only_a_required_column_is_noted_as_missing(capsys):
    rows = pa.table({"load": [1, None, 3], "error": [None, None, 5]})
    source = Source("calls", "", [], lambda _: rows, optional=["error"])
    records = SimpleNamespace(kind="records", payload=b"")
    programs = SimpleNamespace(run_workload=lambda workload, on_event, probe: on_event(records))
    kernel = SimpleNamespace(programs=programs)
    stream(kernel, source, WorkloadConfig("idle", seconds=1), [], TraceInfo())
    assert capsys.readouterr().err.endswith("could not be read are missing: 1 of load\n")
