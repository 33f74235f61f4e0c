"""Unloads those of lakeml's modules that were built from other sources than the client's."""

from pathlib import Path

from lakeml.kernel.build import CORE
from lakeml.runner import machine
from lakeml.runner.call import Call
from lakeml.runner.modules import first_in_use, is_loaded, loaded_version, unload


def _is_in_use(call: Call, modules: list[str]) -> bool:
    """Return whether unloading these would fail, or would lose a model or a mode."""
    return bool(first_in_use(modules)) or any(
        slot["generation"] or slot["mode"] not in (None, "off") for slot in machine.status(call)
    )


def unload_stale(call: Call, modules: list[str], version: str) -> tuple[list[str], bool]:
    """Return those of ``modules`` that are of another version, and whether they were unloaded."""
    loaded = [module for module in modules if is_loaded(module)]
    stale = [module for module in loaded if loaded_version(module) != version]
    # A module that uses a stale one must go with it. ``modules`` is in the order of loading.
    leaving: list[str] = []
    for module in loaded:
        is_holder = any(Path("/sys/module", name, "holders", module).exists() for name in leaving)
        if CORE in stale or module in stale or is_holder:
            leaving.append(module)
    if not stale or _is_in_use(call, leaving):
        return stale, False
    unload(call, leaving)
    return stale, True
