"""Finds the kernel that `guest.kernel` names. Debian's are unpacked, and never installed."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from lakeml.debian import toolsets
from lakeml.errors import LakemlError, suggest
from lakeml.kernel.headers import check_release
from lakeml.system.files import cache_dir, cached_in_place, digest, is_cached_in_place
from lakeml.target import debug_kernel, own_kernel, packaged_kernel
from lakeml.target.guest_kernel import GuestKernel

# Each of Debian's kernels, the default first: its suite, and the package of its newest build.
KERNELS = {
    "6.12": ("bookworm-security", "linux-image-6.12-amd64"),
    "6.1": ("bookworm-security", "linux-image-amd64"),
    "latest": ("trixie-backports", "linux-image-amd64"),
}
DEFAULT_KERNEL = next(iter(KERNELS))
HOST_KERNEL = "host"


def _folder(name: str) -> Path:
    return cache_dir().resolve() / "kernels" / name


def is_fetched(name: str) -> bool:
    """Return whether a guest can have that kernel without a download or a kernel build."""
    if name == debug_kernel.NAME:
        return debug_kernel.is_built(DEFAULT_KERNEL)
    return name not in KERNELS or _is_complete(_folder(f"debian-{name}"))


def _is_complete(root: Path) -> bool:
    """Return whether a packaged kernel is unpacked, and its compiler is still there."""
    return is_cached_in_place(root) and (root / packaged_kernel.COMPILER_LINK).exists()


def _packaged(name: str, build: Callable[[Path], None]) -> GuestKernel:
    root = _folder(name)
    if not is_cached_in_place(root):
        toolsets.GUEST.fetched()  # Its depmod is needed last, so fail before the download.
    elif not _is_complete(root):
        packaged_kernel.compiler_of(GuestKernel.staged_in(root).headers).fetched()
    return GuestKernel.staged_in(cached_in_place(root, build))


def staged_kernels() -> list[GuestKernel]:
    """Return the kernels in the cache that are ready to boot."""
    roots = [root for root in _folder("").glob("*") if _is_complete(root)]
    roots += _folder("").glob(f"own-{'[0-9a-f]' * 12}")
    return [GuestKernel.staged_in(root) for root in sorted(roots)]


def headers_here(release: str) -> list[Path]:
    """Return the headers of that release among the guest kernels and this machine's own."""
    folders = [kernel.headers for kernel in staged_kernels() if kernel.release == release]
    folders.append(Path("/lib/modules", release, "build").resolve())
    return [headers for headers in folders if (headers / "Makefile").exists()]


def guest_kernel(name: str) -> GuestKernel:
    """Return a kernel by its name or its folder, after fetching or unpacking it if need be."""
    if name in KERNELS:
        return _packaged(f"debian-{name}", partial(packaged_kernel.fetch, name, *KERNELS[name]))
    if name == HOST_KERNEL:
        return own_kernel.installed()
    if name == debug_kernel.NAME:
        return own_kernel.built_in(debug_kernel.built(DEFAULT_KERNEL, KERNELS[DEFAULT_KERNEL][0]))
    if os.sep in name:
        os.stat(name)  # Its error comes with the nearest paths.
    if not (folder := Path(name).resolve()).is_dir():
        check_release(name)
        known = suggest("", [*KERNELS, HOST_KERNEL, debug_kernel.NAME])
        hint = f"{known}, or give the folder of a kernel's build or of its .deb files"
        raise LakemlError(f"there is no guest kernel {name!r}: {hint}")
    debs = packaged_kernel.packages_in(folder)
    if not debs or (folder / ".config").exists():
        return own_kernel.built_in(folder)
    identity = [(deb.name, deb.stat().st_size, deb.stat().st_mtime_ns) for deb in debs]
    unpack = partial(packaged_kernel.unpack, folder, debs)
    return _packaged(f"debs-{digest([], repr(identity))}", unpack)
