"""What this machine has and lacks. It only looks."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from lakeml.files import SYSTEM_PYTHON
from lakeml.kernel.headers import running_headers
from lakeml.runner.machine import BTF
from lakeml.target.kernels import KERNELS, is_fetched
from lakeml.target.packages import install_command, packages
from lakeml.target.qemu import kvm_works


@dataclass(frozen=True)
class Finding:
    subject: str
    present: bool
    remedy: str
    needed: bool = True


def restrictions(root: Path = Path("/")) -> Iterator[Finding]:
    """What would keep this machine's own kernel from loading or running the modules."""

    def read(pattern: str) -> bytes:
        with suppress(OSError, StopIteration):
            return next(root.glob(pattern)).read_bytes()
        return b""

    # An EFI variable's value follows four bytes of attributes.
    secure = read("sys/firmware/efi/efivars/SecureBoot-*")[4:] == b"\1"
    lockdown = read("sys/kernel/security/lockdown")
    locked = bool(lockdown) and b"[none]" not in lockdown
    enforced = read("sys/module/module/parameters/sig_enforce").strip() == b"Y"
    cause = "Secure Boot" if secure else "lockdown" if locked else "module.sig_enforce"
    undo = f"boot without {cause}="
    if secure:
        undo = (
            "`lakeml install` has DKMS sign them, and `sudo mokutil --import KEY` enrols its key "
            "(on Debian, /var/lib/dkms/mok.pub) at the next boot; or turn Secure Boot off"
        )
    yield Finding(
        "a kernel that loads unsigned modules, for target=local",
        not (locked or enforced),
        f"under {cause} it takes only signed ones: {undo}",
        needed=False,
    )
    yield Finding(
        "a kernel that allows probes, for target=local",
        b"[confidentiality]" not in lockdown,
        "lockdown=confidentiality forbids probes and reading kernel memory: boot without it",
        needed=False,
    )


def examine() -> Iterator[Finding]:
    yield Finding(
        f"{SYSTEM_PYTHON}, for the runner",
        Path(SYSTEM_PYTHON).exists(),
        install_command(["python3"]),
    )
    for package in packages():
        subject = f"{package.name}, for {package.purpose}"
        yield Finding(subject, package.is_installed, install_command([package.name]))
    for series in KERNELS:
        yield Finding(f"guest kernel {series}", is_fetched(series), "lakeml setup")

    release = os.uname().release
    yield Finding(
        "KVM, without which guests are emulated and their timings mean nothing",
        kvm_works(),
        "enable virtualization in the firmware, and join the kvm group",
        needed=False,
    )
    yield Finding(
        "this kernel's headers, for target=local",
        running_headers().exists(),
        install_command([f"linux-headers-{release}"]),
        needed=False,
    )
    yield Finding(
        "this kernel's BTF, for target=local",
        BTF.exists(),
        "boot a kernel built with CONFIG_DEBUG_INFO_BTF=y",
        needed=False,
    )
    yield from restrictions()
