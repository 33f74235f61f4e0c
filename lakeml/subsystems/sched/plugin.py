"""The trace formats, weight formats and benchmark rows that this subsystem adds to lakeml."""

from functools import partial

from lakeml.subsystems.sched import forced, mllb, mllb_rows

TRACE_FORMATS = {"mllb": mllb_rows.read}
TRACE_KINDS = {mllb_rows.NAME: mllb_rows.KIND}
WEIGHT_FORMATS = {"mllb-weights": mllb.read_weights}
BENCH_WORKLOADS = {
    "mllb": mllb.synthesize,
    **{task: partial(forced.sample, task) for task in forced.TASKS},
}
