"""Builds lakeml.engine._native. setup.py runs this from the project's root."""

import platform
from pathlib import Path

from cffi import FFI

PORTABLE, REMOTE = "lakeml/kmod/portable", "lakeml/kmod/remote/portable"
NATIVE = "lakeml/engine/native"
# The kernel's code generation flags, so that timings in user space hold for the kernel.
KERNEL_FLAGS = ["-O2", "-std=gnu11", "-fno-strict-aliasing", "-fno-strict-overflow"]
KERNEL_FLAGS += ["-fno-delete-null-pointer-checks", "-funsigned-char", "-mgeneral-regs-only"]
if platform.machine() == "x86_64":
    KERNEL_FLAGS += ["-mno-red-zone", "-falign-jumps=1", "-falign-loops=1"]

builder = FFI()
builder.cdef("""
    struct lakeml_image { char id[...]; ...; };
    struct lakeml_net {
        const struct lakeml_image *image;
        uint32_t inputs, outputs;
        _Bool has_range;
        unsigned long long cost;
        ...;
    };
    enum lakeml_path { LAKEML_PATH_BEST, ... };
    struct lakeml_plan { enum lakeml_path path; ...; };
    struct lakeml_engine {
        struct lakeml_net net;
        struct lakeml_plan vector;
        _Bool has_fallback;
        uint16_t compact_size;
        ...;
    };

    _Bool lakeml_cpu_has(enum lakeml_path);
    int lakeml_engine_init(struct lakeml_engine *, const void *, size_t, uint32_t,
                           unsigned long long, const char **);
    void lakeml_engine_destroy(struct lakeml_engine *);
    size_t lakeml_engine_scratch(const struct lakeml_engine *, size_t);
    _Bool lakeml_engine_infer(const struct lakeml_engine *, const long long *, size_t,
                              long long *, void *);
    uint32_t lakeml_engine_run(const struct lakeml_engine *, const long long *, size_t,
                               long long *, void *);
    uint32_t lakeml_forest_methods(const struct lakeml_engine *);
    _Bool lakeml_is_out_of_range(const struct lakeml_net *, uint32_t, long long);
    int lakeml_time(const void *, size_t, long long *, size_t, const char **);

    struct lakeml_message { unsigned long long id, word[...]; uint32_t call; int result; ...; };
    struct lakeml_worker_info { ...; };
    extern struct lakeml_worker_info lakeml_link;
    extern unsigned long long lakeml_link_epoch;
    void lakeml_link_look(void);
    int lakeml_relay(const void *, size_t, void *, size_t, const char **);
    int lakeml_contest(const void *, size_t, void *, size_t, const char **);
    extern "Python+C" int lakeml_link_gcm(void *, size_t);
""")
END = Path(NATIVE, "end.h").read_text()
builder.cdef(END)
builder.set_source(
    "lakeml.engine._native",
    f'#include "engine.h"\n#include "timing.h"\n#include "remote.h"\n{END}',
    sources=sorted(str(c) for part in (PORTABLE, REMOTE, NATIVE) for c in Path(part).glob("*.c")),
    depends=sorted(map(str, [*Path("lakeml/kmod").rglob("*.h"), Path(NATIVE, "end.h")])),
    include_dirs=[PORTABLE, REMOTE],
    extra_compile_args=[*KERNEL_FLAGS, "-fvisibility=hidden"],
)
