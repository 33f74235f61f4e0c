"""A kernel's headers, which both the modules' build and bcc need."""

import os
from pathlib import Path

from lakeml.errors import LakemlError
from lakeml.files import digest


def running_headers() -> Path:
    return Path("/lib/modules", os.uname().release, "build")


def fingerprint(headers: Path) -> str:
    """It tells two builds of one release apart."""
    names = (".config", "Module.symvers", "include/generated/utsversion.h")
    return digest(headers / name for name in names if (headers / name).exists())


def check_headers(release: str, headers: Path) -> None:
    if not (headers / "Makefile").exists():
        raise LakemlError(
            f"the headers of kernel {release} are missing: "
            f"install them with `sudo apt-get install linux-headers-{release}`"
        )
