"""Machine learning in a stock Linux kernel. The names in ``__all__`` are the public API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lakeml.data.datasets import Dataset, Split, dataset
    from lakeml.data.features import features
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
    "features",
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
_NAMES_BY_MODULE = {
    "data.datasets": ("Dataset", "Split", "dataset"),
    "data.features": ("features",),
    "data.trace": ("read_trace", "write_trace"),
    "deploy.pushing": ("push",),
    "deploy.registries": ("drain", "registries"),
    "errors": ("LakemlError",),
    "models.model": ("Model", "load_model"),
    "models.networks": ("LogInput",),
    "models.quantizer": ("quantize",),
    "report.runs": ("read_results",),
    "system.files": ("bundled_trace",),
    "workbench.inspection": ("inspect",),
}


def __getattr__(name: str) -> Any:
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(import_module(f"lakeml.{module}"), name)
    raise AttributeError(f"module 'lakeml' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
