"""A kernel that the user has built, laid out in the cache as Debian's are."""

import re
import shutil
from pathlib import Path

from lakeml.errors import LakemlError
from lakeml.files import cached, digest, run_tool
from lakeml.progress import step

_IMAGE, _RELEASE = "arch/x86/boot/bzImage", "include/config/kernel.release"
# For the guest to boot and be reached; for the modules; for bcc.
_OPTIONS = (
    *("VIRTIO_PCI", "VIRTIO_CONSOLE", "NET_9P_VIRTIO", "9P_FS", "OVERLAY_FS", "FW_CFG_SYSFS"),
    *("SERIAL_8250_CONSOLE", "DEVTMPFS", "TMPFS"),
    *("MODULE_UNLOAD", "KRETPROBES", "KALLSYMS_ALL", "DEBUG_INFO_BTF", "CRYPTO_GCM"),
    *("BPF_SYSCALL", "BPF_EVENTS", "KPROBE_EVENTS"),
)


def _check(tree: Path) -> None:
    for name in (".config", _IMAGE, _RELEASE, "Module.symvers", "modules.order"):
        if not (tree / name).is_file():
            raise LakemlError(f"{tree}: has no {name}: run `make` there, for x86-64, with modules")
    enabled = re.findall(r"^CONFIG_(\w+)=[ym]$", (tree / ".config").read_text(), re.MULTILINE)
    if absent := [f"CONFIG_{name}" for name in _OPTIONS if name not in enabled]:
        raise LakemlError(f"{tree}: that kernel lacks {', '.join(absent)}: build it with them")


def staged(tree: Path) -> Path:
    """The root of its files. Each new build gets its own."""
    _check(tree)
    release = (tree / _RELEASE).read_text().strip()

    def stage(root: Path) -> None:
        with step(f"Copying Linux {release} and its modules into {root.parent}"):
            run_tool(
                *("make", "-s", "-C", tree, f"INSTALL_MOD_PATH={root}", "INSTALL_MOD_STRIP=1"),
                "modules_install",
                failure=f"{tree}: cannot install its modules: run `make` there",
            )
        for folder in ("boot", "usr/src"):
            (root / folder).mkdir(parents=True)
        shutil.copy(tree / _IMAGE, root / f"boot/vmlinuz-{release}")
        (root / f"usr/src/linux-headers-{release}").symlink_to(tree)

    modules = [tree / name for name in (tree / "modules.order").read_text().split()]
    built = [it.stat().st_mtime_ns for each in modules if (it := each.with_suffix(".ko")).exists()]
    return cached(f"kernels/own-{digest([tree / _IMAGE], str(tree), str(built))}", stage)
