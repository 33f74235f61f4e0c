"""The import formats, trace kinds and benchmark workloads that each subsystem's plugin.py adds."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lakeml.data.importing import Importer
from lakeml.data.kinds import Kind
from lakeml.models.published import Published
from lakeml.plugins.discovery import subsystem_modules

if TYPE_CHECKING:  # It loads torch.
    from lakeml.bench.forests import FitForest
    from lakeml.bench.workloads import Generator


def _merge_tables(table: str) -> dict[str, Any]:
    """Merge the dictionary with this name from all plugins."""
    tables = (getattr(plugin, table, {}) for plugin in subsystem_modules("plugin"))
    return {name: entry for entries in tables for name, entry in entries.items()}


TRACE_FORMATS: dict[str, Importer] = _merge_tables("TRACE_FORMATS")
TRACE_KINDS: dict[str, Kind] = _merge_tables("TRACE_KINDS")
WEIGHT_FORMATS: dict[str, Callable[[Path], Published]] = _merge_tables("WEIGHT_FORMATS")
# Each is trained with the config of its name in conf/model.
BENCH_WORKLOADS: dict[str, "Generator"] = _merge_tables("BENCH_WORKLOADS")
BENCH_FORESTS: dict[str, "FitForest"] = _merge_tables("BENCH_FORESTS")
