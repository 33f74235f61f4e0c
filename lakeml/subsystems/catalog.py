"""What the subsystems offer to commands that name none of them, from each one's offers.py."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lakeml.data.importing import Importer
from lakeml.data.kinds import Kind
from lakeml.models.published import Published
from lakeml.subsystems import parts

if TYPE_CHECKING:  # It loads torch.
    from lakeml.bench.workloads import Generator


def _gathered(table: str) -> dict[str, Any]:
    return {
        name: offer for each in parts("offers") for name, offer in getattr(each, table, {}).items()
    }


TRACE_FORMATS: dict[str, Importer] = _gathered("TRACE_FORMATS")
TRACE_KINDS: dict[str, Kind] = _gathered("TRACE_KINDS")
WEIGHT_FORMATS: dict[str, Callable[[Path], Published]] = _gathered("WEIGHT_FORMATS")
# Each is trained with the config of its name in conf/model.
BENCH_WORKLOADS: dict[str, "Generator"] = _gathered("BENCH_WORKLOADS")
