"""Compiles a BPF policy with clang, against the types of the kernel that is to run it."""

import hashlib
import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from lakeml.bpf.objects import BpfObject
from lakeml.collect.btf import Btf, Kind
from lakeml.debian import toolsets
from lakeml.errors import LakemlError
from lakeml.kernel.build import KMOD
from lakeml.system.files import PathLike, cached, digest, run_tool, search_path
from lakeml.system.packages import PACKAGES, install_hint

HEADERS = KMOD / "uapi"
# The first bpftool that declares the kernel's kfuncs in vmlinux.h.
_OLDEST_BPFTOOL = (7, 5)
_FLAGS = (
    *("-target", "bpfel", "-mcpu=v3", "-O2", "-g", "-Wall", "-fno-crash-diagnostics"),
    *("-Werror=implicit-function-declaration", "-ferror-limit=5"),
    # In newer kernels, a struct can have another, named one as an anonymous member.
    *("-fms-extensions", "-Wno-microsoft-anon-tag"),
)
_ARCHITECTURES = {"x86_64": "x86", "aarch64": "arm64"}


def _tools() -> tuple[PathLike, Path]:
    """Return bpftool and the folder of libbpf's headers: this machine's, or else Debian's."""
    own = shutil.which("bpftool", path=search_path())
    if own and PACKAGES["libbpf"].is_installed:
        try:
            version = re.findall(r"\d+", run_tool(own, "version", failure="bpftool does not run"))
        except LakemlError:  # Ubuntu's is a script, which fails without the kernel's own tools.
            version = []
        if tuple(map(int, version[:2])) >= _OLDEST_BPFTOOL:
            return own, Path("/usr/include/bpf")
    if os.uname().machine != "x86_64":
        hint = install_hint("bpftool", "libbpf")
        raise LakemlError(f"a BPF policy needs bpftool 7.5 and libbpf's headers: run `{hint}`")
    return toolsets.BPF.program("bpftool"), toolsets.BPF.root / "usr/include/bpf"


def kernel_headers(btf: bytes) -> Path:
    """Return a folder that has a kernel's vmlinux.h, and libbpf's headers under bpf/."""
    bpftool, libbpf = _tools()

    def build(folder: Path) -> None:
        (folder / "btf").write_bytes(btf)
        command = (bpftool, "btf", "dump", "file", folder / "btf", "format", "c")
        text = run_tool(*command, failure=f"{bpftool} cannot read this kernel's BTF")
        (folder / "vmlinux.h").write_text(text)
        (folder / "btf").unlink()
        shutil.copytree(libbpf, folder / "bpf")

    key = digest(libbpf.glob("*.h"), hashlib.sha256(btf).hexdigest())
    return cached(f"bpf/headers-{key}", build)


def _lacks_sched_ext(source: Path, btf: bytes) -> bool:
    is_scheduler = b"sched_ext_ops" in source.read_bytes()
    return is_scheduler and not Btf(btf).find("sched_ext_ops", Kind.STRUCT)


def compile_policy(
    source: PathLike, btf: bytes, defines: Mapping[str, int | str] | None = None
) -> BpfObject:
    """Compile a .bpf.c file for the kernel that has this BTF. The result is cached."""
    source = Path(source)
    source.open().close()
    # This kfunc came with Linux 6.4, as did the links that a struct_ops needs here.
    if b"\0bpf_iter_num_new\0" not in btf:
        raise LakemlError(
            f"{source}: this kernel is too old for a BPF policy, which needs Linux 6.12 or later: "
            "for a guest, set guest.kernel=latest"
        )
    architecture = _ARCHITECTURES.get(os.uname().machine, os.uname().machine)
    command = (
        *(toolsets.clang(), *_FLAGS, f"-D__TARGET_ARCH_{architecture}"),
        *("-isystem", str(kernel_headers(btf)), f"-I{HEADERS}"),
        *(f"-D{name}={value}" for name, value in (defines or {}).items()),
        *("-xc", str(source.absolute())),
    )
    failure = f"{source}: clang does not compile it: see its output above"

    def build(folder: Path) -> None:
        try:
            run_tool(*command, "-c", "-o", folder / "policy.o", failure=failure)
        except LakemlError:
            if _lacks_sched_ext(source, btf):
                raise LakemlError(
                    f"{source}: this kernel has no sched_ext (CONFIG_SCHED_CLASS_EXT): "
                    "for a guest, set guest.kernel=latest"
                ) from None
            raise

    # The preprocessor's output covers every header that the source includes.
    expanded = run_tool(*command, "-E", failure=failure)
    key = digest([source], *command, expanded)
    return BpfObject(source, (cached(f"bpf/{key}", build) / "policy.o").read_bytes())
