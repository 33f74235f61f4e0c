"""Restores the saved slots at boot. The systemd unit runs it with only the standard library.

Addresses change with each boot, and struct layouts with each kernel, so probes are resolved again.
"""

import base64
import os
import stat
import sys
from pathlib import Path
from typing import Any

from lakeml.collect.resolve import resolve_on
from lakeml.config.schema import ProbeConfig
from lakeml.deploy.conditions import Conditions
from lakeml.errors import LakemlError, describe, reported
from lakeml.history.points import hooked_symbol
from lakeml.kernel.abi import Ioctl, Mode
from lakeml.kernel.bpf_slot import Declaration
from lakeml.kernel.build import CORE, module_of_parameter, module_of_slot
from lakeml.kernel.guards import Guard
from lakeml.runner import saved
from lakeml.runner.settings import hook_owner
from lakeml.system.files import PACKAGE
from lakeml.target import local
from lakeml.target.kernel import Kernel
from lakeml.ui.progress import note


def _restore_parameters(kernel: Kernel, record: dict[str, Any]) -> None:
    """Set the saved module parameters. A path is replaced by its device's current number."""
    missing = kernel.modules.missing()
    for path, value in record["values"].items():
        if module_of_parameter(path) in missing:
            continue
        if value.startswith("/"):
            node = os.stat(value)
            device = node.st_rdev if stat.S_ISBLK(node.st_mode) else node.st_dev
            value = f"{os.major(device)}:{os.minor(device)}"
        Path(path).write_text(f"{value}\n")


def _packed(kernel: Kernel, model: dict[str, Any]) -> tuple[bytes, bytes]:
    table = model["probe"] and resolve_on(kernel, ProbeConfig(**model["probe"])).pack()
    return base64.b64decode(model["image"]), table or b""


def _restore_slot(kernel: Kernel, record: dict[str, Any]) -> None:
    """Restore a slot's models, guard and mode. The mode is last, so a failure leaves it off."""
    name = record["slot"]
    status = kernel.slots.find(name)
    *earlier, serving = record["models"]
    if status and status.model:
        return
    kernel.modules.check_not_missing(module_of_slot(name))
    if not status and record.get("declaration"):
        kernel.slots.declare(Declaration(**record["declaration"]), keep=True)
        status = kernel.slots.status(name)
    if not status and not serving["probe"]:
        note(f"Slot {name} is not there yet: restart lakeml.service once it is")
        return
    packed = _packed(kernel, serving)
    if not status:
        symbol = hooked_symbol(ProbeConfig(**serving["probe"]))
        kernel.slots.ioctl(Ioctl.HOOK, name, symbol.encode())
    try:
        for model in earlier:
            kernel.slots.push(name, *_packed(kernel, model))
    except LakemlError as error:
        note(f"Slot {name} has no model to roll back to: {error}")
    kernel.slots.push(name, *packed)
    if record["guard"]:
        kernel.slots.set_guard(name, Guard(**record["guard"]))
    kernel.settings.declare(hook_owner(name), record["settings"])
    if record["mode"] not in (None, "off"):
        kernel.settings.apply(hook_owner(name), keep=True)
        guard = not record.get("no_default_guard")
        kernel.slots.set_mode(name, Mode.SHADOW, keep=True, guard=guard)
        if record["mode"] == "enforce":
            Conditions(**serving.get("conditions", {})).check_settings(kernel, name)
            kernel.slots.set_mode(name, Mode.ENFORCE, keep=True, guard=guard)
    note(f"Slot {name} serves {serving['id']}, in mode {record['mode'] or 'none'}")


def _start(kernel: Kernel) -> None:
    """Load the modules, and restore each slot. A slot that fails is logged, and stops no other."""
    if not kernel.modules.load_installed():
        raise LakemlError("the modules are not installed: run `lakeml install`")
    kernel.modules.check_not_missing(CORE)
    for module, reason in kernel.modules.missing().items():
        note(f"<3>{module} is missing: {reason}")
    for path in [
        *saved.ON_DISK.glob(saved.PARAMETERS),
        *sorted(saved.ON_DISK.glob("slots/*.json")),
    ]:
        restore = _restore_parameters if path.parent == saved.ON_DISK else _restore_slot
        try:
            restore(kernel, saved.read(path))
        except (LakemlError, OSError) as error:
            # systemd reads the prefix <3> as the log level "error".
            note(f"<3>{path.stem} was not restored: {describe(error)}")
            if restore is _restore_parameters:
                raise LakemlError("no slot was restored: its hook may need those values") from error


def _stop(kernel: Kernel) -> None:
    """Save each hook that its guard has returned to shadow, so it does not come back enforcing."""
    for status in kernel.slots.statuses():
        if status.trip and status.mode == "shadow":
            kernel.slots.save(status.slot)


if __name__ == "__main__":
    with reported(debug=False), local.connect(is_guest=False, bundle=PACKAGE.parent) as opened:
        # Other drivers are starting too, and their warnings must not fail the unit.
        opened.ignore_warnings()
        {"start": _start, "stop": _stop}[sys.argv[1]](opened)
