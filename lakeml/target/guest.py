"""The `guest` target: the guest that `lakeml guest up` keeps, or else a throw-away one."""

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path

from lakeml.errors import KernelFailure, LakemlError
from lakeml.files import cache_dir, locked, write_text
from lakeml.kernel.build import build_modules
from lakeml.progress import note, step
from lakeml.schema import GuestConfig
from lakeml.target.kernel import Kernel
from lakeml.target.kernels import DEFAULT_KERNEL, guest_kernel
from lakeml.target.qemu import EMULATOR_FAULT, Guest

_BOOTS = 3


def _record() -> Path:
    return cache_dir() / "guests" / f"{os.environ.get('LAKEML_GUEST', 'default')}.json"


def kept_guest() -> Guest | None:
    if not _record().exists():
        return None
    config, share, folder, group = json.loads(_record().read_text())
    return Guest(GuestConfig(**config), Path(share), Path(folder), group)


def _attach(stack: ExitStack, guest: Guest) -> Kernel:
    session = stack.enter_context(guest.session())
    headers = guest_kernel(guest.series).headers
    return stack.enter_context(Kernel(session, headers, is_guest=True))


def _try_boot(stack: ExitStack, config: GuestConfig, keep: bool) -> tuple[Guest, Kernel]:
    with ExitStack() as attempt:
        guest = Guest.start(config, keep)

        def end(failure: object, *_: object) -> None:
            if failure or not keep:
                guest.stop()

        attempt.push(end)
        kernel = _attach(attempt, guest)
        stack.enter_context(attempt.pop_all())
        return guest, kernel


def _boot(stack: ExitStack, config: GuestConfig, keep: bool) -> tuple[Guest, Kernel]:
    """Leaving ``stack`` ends the guest, unless it is to be kept and all went well."""
    kernel = guest_kernel(config.kernel or DEFAULT_KERNEL)
    build_modules(kernel.release, kernel.headers)
    with step(f"Booting a guest with Linux {kernel.release}"):
        for _ in range(_BOOTS - 1):
            try:
                return _try_boot(stack, config, keep)
            except KernelFailure as failure:
                if EMULATOR_FAULT not in str(failure):
                    raise
                note("The emulator crashed the guest as it booted: booting again")
        return _try_boot(stack, config, keep)


def _check_usable(guest: Guest, config: GuestConfig) -> None:
    if not guest.is_running:
        failure = guest.lost("it stopped after `lakeml guest up`")
        down()
        raise failure
    for key, asked in asdict(config).items():
        has = getattr(guest.config, key)
        if asked not in (has, getattr(GuestConfig, key)):
            raise LakemlError(
                f"the guest that is up has {key} {has}, not {asked}: run `lakeml guest down`"
            )


@contextmanager
def connect(config: GuestConfig) -> Iterator[Kernel]:
    with ExitStack() as stack:
        if guest := kept_guest():
            _check_usable(guest, config)
            yield _attach(stack, guest)
        else:
            yield _boot(stack, config, keep=False)[1]


def warn_if_unshared() -> None:
    if (guest := kept_guest()) and not Path.cwd().is_relative_to(guest.share):
        note(f"Files written here will not reach the host: the guest shares only {guest.share}")


def up(config: GuestConfig) -> Guest:
    with locked(_record()), ExitStack() as stack:
        if (guest := kept_guest()) and guest.is_running:
            _check_usable(guest, config)
            return guest
        down()
        guest, kernel = _boot(stack, config, keep=True)
        kernel.load_modules(keep=True)
        write_text(_record(), json.dumps(list(asdict(guest).values()), default=str))
        return guest


def down() -> bool:
    """End the kept guest. False if there was none."""
    guest = kept_guest()
    if guest:
        guest.stop()
        _record().unlink(missing_ok=True)
    return guest is not None
