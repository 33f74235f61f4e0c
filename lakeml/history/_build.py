"""Builds lakeml.history._native. setup.py runs this from the project's root."""

import platform
from pathlib import Path

from cffi import FFI

PORTABLE, HEADER = Path("lakeml/kmod/portable"), Path("lakeml/history/native/replay.h")
# Like the kernel, so that timings in user space hold for it.
FLAGS = ["-O2", "-fno-strict-aliasing", "-fno-strict-overflow", "-fvisibility=hidden"]
if platform.machine() == "x86_64":
    FLAGS.append("-mgeneral-regs-only")

builder = FFI()
builder.cdef(HEADER.read_text())
builder.set_source(
    "lakeml.history._native",
    HEADER.read_text(),
    sources=sorted(
        map(str, [HEADER.with_suffix(".c"), PORTABLE / "table.c", *PORTABLE.glob("history/*.c")])
    ),
    depends=sorted(map(str, [HEADER, *PORTABLE.rglob("*.h"), *PORTABLE.parent.glob("uapi/*.h")])),
    include_dirs=[str(PORTABLE)],
    extra_compile_args=FLAGS,
)
