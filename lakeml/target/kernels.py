"""The guest kernels: Debian's packages, unpacked into the cache and never installed."""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from lakeml.errors import LakemlError, suggest
from lakeml.files import cache_dir, cached, run_tool
from lakeml.progress import step
from lakeml.target import debug_kernel, own_kernel
from lakeml.target.apt import Apt

# Each supported kernel, the default first, and the Debian 12 package that names its newest build.
KERNELS = {"6.12": "linux-image-6.12-amd64", "6.1": "linux-image-amd64"}
DEFAULT_KERNEL = next(iter(KERNELS))


@dataclass(frozen=True)
class GuestKernel:
    root: Path

    @property
    def image(self) -> Path:
        return next(self.root.glob("boot/vmlinuz-*"))

    @property
    def release(self) -> str:
        return self.image.name.removeprefix("vmlinuz-")

    @property
    def headers(self) -> Path:
        return self.root / f"usr/src/linux-headers-{self.release}"


def is_fetched(series: str) -> bool:
    if series == debug_kernel.NAME:
        return debug_kernel.is_built(DEFAULT_KERNEL)
    return (cache_dir() / "kernels" / series).exists()


def headers_here(release: str) -> list[Path]:
    """A guest's, and this machine's own."""
    patterns = (cache_dir() / "kernels", "*/lib/modules/*"), (Path("/lib/modules"), "*")
    found = (path for root, pattern in patterns for path in root.glob(f"{pattern}/build/Makefile"))
    return [path.parent.resolve() for path in found if path.parent.parent.name == release]


def guest_kernel(name: str) -> GuestKernel:
    """By its series, as `debug`, or by the folder that it was built in."""
    if name in KERNELS:
        return GuestKernel(cached(f"kernels/{name}", lambda root: _fetch(name, root)))
    if name == debug_kernel.NAME:
        return GuestKernel(own_kernel.staged(debug_kernel.built(DEFAULT_KERNEL)))
    if os.sep in name:
        os.stat(name)  # Its error comes with the nearest paths.
    if not Path(name).is_dir():
        known = suggest("", [*KERNELS, debug_kernel.NAME])
        hint = f"{known}, or give the folder that you built yours in"
        raise LakemlError(f"there is no guest kernel {name!r}: {hint}")
    return GuestKernel(own_kernel.staged(Path(name).resolve()))


def _fetch(series: str, root: Path) -> None:
    work = root / "apt"
    with step(f"Fetching Debian's {series} kernel into {root.parent} (about 120 MB)"):
        apt = Apt(work, f"Debian's {series} kernel")
        image = apt.depends(KERNELS[series], rf"linux-image-{re.escape(series)}\.\S+")[0]
        headers = image.replace("image", "headers")
        tools = apt.depends(headers, r"linux-headers-\S+|linux-kbuild-\S+")
        apt.unpack(root, image, headers, *tools)
        shutil.rmtree(work)
        _relocate(GuestKernel(root))


def _relocate(kernel: GuestKernel) -> None:
    """Debian's headers point at /usr/src. Make them work from wherever they lie."""
    common = next(kernel.headers.parent.glob("*-common")).name
    (kernel.headers / "Makefile").write_text(
        f"include $(realpath $(dir $(realpath $(lastword $(MAKEFILE_LIST))))../{common})/Makefile\n"
    )
    for name, folder in (("build", kernel.headers.name), ("source", common)):
        link = kernel.root / "lib/modules" / kernel.release / name
        link.unlink(missing_ok=True)
        link.symlink_to(f"../../../usr/src/{folder}")
    run_tool(
        "depmod", "-b", kernel.root, kernel.release, failure="cannot index the guest's modules"
    )
