"""What the subsystems offer to commands that name none of them."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from lakeml.data.importing import Importer
from lakeml.data.kinds import Kind
from lakeml.models.published import Published
from lakeml.subsystems.blockio import blkparse, formats, linnos, mapping, overview, schema
from lakeml.subsystems.readahead import kml
from lakeml.subsystems.sched import forced, mllb, mllb_rows

if TYPE_CHECKING:  # It loads torch.
    from lakeml.bench.workloads import Generator

TRACE_FORMATS: dict[str, Importer] = {
    **{name: layout.read for name, layout in formats.LAYOUTS.items()},
    "blkparse": blkparse.read,
    "mllb": mllb_rows.read,
    "table": mapping.read,
}

TRACE_KINDS: dict[str, Kind] = {schema.KIND: overview.KIND, mllb_rows.NAME: mllb_rows.KIND}

WEIGHT_FORMATS: dict[str, Callable[[Path], Published]] = {
    "linnos-weights": linnos.read_weights,
    "kml-weights": kml.read_weights,
    "mllb-weights": mllb.read_weights,
}

# Each is trained with the config of its name in conf/model.
BENCH_WORKLOADS: dict[str, "Generator"] = {
    "mllb": mllb.synthesize,
    "kml": kml.synthesize,
    "linnos": linnos.synthesize,
    "linnos+1": linnos.synthesize,
    "linnos+2": linnos.synthesize,
    **{task: partial(forced.sample, task) for task in forced.TASKS},
}
