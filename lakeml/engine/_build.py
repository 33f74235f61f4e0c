"""Builds lakeml.engine._native. setup.py runs this from the project's root."""

import platform

from cffi import FFI

PORTABLE = "lakeml/kmod/portable"
# The kernel's flags that decide what code comes out, so that speed here is speed there.
KERNEL_FLAGS = ["-O2", "-std=gnu11", "-fno-strict-aliasing", "-fno-strict-overflow"]
KERNEL_FLAGS += ["-fno-delete-null-pointer-checks", "-mgeneral-regs-only"]
if platform.machine() == "x86_64":
    KERNEL_FLAGS += ["-mno-red-zone", "-falign-jumps=1", "-falign-loops=1"]

builder = FFI()
builder.cdef("""
    struct lakeml_image { char id[...]; ...; };
    struct lakeml_net {
        const struct lakeml_image *image;
        uint32_t inputs, outputs;
        unsigned long long cost;
        size_t scratch_size;
        ...;
    };
    const char *lakeml_net_parse(struct lakeml_net *, const void *, size_t);
    void lakeml_net_infer(const struct lakeml_net *, const long long *, size_t,
                          long long *, void *);
""")
builder.set_source(
    "lakeml.engine._native",
    '#include "net.h"',
    sources=[f"{PORTABLE}/{name}.c" for name in ("image", "infer")],
    include_dirs=[PORTABLE],
    extra_compile_args=KERNEL_FLAGS,
)
