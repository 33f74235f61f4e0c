"""Builds lakeml.subsystems.blockio._native. setup.py runs this from the project's root."""

from pathlib import Path

from cffi import FFI

PORTABLE = Path("lakeml/kmod/blockio/portable")
# Each header here is plain enough for cffi to read.
NATIVE = Path("lakeml/subsystems/blockio/native")

headers = "".join(path.read_text() for path in sorted(NATIVE.glob("*.h")))
builder = FFI()
builder.cdef(headers)
builder.set_source(
    "lakeml.subsystems.blockio._native",
    headers,
    sources=sorted(str(path) for folder in (PORTABLE, NATIVE) for path in folder.glob("*.c")),
    depends=sorted(map(str, [*Path("lakeml/kmod").rglob("*.h"), *NATIVE.glob("*.h")])),
    include_dirs=[str(PORTABLE)],
    extra_compile_args=["-O2", "-std=gnu11", "-fvisibility=hidden"],
)
