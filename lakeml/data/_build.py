"""Builds lakeml.data._native. setup.py runs this from the project's root."""

from pathlib import Path

from cffi import FFI

HEADER = Path("lakeml/data/native/scan.h")

builder = FFI()
builder.cdef(HEADER.read_text())
builder.set_source(
    "lakeml.data._native",
    HEADER.read_text(),
    sources=[str(HEADER.with_suffix(".c"))],
    depends=[str(HEADER)],
    extra_compile_args=["-O2", "-fvisibility=hidden"],
)
