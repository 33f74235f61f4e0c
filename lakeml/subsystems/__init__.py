"""One package for each part of the kernel. The framework finds them, and names none."""

import pkgutil
from importlib import import_module, util
from types import ModuleType


def parts(name: str) -> list[ModuleType]:
    """The module of that name in each subsystem that has one."""
    names = [f"{__name__}.{it.name}.{name}" for it in pkgutil.iter_modules(__path__) if it.ispkg]
    return [import_module(each) for each in names if util.find_spec(each)]
