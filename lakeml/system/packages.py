"""The system packages that lakeml can ask for, under their names in apt, dnf and pacman."""

import glob
import os
import shutil
from dataclasses import dataclass

from lakeml.errors import LakemlError
from lakeml.system.files import search_path

_INSTALL_COMMANDS = {
    "apt-get": "sudo apt-get install",
    "dnf": "sudo dnf install",
    "pacman": "sudo pacman -S",
}


@dataclass(frozen=True)
class SystemPackage:
    """A package's name in each package manager, or an empty name where that one lacks it.

    ``evidence`` is a program, or a pattern of paths, whose presence shows that it is installed.
    """

    evidence: str
    apt: str
    dnf: str
    pacman: str

    @property
    def is_installed(self) -> bool:
        if self.evidence.startswith("/"):
            return bool(glob.glob(self.evidence))
        return shutil.which(self.evidence, path=search_path()) is not None


_RELEASE = os.uname().release
PACKAGES = {
    "bcc": SystemPackage("/usr/lib/python3*/*-packages/bcc", "python3-bpfcc", "bcc", "python-bcc"),
    "bc": SystemPackage("bc", "bc", "bc", "bc"),
    "bison": SystemPackage("bison", "bison", "bison", "bison"),
    "bpftool": SystemPackage("bpftool", "bpftool", "bpftool", "bpf"),
    "clang": SystemPackage("clang", "clang", "clang", "clang"),
    "debootstrap": SystemPackage("debootstrap", "debootstrap", "debootstrap", "debootstrap"),
    "dkms": SystemPackage("dkms", "dkms", "dkms", "dkms"),
    "dmsetup": SystemPackage("dmsetup", "dmsetup", "device-mapper", "device-mapper"),
    "fio": SystemPackage("fio", "fio", "fio", "fio"),
    "flex": SystemPackage("flex", "flex", "flex", "flex"),
    "gcc": SystemPackage("gcc", "gcc", "gcc", "gcc"),
    "gpgv": SystemPackage("gpgv", "gpgv", "gnupg2", "gnupg"),
    "headers": SystemPackage(
        f"/lib/modules/{_RELEASE}/build/Makefile",
        f"linux-headers-{_RELEASE}",
        f"kernel-devel-{_RELEASE}",
        "linux-headers",
    ),
    "iperf3": SystemPackage("iperf3", "iperf3", "iperf3", "iperf3"),
    "iproute2": SystemPackage("tc", "iproute2", "iproute-tc", "iproute2"),
    "libbpf": SystemPackage("/usr/include/bpf/libbpf.h", "libbpf-dev", "libbpf-devel", "libbpf"),
    "libc-headers": SystemPackage("/usr/include/stdio.h", "libc6-dev", "glibc-devel", "glibc"),
    "libelf-headers": SystemPackage(
        "/usr/include/libelf.h", "libelf-dev", "elfutils-libelf-devel", "libelf"
    ),
    "make": SystemPackage("make", "make", "make", "make"),
    "pahole": SystemPackage("pahole", "pahole", "dwarves", "pahole"),
    "python": SystemPackage("/usr/bin/python3", "python3", "python3", "python"),
    "redis": SystemPackage("redis-benchmark", "redis-tools", "valkey-compat-redis", "valkey"),
    "rocksdb": SystemPackage("db_bench", "rocksdb-tools", "rocksdb-tools", ""),
    "sqlite": SystemPackage("sqlite3", "sqlite3", "sqlite", "sqlite"),
    "systemd": SystemPackage("systemctl", "systemd", "systemd", "systemd"),
    "xz": SystemPackage("xz", "xz-utils", "xz", "xz"),
}


def install_commands(*names: str) -> dict[str, str]:
    """Return the command that installs these packages, for each package manager that has them."""
    packages = [PACKAGES[name] for name in names]
    commands = {}
    for manager, command in _INSTALL_COMMANDS.items():
        own_names = [getattr(package, manager.removesuffix("-get")) for package in packages]
        if all(own_names):
            commands[manager] = f"{command} {' '.join(own_names)}"
    return commands


def install_hint(*names: str) -> str:
    """Return the install command for this machine, or every command if its manager is unknown."""
    commands = install_commands(*names)
    usable = [commands[manager] for manager in commands if shutil.which(manager)]
    return usable[0] if usable else "` or `".join(commands.values())


def require(*names: str) -> None:
    """Raise, naming the install command, unless this machine has these packages."""
    if absent := [name for name in names if not PACKAGES[name].is_installed]:
        raise LakemlError(f"this machine lacks {', '.join(absent)}: run `{install_hint(*absent)}`")
