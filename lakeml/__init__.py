"""Machine learning in a stock Linux kernel. The names in ``__all__`` are the public API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lakeml.data.datasets import Dataset, Split, dataset
    from lakeml.data.trace import read_trace, write_trace
    from lakeml.deploy.pushing import push
    from lakeml.deploy.registries import drain, registries
    from lakeml.errors import LakemlError
    from lakeml.models.model import Model, load_model
    from lakeml.models.networks import LogInput
    from lakeml.models.quantizer import quantize
    from lakeml.report.runs import read_results
    from lakeml.system.files import bundled_trace
    from lakeml.workbench.inspection import inspect

__all__ = [
    "Dataset",
    "LakemlError",
    "LogInput",
    "Model",
    "Split",
    "bundled_trace",
    "dataset",
    "drain",
    "inspect",
    "load_model",
    "push",
    "quantize",
    "read_results",
    "read_trace",
    "registries",
    "write_trace",
]

# Imported on first use, so that `import lakeml` loads neither torch nor pandas.
_HOMES = {
    "Dataset": "data.datasets",
    "LakemlError": "errors",
    "LogInput": "models.networks",
    "Model": "models.model",
    "Split": "data.datasets",
    "bundled_trace": "system.files",
    "dataset": "data.datasets",
    "drain": "deploy.registries",
    "inspect": "workbench.inspection",
    "load_model": "models.model",
    "push": "deploy.pushing",
    "quantize": "models.quantizer",
    "read_results": "report.runs",
    "read_trace": "data.trace",
    "registries": "deploy.registries",
    "write_trace": "data.trace",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'lakeml' has no attribute {name!r}")
    return getattr(import_module(f"lakeml.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
