"""Compiles a program's C for BPF, and natively for the baselines."""

import platform
import re
import sysconfig
import tempfile
from collections.abc import Sequence
from pathlib import Path

from lakeml.debian import toolsets
from lakeml.errors import LakemlError
from lakeml.subsystems.lambdaio.elf import link
from lakeml.subsystems.lambdaio.machine import Machine
from lakeml.system.files import PathLike, cached, check_writable, digest, replacing, run_tool

PROGRAMS = Path(__file__).with_name("programs")
_COMMON = ("-O2", "-include", str(PROGRAMS / "prelude.h"))
# The C library's headers provide types, but only with the host's include path and CPU macro.
_HEADERS = ("-idirafter", f"/usr/include/{sysconfig.get_config_var('MULTIARCH')}")
_BPF = ("-target", "bpfel", "-mcpu=v3", "-ffreestanding", f"-D__{platform.machine()}__", *_HEADERS)
# Before version 18, clang crashes on a signed division.
_HINT = (
    "see its output above; BPF has no floats and only 512 bytes of stack for each function, "
    "and an old clang has no signed division"
)
# A call of one of LLVM's intrinsics for copying and filling. Its third argument is the size.
_INTRINSIC = re.compile(
    r"(?m)(?<=call void @)llvm\.(memcpy|memmove|memset)\.[\w.]+\.i64(?=\(.*, i64 (\S+), i1 \w+\))"
)
# clang expands an intrinsic into at most 128 stores, and these may be of one byte each.
_MAX_EXPANDED_BYTES = 128


def _with_loops(ir: str) -> str | None:
    """Make LLVM IR call the loops of bulk.h for the copies and fills that clang cannot expand.

    clang would call the C library for them, which its BPF back end refuses to do even if the
    program defines those functions. Returns None if there is no such copy or fill.
    """

    def redirect(call: re.Match[str]) -> str:
        name, size = call.groups()
        # To expand a memmove, clang loads everything first, which overflows the stack.
        limit = 16 if name == "memmove" else _MAX_EXPANDED_BYTES
        return call[0] if size.isdigit() and int(size) <= limit else f"sbpf_bulk_{name}"

    redirected = _INTRINSIC.sub(redirect, ir)
    if redirected == ir:
        return None
    # Once they are internal, the loops are inlined and leave no function behind.
    return re.sub(r"(?m)^define [\w ]*(?=void @sbpf_bulk_)", "define internal ", redirected)


def _compile(source: Path, out: Path, flags: Sequence[str]) -> None:
    def clang(*arguments: str | Path) -> None:
        run_tool(
            *(toolsets.clang(), *_BPF, *_COMMON, *flags, "-fno-crash-diagnostics"),
            *(*arguments, "-o", out),
            failure=f"{source}: clang does not compile it: {_HINT}",
        )

    clang("-include", PROGRAMS / "bulk.h", "-S", "-emit-llvm", "-xc", source.absolute())
    if ir := _with_loops(out.read_text("latin-1")):
        with tempfile.NamedTemporaryFile("w", encoding="latin-1", suffix=".ll") as file:
            file.write(ir)
            file.flush()
            clang("-Qunused-arguments", "-c", "-xir", file.name)
    else:
        clang("-c", "-xc", source.absolute())


def build(source: PathLike, out: PathLike | None = None, flags: Sequence[str] = ()) -> Path:
    """Compile ``source`` with clang, check that it would load, and return the object's path."""
    source = Path(source)
    out = Path(out or source.with_suffix(".o").name)
    source.open().close()
    check_writable(out, [source])
    with replacing(out) as temporary:
        _compile(source, temporary, flags)
        try:
            Machine(link(temporary.read_bytes()).image())
        except LakemlError as error:
            raise LakemlError(f"{source}: {error}", errno=error.errno) from error
    return out


def bundled(name: str) -> tuple[Path, Path]:
    """Return the paths of a bundled application's BPF object and native shared library."""

    def build_both(folder: Path) -> None:
        source = PROGRAMS / f"{name}.c"
        build(source, folder / "bpf.o")
        library = ("-shared", "-fPIC", source, "-o", folder / "native.so")
        run_tool(toolsets.clang(), *_COMMON, *library, failure=f"{source.name} does not build")

    folder = cached(f"sbpf/{name}-{digest(PROGRAMS.iterdir(), *_BPF)}", build_both)
    return folder / "bpf.o", folder / "native.so"
