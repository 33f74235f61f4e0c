"""The trace formats, weight formats and benchmark inputs that this subsystem adds to lakeml."""

from lakeml.subsystems.readahead import events, kml

TRACE_FORMATS = {kml.NAME: kml.read_windows}
TRACE_KINDS = {kml.NAME: kml.KIND, events.NAME: events.KIND}
WEIGHT_FORMATS = {"kml-weights": kml.read_weights}
BENCH_WORKLOADS = {"kml": kml.synthesize}
