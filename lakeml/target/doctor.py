"""What this machine has and lacks. It only looks."""

import os
from collections.abc import Iterator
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
