"""The user's own kernels: one that they have built, and the one that their machine has."""

import os
import re
import shutil
from dataclasses import replace
from pathlib import Path

from lakeml.debian import toolsets
from lakeml.debian.archive import version_key
from lakeml.errors import LakemlError
from lakeml.kernel.headers import check_headers, configuration, fingerprint
from lakeml.system.files import cache_dir, cached, digest, run_tool
from lakeml.target.guest_kernel import GuestKernel, check_bootable
from lakeml.target.packaged_kernel import compiler_of, forward_make
from lakeml.ui.progress import note, step

_IMAGE, _RELEASE = "arch/x86/boot/bzImage", "include/config/kernel.release"


def built_in(tree: Path) -> GuestKernel:
    """Return the kernel that was built in a source tree. Each new build is copied to the cache."""
    for name in (".config", _IMAGE, _RELEASE, "Module.symvers", "modules.order"):
        if not (tree / name).is_file():
            raise LakemlError(
                f"{tree}: has no {name}: run `make` there, for x86-64, with modules; "
                "or name a folder of a kernel's .deb files"
            )
    release = (tree / _RELEASE).read_text().strip()
    check_bootable(tree, release, tree / ".config")

    def stage(root: Path) -> None:
        depmod = toolsets.GUEST.program("depmod")
        with step(f"Copying Linux {release} and its modules into {root.parent}"):
            run_tool(
                *("make", "-s", "-C", tree, f"INSTALL_MOD_PATH={root}", "INSTALL_MOD_STRIP=1"),
                *(f"DEPMOD={depmod}", "modules_install"),
                failure=f"{tree}: cannot install its modules: run `make` there",
            )
        (root / "boot").mkdir()
        shutil.copy(tree / _IMAGE, root / f"boot/vmlinuz-{release}")

    order = (tree / "modules.order").read_text().split()
    modules = [(tree / name).with_suffix(".ko") for name in order]
    built = [file.stat().st_mtime_ns for file in modules if file.exists()]
    name = f"kernels/own-{digest([tree / _IMAGE], str(tree), str(built))}"
    return GuestKernel.staged_in(cached(name, stage))


def _with_debians_compiler(headers: Path) -> Path | None:
    """Return a copy of the headers that builds with Debian's GCC, if the host lacks theirs."""
    options = configuration(headers).read_text()
    named = re.search(r'^CONFIG_CC_VERSION_TEXT="?(\S*gcc-\d+) ', options, re.MULTILINE)
    if not named or shutil.which(named[1]):
        return None
    compiler = compiler_of(headers)
    compiler.fetched()

    def link(folder: Path) -> None:
        for entry in headers.iterdir():
            (folder / entry.name).symlink_to(entry)
        forward_make(folder, headers, compiler)

    name = digest([], str(headers), fingerprint(headers), compiler.search_path)
    return cached(f"kernels/host-{name}", link)


def installed(root: Path = Path("/")) -> GuestKernel:
    """Return the running kernel if its files are installed, and otherwise the newest that is."""
    images = {
        modules.name: image
        for modules in root.glob("lib/modules/*")
        for image in (root / f"boot/vmlinuz-{modules.name}", modules / "vmlinuz")
        if os.path.exists(image)  # Only root may enter some machines' /boot.
    }
    if not images:
        raise LakemlError(
            "this machine has no kernel installed in /boot or /lib/modules, as is usual in a "
            "container and in WSL: choose one of Debian's kernels, such as guest.kernel=latest"
        )
    if (release := os.uname().release) not in images:
        release = max(images, key=version_key)
        note(f"The running kernel's files are not installed, so the guest gets Linux {release}")
    kernel = GuestKernel(root, release, images[release])
    check_headers(release, kernel.headers)
    check_bootable(kernel.image, release, configuration(kernel.headers))
    kernel = replace(kernel, stand_in_headers=_with_debians_compiler(kernel.headers))
    if os.access(kernel.image, os.R_OK):
        return kernel
    # Ubuntu lets only root read the image. Its time in the name keeps a stale copy from booting.
    copy = cache_dir() / f"kernels/vmlinuz-{release}-{kernel.image.stat().st_mtime:.0f}"
    copy.parent.mkdir(parents=True, exist_ok=True)
    if not copy.exists():
        raise LakemlError(
            f"only root may read {kernel.image}: run `sudo install -m 644 {kernel.image} {copy}`"
        )
    return replace(kernel, image=copy)
