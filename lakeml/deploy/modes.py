"""Sets a hook's mode and its module's parameters persistently, and removes hooks."""

from collections.abc import Mapping

from lakeml.deploy.conditions import Conditions
from lakeml.deploy.targets import open_kernel
from lakeml.kernel.abi import Ioctl, Mode
from lakeml.runner.settings import hook_owner
from lakeml.target.kernel import Kernel
from lakeml.target.parameters import ModuleParameters


def set_mode(kernel: Kernel, slot: str, mode: Mode, guard: bool = True) -> None:
    """Set a mode persistently. The settings that the probe needs hold while the hook is on."""
    if mode != Mode.OFF:
        status = kernel.slots.status(slot)
        conditions = Conditions.saved(kernel, slot, status.model)
        conditions.check(kernel, slot, enforcing=mode == Mode.ENFORCE and status.can_enforce)
        if conditions.are_displaced(kernel):
            conditions.apply(kernel)
    kernel.slots.set_mode(slot, mode, keep=True, guard=guard)
    if mode == Mode.OFF:
        kernel.settings.restore(hook_owner(slot))
    else:
        kernel.settings.apply(hook_owner(slot), keep=True)
    kernel.slots.save(slot, change="mode")


def set_parameters(
    kernel: Kernel,
    slot: str,
    parameters: ModuleParameters,
    at_boot: Mapping[str, str | None] | None = None,
) -> None:
    """Set a module's parameters persistently, and its ``kernel_settings`` while the hook is on.

    ``at_boot`` has the values that differ at the next boot, as for ``kernel.settings.write``.
    """
    if parameters.kernel_settings:
        kernel.settings.declare(hook_owner(slot), parameters.kernel_settings)
        if kernel.slots.status(slot).mode != "off":
            kernel.settings.apply(hook_owner(slot), keep=True)
        kernel.slots.save(slot)
    kernel.settings.write(parameters.sysfs(), at_boot)


def unhook(slot: str, target: str) -> None:
    """Remove a hook that a push has made, with its slot and its models."""
    with open_kernel(target, "hooks") as kernel:
        kernel.slots.status(slot)
        kernel.slots.ioctl(Ioctl.HOOK, slot)
        kernel.settings.restore(hook_owner(slot))
        kernel.slots.save(slot)
