"""A real encrypted volume: dm-crypt with AES-GCM, and its tags on dm-integrity."""

from collections.abc import Iterator
from contextlib import contextmanager

from lakeml.target.kernel import Kernel
from lakeml.target.standins import Standin, standin_paths

CIPHER = "lakeml_gcm(aes)"
SERVICE = "aes-gcm"
KERNEL_PERCENT = "/sys/module/lakeml_cipher/parameters/kernel_percent"
# Each sector's: 12 bytes of IV, and 16 of tag.
_TAG_BYTES = 28
# So fast that the cipher is what is timed.
_MBPS = (50_000, 50_000)
# Else udev would read sectors that have no tag yet, which the kernel logs as forged.
_RULES = "/run/udev/rules.d/56-lakeml.rules"
_RULE = 'ENV{DM_NAME}=="lakeml-*", ENV{DM_UDEV_DISABLE_DISK_RULES_FLAG}="1"'
_ADD_RULE = 'mkdir -p "${1%/*}" && echo "$2" > "$1" && { udevadm control --reload || true; }'


@contextmanager
def _mapped(kernel: Kernel, name: str, mib: int, target: str) -> Iterator[str]:
    quiet = ("dmsetup", "--noudevsync")
    kernel.programs.run(*quiet, "create", name, "--table", f"0 {mib << 11} {target}")
    with kernel.programs.finally_running(*quiet, "remove", "--retry", name):
        node = kernel.programs.run(
            "dmsetup", "info", "-c", "--noheadings", "-o", "blkdevname", name
        )
        yield f"/dev/{node.decode().strip()}"


@contextmanager
def tagged_disk(kernel: Kernel, mib: int) -> Iterator[str]:
    """In memory."""
    kernel.programs.require("dmsetup")
    kernel.modules.load("lakeml_cipher")
    (disk,) = standin_paths(kernel, 1)
    kernel.programs.run("sh", "-c", _ADD_RULE, "sh", _RULES, _RULE)
    with (
        kernel.programs.finally_running("rm", "-f", _RULES),
        kernel.settings.applied(Standin(mib + mib // 8 + 32, steady_mbps=_MBPS).settings(1)),
        _mapped(
            kernel, "lakeml-tags", mib, f"integrity {disk} 0 {_TAG_BYTES} D 1 block_size:4096"
        ) as path,
    ):
        yield path


@contextmanager
def opened(kernel: Kernel, disk: str, mib: int, cipher: str, key: bytes) -> Iterator[str]:
    """The key is on a command line, so it must be one to throw away."""
    options = f"2 integrity:{_TAG_BYTES}:aead sector_size:4096"
    target = f"crypt capi:{cipher}-random {key.hex()} 0 {disk} 0 {options}"
    with _mapped(kernel, "lakeml-crypt", mib, target) as path:
        yield path
