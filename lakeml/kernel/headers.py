"""A kernel's headers, which both the modules' build and bcc need."""

import os
import re
from pathlib import Path

from lakeml.errors import LakemlError
from lakeml.system.files import digest
from lakeml.system.packages import install_hint

OLDEST_KERNEL = (6, 1)


def running_headers() -> Path:
    return Path("/lib/modules", os.uname().release, "build")


def configuration(headers: Path) -> Path:
    """Return the file of the kernel's CONFIG options. `make bindeb-pkg` leaves .config out."""
    return headers / (".config" if (headers / ".config").exists() else "include/config/auto.conf")


def fingerprint(headers: Path) -> str:
    """Return a digest that tells two builds of one release apart."""
    names = ("Module.symvers", "include/generated/utsversion.h")
    files = [configuration(headers), *(headers / name for name in names)]
    return digest(filter(Path.exists, files))


def check_release(release: str) -> None:
    """Raise if the kernel is older than the oldest that lakeml supports."""
    version = re.match(r"(\d+)\.(\d+)", release)
    if version and (int(version[1]), int(version[2])) < OLDEST_KERNEL:
        oldest = ".".join(map(str, OLDEST_KERNEL))
        raise LakemlError(f"Linux {release} is too old: lakeml needs {oldest} or later")


def check_headers(release: str, headers: Path) -> None:
    """Raise if the kernel is too old, or if its headers are not installed."""
    check_release(release)
    if not (headers / "Makefile").exists():
        command = install_hint("headers").replace(os.uname().release, release)
        raise LakemlError(
            f"the headers of kernel {release} are missing: install them with `{command}`"
        )
