"""Opens a target by its name."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from lakeml.config.schema import Config, GuestConfig
from lakeml.errors import LakemlError, suggest
from lakeml.system.files import IN_GUEST, check_writable
from lakeml.target import guest, local, ssh
from lakeml.target.image_btf import btf_of
from lakeml.target.kernel import Kernel
from lakeml.target.kernels import DEFAULT_KERNEL, guest_kernel
from lakeml.target.slots import Slots

TARGETS = ("guest", "local", "none", f"{ssh.SCHEME}HOST")


def check_target(name: str) -> None:
    if name == "ssh" or name.startswith(ssh.SCHEME):
        ssh.destination(name[len(ssh.SCHEME) :])
    elif name not in TARGETS:
        raise LakemlError(f"there is no target {name!r}: {suggest(name, TARGETS)}")


def is_throwaway(name: str) -> bool:
    """Return whether a command's changes to this target end with the command."""
    in_guest = IN_GUEST in os.environ
    return name == "none" or (name == "guest" and not in_guest and not guest.kept_guest())


def btf_before_connecting(name: str, config: GuestConfig | None = None) -> bytes:
    """Return the BTF of the guest that a target would boot or reach, or else no bytes."""
    if name != "guest" or IN_GUEST in os.environ:
        return b""
    wanted, kept = config.kernel if config else None, guest.kept_guest()
    if kept and wanted not in (None, kept.series):
        return b""  # Connecting will refuse that.
    return btf_of(guest_kernel(kept.series if kept else wanted or DEFAULT_KERNEL))


@contextmanager
def connect_kernel(name: str, config: GuestConfig | None = None) -> Iterator[Kernel]:
    """Connect to the kernel of a target, given by its name or its ssh address."""
    check_target(name)
    if name == "none":
        raise LakemlError("this needs a kernel, and the target is none: use guest, local or ssh")
    # To a command inside a guest, "the guest" is the kernel that it runs on.
    in_guest = IN_GUEST in os.environ
    opened: AbstractContextManager[Kernel]
    if name.startswith(ssh.SCHEME):
        opened = ssh.connect(name.removeprefix(ssh.SCHEME))
    elif name == "local" or in_guest:
        opened = local.connect(in_guest)
    else:
        opened = guest.connect(config or GuestConfig())
    with opened as kernel:
        yield kernel


def connect_configured(config: Config) -> AbstractContextManager[Kernel]:
    """Connect to the config's target. Check its input files first, as a boot takes minutes."""
    keys = (key.partition(".") for key in (config.workload.inputs if config.workload else []))
    workloads = [config.sections.get(section, {}).get(key) for section, _, key in keys]
    for path in filter(None, (config.trace, config.test_trace, config.init, *workloads)):
        os.stat(path)
    if config.model.tensorboard:
        check_writable(os.path.join(config.model.tensorboard, "curves"))
    return connect_kernel(config.target.address, config.guest)


@contextmanager
def connect(name: str, config: GuestConfig | None = None) -> Iterator[Slots]:
    """Connect to the slots of any target, also `none`."""
    if name == "none":
        from lakeml.target.none import NoKernel

        yield NoKernel()
    else:
        with connect_kernel(name, config) as kernel:
            yield kernel.slots
