"""The ioctls of /dev/lakeml-lambda."""

import ctypes
import errno
import io
import os
from typing import Any

from lakeml.errors import LakemlError
from lakeml.subsystems.lambdaio import abi
from lakeml.subsystems.lambdaio._native import ffi
from lakeml.subsystems.lambdaio.abi import Ioctl, Side
from lakeml.subsystems.lambdaio.machine import Outcome, call_error

_libc = ctypes.CDLL(None, use_errno=True)


def open_device() -> io.FileIO:
    """Open /dev/lakeml-lambda, or raise an error that says how to get it."""
    try:
        return io.FileIO(abi.DEVICE, "r+")
    except FileNotFoundError:
        raise LakemlError(
            "lakeml_lambda.ko is not loaded on this kernel: run this under `lakeml guest run`, "
            "or after `lakeml sbpf enable --target local`; target none needs no module",
            errno=errno.ENODEV,
        ) from None
    except PermissionError:
        raise LakemlError(
            "the λ calls need CAP_SYS_ADMIN: run as root", errno=errno.EPERM
        ) from None


def _address_and_size(buffer: Any) -> tuple[int, int]:
    if isinstance(buffer, int):
        return 0, buffer
    return int(ffi.cast("uintptr_t", ffi.from_buffer(buffer))), len(buffer)


def ioctl(
    device: io.FileIO,
    command: Ioctl,
    program: int = 0,
    fd: int = -1,
    side: Side = Side.AUTO,
    offset: int = 0,
    input: Any = b"",
    output: Any = b"",
    profiling: tuple[int, int] = (0, 0),
) -> tuple[int, Outcome]:
    """Make an ioctl, and return the program's ID and the outcome.

    For a buffer that stays in the kernel (a read's input or a write's output), pass its size.
    """
    buffers = (*_address_and_size(input), *_address_and_size(output))
    fields = (abi.ABI, program, fd, side, offset, *buffers, *profiling, 0, 0, 0, 0, b"")
    while True:
        request = ctypes.create_string_buffer(abi.REQUEST.pack(*fields), abi.REQUEST.size)
        failed = _libc.ioctl(device.fileno(), ctypes.c_ulong(command), request)
        if (code := ctypes.get_errno()) != errno.EINTR or not failed:
            break
    _, program, _, ran_on, *_, r0, spent, ns, instruction, reason = abi.REQUEST.unpack(request.raw)
    if failed:
        raise call_error(code, reason.rstrip(b"\0").decode() or os.strerror(code), instruction)
    return program, Outcome(r0, spent, ns, Side(ran_on))


class InKernel:
    """A program that is loaded in the kernel module."""

    def __init__(self, image: bytes, period: int = 0, length: int = 0) -> None:
        self._device = open_device()
        try:
            self._id, _ = ioctl(self._device, Ioctl.LOAD, input=image, profiling=(period, length))
        except LakemlError:
            self._device.close()
            raise

    def run(self, memory: bytearray) -> Outcome:
        return ioctl(self._device, Ioctl.RUN, self._id, output=memory)[1]

    def pread(self, fd: int, length: int, offset: int, output: bytearray, side: Side) -> Outcome:
        return ioctl(self._device, Ioctl.PREAD, self._id, fd, side, offset, length, output)[1]

    def pwrite(self, fd: int, input: memoryview, offset: int, size: int, side: Side) -> Outcome:
        return ioctl(self._device, Ioctl.PWRITE, self._id, fd, side, offset, input, size)[1]

    def close(self) -> None:
        self._device.close()
