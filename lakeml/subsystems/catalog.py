"""What the subsystems offer to commands that name none of them."""

from collections.abc import Callable
from pathlib import Path

from lakeml.bench.workloads import Generator
from lakeml.models.published import Published
from lakeml.subsystems.blockio import linnos
from lakeml.subsystems.readahead import kml
from lakeml.subsystems.sched import mllb

WEIGHT_FORMATS: dict[str, Callable[[Path], Published]] = {
    "linnos-weights": linnos.read_weights,
    "kml-weights": kml.read_weights,
    "mllb-weights": mllb.read_weights,
}

# Each is trained with the config of its name in conf/model.
BENCH_WORKLOADS: dict[str, Generator] = {
    "mllb": mllb.synthesize,
    "kml": kml.synthesize,
    "linnos": linnos.synthesize,
    "linnos+1": linnos.synthesize,
    "linnos+2": linnos.synthesize,
}
