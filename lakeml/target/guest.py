"""The `guest` target: the guest that `lakeml guest up` keeps, or else a throw-away one."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path

from lakeml.config.schema import GuestConfig
from lakeml.debian import toolsets
from lakeml.errors import KernelFailure, LakemlError
from lakeml.kernel.build import CORE, build_modules
from lakeml.system import packages
from lakeml.system.files import cache_dir, locked, search_path, write_text
from lakeml.system.temporary import remove_abandoned
from lakeml.target.guest_kernel import GuestKernel
from lakeml.target.initramfs import emulator_modules
from lakeml.target.kernel import Kernel
from lakeml.target.kernels import DEFAULT_KERNEL, guest_kernel
from lakeml.target.programs import Programs
from lakeml.target.qemu import EMULATOR_FAULT, Guest, Launch, is_emulated, launch
from lakeml.ui.progress import note, step

_BOOTS = 3


class _GuestPrograms(Programs):
    """A guest's programs are the host's own, and where the host lacks them, Debian's."""

    def environment(self) -> dict[str, str]:
        env = super().environment()
        debian = (toolsets.GUEST, *toolsets.WORKLOAD_PROGRAMS)
        paths = [toolset.search_path for toolset in debian if toolset.is_fetched]
        return env | {"PATH": os.pathsep.join([env["PATH"], *paths])}

    def require(self, *names: str) -> None:
        self.provide(*(packages.PACKAGES[name].evidence for name in names))

    def provide(self, *commands: str) -> None:
        words = {word for command in commands for word in re.findall(r"[\w.-]+", command)}
        for toolset, programs in toolsets.WORKLOAD_PROGRAMS.items():
            named = words.intersection(programs)
            if not all(shutil.which(program, path=search_path()) for program in named):
                toolset.fetched()


def _record_file() -> Path:
    return cache_dir() / "guests" / f"{os.environ.get('LAKEML_GUEST', 'default')}.json"


def kept_guest() -> Guest | None:
    """Return the guest that `lakeml guest up` has kept, or None."""
    if not _record_file().exists():
        return None
    config, share, folder, group = json.loads(_record_file().read_text())
    return Guest(GuestConfig(**config), Path(share), Path(folder), group)


def _attach(stack: ExitStack, guest: Guest, linux: GuestKernel) -> Kernel:
    session = stack.enter_context(guest.session())
    kernel = stack.enter_context(Kernel(session, linux.headers, is_guest=True))
    kernel.programs = _GuestPrograms(kernel)
    return kernel


def _boot(stack: ExitStack, config: GuestConfig, keep: bool) -> tuple[Launch, Kernel]:
    """Boot a guest. Closing ``stack`` stops it, unless it has been kept and nothing has failed."""
    linux = guest_kernel(config.kernel or DEFAULT_KERNEL)
    # Fetching and building come first, so that their progress is not shown inside the boot's.
    toolsets.GUEST.fetched()
    # If the core does not build for this kernel, fail now and not after a long recording.
    build_modules(linux.release, linux.headers, [CORE])
    workarounds = emulator_modules(linux) if is_emulated(config) else []

    def try_boot() -> tuple[Launch, Kernel]:
        with ExitStack() as attempt:
            launched = attempt.enter_context(launch(config, linux, workarounds, many_clients=keep))
            kernel = _attach(attempt, launched.guest, linux)
            # A guest that is meant to be kept would never power off by itself.
            if not keep:
                launched.booted()
            stack.enter_context(attempt.pop_all())
            return launched, kernel

    with step(f"Booting a guest with Linux {linux.release}"):
        for _ in range(_BOOTS - 1):
            try:
                return try_boot()
            except KernelFailure as failure:
                # QEMU's emulator can also abort, when a CPU runs while another remaps a device.
                if EMULATOR_FAULT not in str(failure) and "iotlb_to_section" not in failure.log:
                    raise
                note("The emulator crashed the guest as it booted: booting again")
        return try_boot()


def _check_usable(guest: Guest, config: GuestConfig) -> None:
    if not guest.is_running:
        failure = guest.lost("it stopped after `lakeml guest up`")
        down()
        raise failure
    for key, requested in asdict(config).items():
        actual = getattr(guest.config, key)
        if requested not in (actual, getattr(GuestConfig, key)):
            raise LakemlError(
                f"the guest that is up has {key} {actual}, not {requested}: run `lakeml guest down`"
            )


@contextmanager
def connect(config: GuestConfig) -> Iterator[Kernel]:
    """Connect to the guest of `lakeml guest up`, or else boot one for a `with` block."""
    with ExitStack() as stack:
        if guest := kept_guest():
            _check_usable(guest, config)
            yield _attach(stack, guest, guest_kernel(guest.series))
        else:
            yield _boot(stack, config, keep=False)[1]


def warn_if_unshared() -> None:
    if (guest := kept_guest()) and not Path.cwd().is_relative_to(guest.share):
        note(f"Files written here will not reach the host: the guest shares only {guest.share}")


def up(config: GuestConfig) -> Guest:
    """Boot a guest and keep it running, or return the one that is kept already."""
    with locked(_record_file()), ExitStack() as stack:
        if (guest := kept_guest()) and guest.is_running:
            _check_usable(guest, config)
            return guest
        down()
        launched, kernel = _boot(stack, config, keep=True)
        kernel.modules.load(keep=True)
        # The record comes first: a guest that is kept can always be found.
        write_text(_record_file(), json.dumps(list(asdict(launched.guest).values()), default=str))
        launched.keep()
        return launched.guest


def down() -> bool:
    """Stop the kept guest, and return whether there was one."""
    remove_abandoned(cache_dir())
    guest = kept_guest()
    if guest:
        guest.stop()
        _record_file().unlink(missing_ok=True)
    return guest is not None
