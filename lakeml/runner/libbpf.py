"""Calls the target's libbpf through ctypes."""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from lakeml.errors import LakemlError
from lakeml.system.packages import install_hint

# Ubuntu 22.04 has only the second, which is libbpf 0.5.
_LIBRARIES = ("libbpf.so.1", "libbpf.so.0")
_LIBBPF_WARN = 0
# libbpf_print_fn_t. Both x86-64 and arm64 pass its va_list as a pointer.
_PRINTER = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p)
# libbpf has one printer for the whole process, and a guest's runner serves several clients.
_PRINTER_LOCK = threading.Lock()


class Libbpf:
    """libbpf's functions, as ``library``, with what is needed to call them from Python."""

    def __init__(self) -> None:
        self._warnings: list[str] = []
        for name in _LIBRARIES:
            with suppress(OSError):
                self.library = ctypes.CDLL(name, use_errno=True)
                return
        raise LakemlError(f"libbpf is missing: install it with `{install_hint('libbpf')}`")

    def pointer(self, function: str, *arguments: object) -> ctypes.c_void_p:
        """Call a function that returns a pointer."""
        getattr(self.library, function).restype = ctypes.c_void_p
        return ctypes.c_void_p(getattr(self.library, function)(*arguments))

    def text(self, function: str, *arguments: object) -> str:
        """Call a function that returns a string."""
        return ctypes.string_at(self.pointer(function, *arguments)).decode(errors="replace")

    def describe(self, code: int) -> str:
        """Return the meaning of an error code, which may be one of libbpf's own."""
        cause = ctypes.create_string_buffer(256)
        self.library.libbpf_strerror(code, cause, ctypes.c_size_t(len(cause)))
        return cause.value.decode(errors="replace")

    @property
    def log(self) -> str:
        """The warnings that ``collecting_warnings`` has collected, with any log of the verifier."""
        return "".join(self._warnings)

    @contextmanager
    def collecting_warnings(self) -> Iterator[None]:
        """Collect libbpf's warnings in ``log`` during a `with` block."""
        libc = ctypes.CDLL(None)

        def collect(level: int, template: bytes, arguments: int) -> int:
            text, values = ctypes.c_char_p(), ctypes.c_void_p(arguments)
            if level == _LIBBPF_WARN and libc.vasprintf(ctypes.byref(text), template, values) >= 0:
                self._warnings.append((text.value or b"").decode(errors="replace"))
                libc.free(text)
            return 0

        printer = _PRINTER(collect)
        with _PRINTER_LOCK:
            self.library.libbpf_set_print(printer)
            try:
                yield
            finally:
                self.library.libbpf_set_print(None)

    @contextmanager
    def opened(self, image: bytes) -> Iterator[ctypes.c_void_p]:
        """Parse an object file without the kernel, and close it after a `with` block."""
        self.library.libbpf_get_error.restype = ctypes.c_long
        opened = self.pointer("bpf_object__open_mem", image, ctypes.c_size_t(len(image)), None)
        # On failure libbpf 1 returns NULL, and libbpf 0 an error code in the place of a pointer.
        if not opened or self.library.libbpf_get_error(opened):
            raise LakemlError("it is no object file for BPF", log=self.log)
        try:
            yield opened
        finally:
            self.library.bpf_object__close(opened)

    def programs(self, opened: ctypes.c_void_p) -> Iterator[ctypes.c_void_p]:
        """Yield an object's programs."""
        program = ctypes.c_void_p()
        # libbpf 0.6 renamed the function, and swapped its arguments.
        while program := (
            self.pointer("bpf_object__next_program", opened, program)
            if hasattr(self.library, "bpf_object__next_program")
            else self.pointer("bpf_program__next", program, opened)
        ):
            yield program

    def maps(self, opened: ctypes.c_void_p) -> Iterator[ctypes.c_void_p]:
        """Yield an object's maps."""
        bpf_map = ctypes.c_void_p()
        while bpf_map := self.pointer("bpf_object__next_map", opened, bpf_map):
            yield bpf_map
