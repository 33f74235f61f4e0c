"""Sets up the prefetcher on a kernel: its scope, its model and its mode."""

import posixpath
from dataclasses import replace
from pathlib import Path
from typing import Any

from lakeml.errors import LakemlError
from lakeml.kernel.abi import Mode
from lakeml.subsystems.readahead.control import device_of
from lakeml.subsystems.readahead.prefetch.params import CGROUPS, NO_SCOPE, SLOT, PrefetchParameters
from lakeml.target.kernel import Kernel

GENERAL_MODEL = Path(__file__).with_name("general.safetensors")
# The magic numbers of ext4 and XFS, as `stat -f` prints them.
_FILE_SYSTEMS = ("ef53", "58465342")


def _device_number(kernel: Kernel, name: str) -> str:
    """Return a device as the module takes it. Raise for a path on an unsupported file system."""
    if name in ("all", "none") or (number := device_of(kernel, name)) == name:
        return name
    if kernel.programs.run("stat", "-Lc%A", "--", name).startswith(b"b"):
        return number
    magic, kind = kernel.programs.run("stat", "-fc%t %T", "--", name).decode().split(maxsplit=1)
    if magic not in _FILE_SYSTEMS:
        raise LakemlError(
            f"{name} is on {kind.strip()}, and the prefetcher supports only ext4 and XFS: "
            "for an overlay, name a path on the file system beneath it"
        )
    return number


def _cgroup_path(kernel: Kernel, name: str) -> str:
    """Return a cgroup's path within its hierarchy. Raise if there is no such cgroup."""
    if name == "none":
        return name
    path = posixpath.normpath("/" + name.removeprefix(CGROUPS).lstrip("/"))
    if not kernel.files.exists(f"{CGROUPS}{path}/cgroup.controllers"):
        raise LakemlError(f"there is no cgroup {name}: give its path below {CGROUPS} (cgroup v2)")
    return path


def _resolved_scope(kernel: Kernel, given: PrefetchParameters) -> dict[str, Any]:
    """Return the scope's three parameters as the module takes them, or none if none is given."""
    if not given.given().keys() & NO_SCOPE.keys():
        return {}
    if given.pid and not kernel.files.exists(f"/proc/{given.pid}"):
        raise LakemlError(f"there is no process {given.pid}")
    return {
        "device": _device_number(kernel, given.device or "none"),
        "cgroup": _cgroup_path(kernel, given.cgroup or "none"),
        "pid": given.pid or 0,
    }


def _write_scope(kernel: Kernel, scope: dict[str, Any], device_name: str | None) -> None:
    """Replace the scope, without ever widening it beyond the old or the new one."""
    narrowing = {name: value for name, value in scope.items() if value != NO_SCOPE[name]}
    at_boot: dict[str, str | None] = dict.fromkeys(map(PrefetchParameters.path, scope))
    # A boot has neither the process nor the cgroup, and the device alone would be a wider scope.
    if device_name and narrowing.keys() == {"device"}:
        # A device may have another number after a boot, so its path is saved.
        is_path = device_name != scope["device"]
        saved = kernel.files.absolute(device_name) if is_path else device_name
        at_boot[PrefetchParameters.path("device")] = saved
    cleared = {name: value for name, value in scope.items() if name not in narrowing}
    for values in (narrowing, cleared):
        kernel.settings.write(PrefetchParameters(**values).sysfs(), at_boot)


def set_up(
    kernel: Kernel,
    parameters: PrefetchParameters,
    model: Path | None = None,
    mode: Mode | None = None,
    guard: bool = True,
) -> None:
    """Load the module, and change persistently what is given.

    A scope replaces the earlier one, and makes the default mode `enforce`. If the hook needs a
    model and its slot has none, it gets the bundled one.
    """
    from lakeml.deploy.modes import set_mode, set_parameters
    from lakeml.deploy.pushing import replace_model
    from lakeml.models.model import load_model

    scope = _resolved_scope(kernel, parameters)
    kernel.modules.load(parameters.module, keep=True)
    merged = replace(PrefetchParameters.read(kernel), **parameters.given() | scope)
    has_scope = any(getattr(merged, name) != unset for name, unset in NO_SCOPE.items())
    if mode is None and scope:
        mode = Mode.ENFORCE if has_scope else Mode.OFF
    if mode not in (None, Mode.OFF) and not has_scope:
        raise LakemlError("nothing is in the prefetcher's scope: give --device, --cgroup or --pid")
    if mode is None and not guard:
        raise LakemlError("--no-guard needs a scope, or --mode enforce")
    status = kernel.slots.status(SLOT)
    will_be_on = status.mode != "off" if mode is None else mode != Mode.OFF
    if model or (will_be_on and merged.policy == "model" and not status.model):
        replace_model(kernel, SLOT, load_model(model or GENERAL_MODEL))
    # A hook that is to stop enforcing must not first act on the new scope.
    if mode is not None and mode != Mode.ENFORCE:
        set_mode(kernel, SLOT, mode, guard)
    # These come after the push, so that they override the model's own.
    set_parameters(kernel, SLOT, replace(parameters, device=None, cgroup=None, pid=None))
    _write_scope(kernel, scope, parameters.device)
    if mode == Mode.ENFORCE:
        set_mode(kernel, SLOT, mode, guard)
