"""Imports a module of a given name from every subsystem."""

import pkgutil
from importlib import import_module, util
from types import ModuleType

_PACKAGE = "lakeml.subsystems"


def subsystem_modules(name: str) -> list[ModuleType]:
    """Return the module with this name from each subsystem that has one."""
    subsystems = pkgutil.iter_modules(import_module(_PACKAGE).__path__, f"{_PACKAGE}.")
    modules = [f"{subsystem.name}.{name}" for subsystem in subsystems if subsystem.ispkg]
    return [import_module(module) for module in modules if util.find_spec(module)]
