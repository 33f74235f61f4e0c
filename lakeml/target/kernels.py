"""The guest kernels: Debian's packages, unpacked into the cache and never installed."""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from lakeml.errors import LakemlError, suggest
from lakeml.files import cache_dir, cached, run_tool
from lakeml.progress import step
from lakeml.target import own_kernel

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
    return (cache_dir() / "kernels" / series).exists()


def headers_here(release: str) -> list[Path]:
    """A guest's, and this machine's own."""
    patterns = (cache_dir() / "kernels", "*/lib/modules/*"), (Path("/lib/modules"), "*")
    found = (path for root, pattern in patterns for path in root.glob(f"{pattern}/build/Makefile"))
    return [path.parent.resolve() for path in found if path.parent.parent.name == release]


def guest_kernel(name: str) -> GuestKernel:
    """By its series, or by the folder that it was built in."""
    if name in KERNELS:
        return GuestKernel(cached(f"kernels/{name}", lambda root: _fetch(name, root)))
    if os.sep in name:
        os.stat(name)  # Its error comes with the nearest paths.
    if not Path(name).is_dir():
        hint = f"{suggest('', KERNELS)}, or give the folder that you built yours in"
        raise LakemlError(f"there is no guest kernel {name!r}: {hint}")
    return GuestKernel(own_kernel.staged(Path(name).resolve()))


def _fetch(series: str, root: Path) -> None:
    work = root / "apt"
    with step(f"Fetching Debian's {series} kernel into {root.parent} (about 120 MB)"):
        _download(series, work)
        for package in work.glob("*.deb"):
            run_tool("dpkg-deb", "-x", package, root, failure=f"cannot unpack {package.name}")
        shutil.rmtree(work)
        _relocate(GuestKernel(root))


def _download(series: str, work: Path) -> None:
    # With package lists of its own, apt needs no root and never asks for a withdrawn version.
    (work / "lists/partial").mkdir(parents=True)
    own = [f"-oDir::State::Lists={work}/lists", f"-oDir::Cache={work}", "-oDebug::NoLocking=1"]
    own.append("-oAPT::Sandbox::User=root")
    failure = (
        f"cannot fetch Debian's {series} kernel: "
        "apt needs the network, and Debian 12's main and security sources"
    )

    def depends(package: str, pattern: str) -> list[str]:
        listed = run_tool("apt-cache", *own, "depends", package, failure=failure)
        found = re.findall(rf"Depends: ({pattern})$", listed, re.MULTILINE)
        if not found:
            raise LakemlError(failure)
        return found

    run_tool("apt-get", *own, "update", failure=failure)
    image = depends(KERNELS[series], rf"linux-image-{re.escape(series)}\.\S+")[0]
    headers = image.replace("image", "headers")
    tools = depends(headers, r"linux-headers-\S+|linux-kbuild-\S+")
    run_tool("apt-get", *own, "download", image, headers, *tools, failure=failure, cwd=work)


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
