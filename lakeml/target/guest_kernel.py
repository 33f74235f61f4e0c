"""The files of a kernel that a guest can boot."""

import re
from dataclasses import dataclass
from pathlib import Path

from lakeml.debian import toolsets
from lakeml.errors import LakemlError
from lakeml.kernel.headers import check_release
from lakeml.system.files import run_tool

# The CONFIG options that a guest needs to boot and be reached, then the modules', then bcc's.
_OPTIONS = (
    *("VIRTIO_PCI", "VIRTIO_CONSOLE", "NET_9P_VIRTIO", "9P_FS", "OVERLAY_FS"),
    *("BLK_DEV_INITRD", "SERIAL_8250_CONSOLE", "DEVTMPFS", "TMPFS"),
    *("MODULE_UNLOAD", "KRETPROBES", "KALLSYMS_ALL", "DEBUG_INFO_BTF", "CRYPTO_GCM"),
    *("BPF_SYSCALL", "BPF_EVENTS", "KPROBE_EVENTS"),
)


@dataclass(frozen=True)
class GuestKernel:
    """A bootable kernel. ``root`` holds lib/modules/RELEASE: it is in the cache, or it is /."""

    root: Path
    release: str
    image: Path
    # A folder that stands for the headers, where those need a compiler that the host lacks.
    stand_in_headers: Path | None = None

    @classmethod
    def staged_in(cls, root: Path) -> "GuestKernel":
        """Return the one kernel in a folder of the cache."""
        image = next(root.glob("boot/vmlinuz-*"))
        return cls(root, image.name.removeprefix("vmlinuz-"), image)

    @property
    def modules(self) -> Path:
        return self.root / "lib/modules" / self.release

    @property
    def headers(self) -> Path:
        return self.stand_in_headers or (self.modules / "build").resolve()

    def index_modules(self) -> None:
        run_tool(
            *(toolsets.GUEST.program("depmod"), "-b", self.root, self.release),
            failure=f"cannot index the modules of Linux {self.release}",
        )


def check_bootable(origin: str | Path, release: str, config: Path) -> None:
    """Raise if a kernel is too old, or lacks an option that a guest, the modules or bcc need."""
    check_release(release)
    enabled = re.findall(r"^CONFIG_(\w+)=[ym]$", config.read_text(), re.MULTILINE)
    if "X86_64" not in enabled:
        raise LakemlError(f"{origin}: that kernel is not for x86-64, as guests are")
    if absent := [f"CONFIG_{name}" for name in _OPTIONS if name not in enabled]:
        raise LakemlError(f"{origin}: that kernel lacks {', '.join(absent)}: build it with them")
