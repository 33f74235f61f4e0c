"""Loads an eBPF offload policy through the kernel's verifier, and gives it to a service."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from lakeml.errors import LakemlError
from lakeml.kernel import device
from lakeml.kernel.abi import Ioctl
from lakeml.runner.call import Call
from lakeml.system.packages import install_hint

# Ubuntu 22.04 has only the second, which is libbpf 0.5.
_LIBRARIES = ("libbpf.so.1", "libbpf.so.0")
_LIBBPF_WARN = 0
_LOG_CHARACTERS = 4000
# libbpf_print_fn_t. Both x86-64 and arm64 pass its va_list as a pointer.
_PRINTER = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p)


def _libbpf() -> ctypes.CDLL:
    for name in _LIBRARIES:
        with suppress(OSError):
            return ctypes.CDLL(name)
    raise LakemlError(f"libbpf is missing: install it with `{install_hint('libbpf')}`")


@contextmanager
def _warnings(bpf: ctypes.CDLL) -> Iterator[list[str]]:
    """Collect libbpf's warnings. Before libbpf 0.7 only they carry the verifier's log."""
    libc, warnings = ctypes.CDLL(None), []

    def collect(level: int, template: bytes, arguments: int) -> int:
        text, values = ctypes.c_char_p(), ctypes.c_void_p(arguments)
        if level == _LIBBPF_WARN and libc.vasprintf(ctypes.byref(text), template, values) >= 0:
            warnings.append((text.value or b"").decode(errors="replace"))
            libc.free(text)
        return 0

    printer = _PRINTER(collect)
    bpf.libbpf_set_print(printer)
    try:
        yield warnings
    finally:
        bpf.libbpf_set_print(None)


def _log(warnings: list[str]) -> str:
    return "".join(warnings)[-_LOG_CHARACTERS:]


def _next_program(
    bpf: ctypes.CDLL, opened: ctypes.c_void_p, previous: ctypes.c_void_p | None
) -> ctypes.c_void_p:
    # libbpf 0.6 renamed the function, and swapped its arguments.
    if hasattr(bpf, "bpf_object__next_program"):
        function, arguments = bpf.bpf_object__next_program, [opened, previous]
    else:
        function, arguments = bpf.bpf_program__next, [previous, opened]
    function.restype = ctypes.c_void_p
    return ctypes.c_void_p(function(*arguments))


@contextmanager
def _opened(
    bpf: ctypes.CDLL, image: bytes, warnings: list[str]
) -> Iterator[tuple[ctypes.c_void_p, ctypes.c_void_p]]:
    """Parse an object file, without the kernel. Yield the object and its one program."""
    bpf.bpf_object__open_mem.restype, bpf.libbpf_get_error.restype = ctypes.c_void_p, ctypes.c_long
    opened = ctypes.c_void_p(bpf.bpf_object__open_mem(image, ctypes.c_size_t(len(image)), None))
    # On failure libbpf 1 returns NULL, and libbpf 0 an error code in the place of a pointer.
    if not opened or bpf.libbpf_get_error(opened):
        raise LakemlError("it is no object file for BPF", log=_log(warnings))
    try:
        program = _next_program(bpf, opened, None)
        if not program or _next_program(bpf, opened, program):
            raise LakemlError("it must have one function that is marked LAKEML_POLICY_PROGRAM")
        yield opened, program
    finally:
        bpf.bpf_object__close(opened)


def install(call: Call, service: str) -> None:
    """Load the payload, a BPF object file, as a service's policy. The service keeps it alive."""
    bpf = _libbpf()
    with _warnings(bpf) as warnings, _opened(bpf, call.payload, warnings) as (opened, program):
        if code := bpf.bpf_object__load(opened):
            # libbpf has error codes of its own, beside the system's.
            cause = ctypes.create_string_buffer(256)
            bpf.libbpf_strerror(code, cause, ctypes.c_size_t(len(cause)))
            raise LakemlError(
                f"the kernel refused it ({cause.value.decode(errors='replace')}): "
                "see the verifier's log above",
                log=_log(warnings),
            )
        device.ioctl(Ioctl.PROGRAM, service, bpf.bpf_program__fd(program))
