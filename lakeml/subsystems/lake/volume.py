"""A real encrypted volume: dm-crypt with AES-GCM, and its tags on dm-integrity."""

from collections.abc import Iterator
from contextlib import contextmanager

from lakeml.target.kernel import Kernel
from lakeml.target.standins import Standin, standin_paths

CIPHER = "lakeml_gcm(aes)"
SERVICE = "aes-gcm"
KERNEL_PERCENT = "/sys/module/lakeml_cipher/parameters/kernel_percent"
# Each sector has 12 bytes of IV and 16 of authentication tag.
_TAG_BYTES = 28
# The disk is this fast so that the cipher is the bottleneck.
_MBPS = (50_000, 50_000)
# Without this rule udev reads sectors that have no tag yet, and the kernel logs integrity errors.
_RULES = "/run/udev/rules.d/56-lakeml.rules"
_RULE = 'ENV{DM_NAME}=="lakeml-*", ENV{DM_UDEV_DISABLE_DISK_RULES_FLAG}="1"'
_ADD_RULE = 'mkdir -p "${1%/*}" && echo "$2" > "$1" && { udevadm control --reload || true; }'


@contextmanager
def _map_device(kernel: Kernel, name: str, mib: int, target: str) -> Iterator[str]:
    quiet = ("dmsetup", "--noudevsync")
    kernel.programs.run(*quiet, "create", name, "--table", f"0 {mib << 11} {target}")
    with kernel.programs.finally_running(*quiet, "remove", "--retry", name):
        query = ("dmsetup", "info", "-c", "--noheadings", "-o", "blkdevname", name)
        yield f"/dev/{kernel.programs.run(*query).decode().strip()}"


@contextmanager
def create_integrity_disk(kernel: Kernel, mib: int) -> Iterator[str]:
    """Create a temporary dm-integrity disk in memory, and yield its path."""
    kernel.programs.require("dmsetup")
    kernel.modules.load("lakeml_cipher")
    (disk,) = standin_paths(kernel, 1)
    kernel.programs.run("sh", "-c", _ADD_RULE, "sh", _RULES, _RULE)
    target = f"integrity {disk} 0 {_TAG_BYTES} D 1 block_size:4096"
    with (
        kernel.programs.finally_running("rm", "-f", _RULES),
        kernel.settings.applied(Standin(mib + mib // 8 + 32, steady_mbps=_MBPS).settings(1)),
        _map_device(kernel, "lakeml-tags", mib, target) as path,
    ):
        yield path


@contextmanager
def open_crypt(kernel: Kernel, disk: str, mib: int, cipher: str, key: bytes) -> Iterator[str]:
    """Map dm-crypt over a disk, and yield its path. Use a throw-away key: `ps` can show it."""
    options = f"2 integrity:{_TAG_BYTES}:aead sector_size:4096"
    target = f"crypt capi:{cipher}-random {key.hex()} 0 {disk} 0 {options}"
    with _map_device(kernel, "lakeml-crypt", mib, target) as path:
        yield path
