"""Builds the _native of each subsystem that has C. setup.py runs this from the project's root."""

from pathlib import Path

from cffi import FFI


def _builder(name: str) -> FFI:
    portable, native = (
        Path(f"lakeml/kmod/{name}/portable"),
        Path(f"lakeml/subsystems/{name}/native"),
    )
    # Each header in native/ is plain enough for cffi to read, unless api.cdef speaks for them.
    headers = "".join(path.read_text() for path in sorted(native.glob("*.h")))
    declared = headers
    if (api := native / "api.cdef").exists():
        headers, _, declared = api.read_text().partition("\n\n")
    builder = FFI()
    builder.cdef(declared)
    builder.set_source(
        f"lakeml.subsystems.{name}._native",
        headers,
        sources=sorted(str(path) for folder in (portable, native) for path in folder.glob("*.c")),
        depends=sorted(map(str, [*Path("lakeml/kmod").rglob("*.h"), *native.iterdir()])),
        include_dirs=[str(portable), str(native), "lakeml/kmod/uapi"],
        extra_compile_args=["-O2", "-std=gnu11", "-fvisibility=hidden"],
    )
    return builder


# cffi looks a builder up by its name in this file.
for _native in Path("lakeml/subsystems").glob("*/native"):
    globals()[_native.parent.name] = _builder(_native.parent.name)
