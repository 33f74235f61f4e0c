"""Unpacks a kernel's .deb packages into the cache, ready to boot and to build modules against."""

import re
from pathlib import Path

from lakeml.debian import toolsets
from lakeml.debian.archive import Package, open_suite, version_key
from lakeml.debian.relocate import relocate
from lakeml.debian.unpack import fetch_and_unpack, unpack_files
from lakeml.errors import LakemlError
from lakeml.kernel.headers import check_release, configuration
from lakeml.system.files import check_free_space
from lakeml.target.guest_kernel import GuestKernel, check_bootable
from lakeml.ui.progress import step

# The packages of one build have its version in their names. The others are for installing it.
_OF_ONE_BUILD = r"linux-(image|binary|modules|base|headers|kbuild)-\d"
_DEFAULT_GCC = 14
# In a kernel's root, a link to the root of its compiler.
COMPILER_LINK = "compiler"
# How much larger than its packages a kernel is once unpacked, at the most.
_EXPANSION = 6
# make prefers this file's name to Makefile. So whoever builds against the headers, with lakeml or
# without, gets the compiler that the kernel was built with.
_GNUMAKEFILE = """\
export PATH := {search_path}:$(PATH)
.PHONY: forward $(MAKECMDGOALS)
$(or $(MAKECMDGOALS),all): forward
\t@:
forward:
\t@$(MAKE) --no-print-directory -C {headers} -f Makefile $(MAKECMDGOALS)
"""


def debian_packages(suite: str, metapackage: str) -> list[Package]:
    """Return the packages of the kernel build that an image metapackage points at."""
    names = [metapackage, metapackage.replace("image", "headers")]
    return open_suite(suite).closure(names, follow=_OF_ONE_BUILD)


def fetch(name: str, suite: str, metapackage: str, root: Path) -> None:
    subject = f"Debian's {name} kernel"
    fetch_and_unpack(subject, debian_packages(suite, metapackage), root)
    _arrange(subject, root)


def unpack(folder: Path, debs: list[Path], root: Path) -> None:
    size = sum(deb.stat().st_size for deb in debs)
    check_free_space(root, _EXPANSION * size, f"the kernel in {folder}")
    with step(f"Unpacking the kernel in {folder}"):
        unpack_files(debs, root)
    _arrange(folder, root)


def _only_image(origin: str | Path, root: Path) -> GuestKernel:
    """Return the kernel that was unpacked into ``root``. Raise if there are none or several."""
    # Debian's newer kernels have their image beside their modules, and the others in /boot.
    (root / "boot").mkdir(exist_ok=True)
    for image in root.glob("usr/lib/modules/*/vmlinuz"):
        if not (link := root / f"boot/vmlinuz-{image.parent.name}").exists():
            link.symlink_to(image)
    releases = sorted(path.name.removeprefix("vmlinuz-") for path in root.glob("boot/vmlinuz-*"))
    if not releases:
        raise LakemlError(
            f"{origin}: no package there has a kernel image: add its linux-image package, "
            "and its linux-binary package if it has one"
        )
    if len(releases) > 1:
        raise LakemlError(f"{origin}: has the kernels {', '.join(releases)}: keep one in a folder")
    return GuestKernel.staged_in(root)


def _check_complete(origin: str | Path, kernel: GuestKernel, headers: Path) -> None:
    parts = {
        f"linux-modules-{kernel.release}": kernel.modules / "kernel",
        f"linux-headers-{kernel.release}": configuration(headers),
    }
    if configuration(headers).exists():
        # Debian's Makefile only includes the common one, and Ubuntu's is a link to it.
        makefile = headers / "Makefile"
        text = makefile.read_text() if makefile.exists() else ""
        included = re.search(r"^include (?:\S*/)?(linux-headers-[^/]+/Makefile)$", text, re.M)
        parts["common linux-headers"] = headers.parent / included[1] if included else makefile
        parts["linux-kbuild"] = headers / "scripts/mod/modpost"
    if absent := [package for package, evidence in parts.items() if not evidence.exists()]:
        raise LakemlError(f"{origin}: add this kernel's package {' and '.join(absent)}")


def compiler_of(headers: Path) -> toolsets.Toolset:
    """Return the version of GCC that the kernel was built with."""
    version = re.search(
        r"^CONFIG_GCC_VERSION=(\d+)\d{4}$", configuration(headers).read_text(), re.M
    )
    return toolsets.compiler(int(version[1]) if version else _DEFAULT_GCC)


def forward_make(folder: Path, headers: Path, compiler: toolsets.Toolset) -> None:
    """Have `make -C FOLDER` run the Makefile of the headers, with that compiler."""
    text = _GNUMAKEFILE.format(search_path=compiler.search_path, headers=headers)
    (folder / "GNUmakefile").write_text(text)


def packages_in(folder: Path) -> list[Path]:
    """Return a kernel's .deb files. Of several revisions of one package, return the newest."""
    debs = sorted(folder.glob("linux-*.deb"), key=lambda deb: version_key(deb.name))
    newest = {deb.name.partition("_")[0]: deb for deb in debs}
    # `make bindeb-pkg` leaves packages of debugging symbols and of user space's headers there too.
    return [deb for name, deb in newest.items() if "-dbg" not in name and "-libc-" not in name]


def _arrange(origin: str | Path, root: Path) -> None:
    """Check an unpacked kernel, and make its headers and modules work from the cache."""
    kernel = _only_image(origin, root)
    check_release(kernel.release)
    headers = root / f"usr/src/linux-headers-{kernel.release}"
    _check_complete(origin, kernel, headers)
    check_bootable(origin, kernel.release, configuration(headers))

    compiler = compiler_of(headers)
    (root / COMPILER_LINK).symlink_to(compiler.fetched())
    for name in ("scripts", "tools"):
        relocate((headers / name).resolve().rglob("*"), compiler.root)
    makefile = (headers / "Makefile").read_text()
    (headers / "Makefile").write_text(re.sub(r"(?<=[ =])(?=/usr/src/)", str(root), makefile))
    forward_make(headers, headers, compiler)
    # A guest mounts the modules' folder elsewhere, where a relative link would lead nowhere.
    for name in ("build", "source"):
        link = kernel.modules / name
        target = link.resolve() if link.exists() else headers
        link.unlink(missing_ok=True)
        link.symlink_to(target)
    kernel.index_modules()
