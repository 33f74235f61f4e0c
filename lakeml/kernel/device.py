"""The ioctls of /dev/lakeml."""

import ctypes
import errno
import os

from lakeml.errors import LakemlError
from lakeml.kernel import abi

DEVICE = "/dev/lakeml"
NOT_LOADED = "lakeml.ko is not loaded on this kernel: `lakeml push` loads it"
NOT_PERMITTED = "lakeml.ko needs CAP_SYS_ADMIN: run as root"
RELOAD = "unload the modules with rmmod, and lakeml loads its own"

_libc = ctypes.CDLL(None, use_errno=True)


def ioctl(
    command: int, slot: str, arg: int = 0, data: bytes = b"", out_size: int = 0, table: bytes = b""
) -> tuple[int, bytes]:
    """Make one ioctl on a slot, and return its result and its output buffer."""
    source = ctypes.create_string_buffer(data, len(data))
    out = ctypes.create_string_buffer(out_size)
    fields = ctypes.create_string_buffer(table, len(table))
    name = abi.encode_name(slot, abi.SLOT_LEN, "slot")
    buffers = [n for part in (source, out, fields) for n in (ctypes.addressof(part), len(part))]
    request = bytearray(abi.REQUEST.pack(abi.ABI_VERSION, arg, name, *buffers, 0, b""))
    try:
        descriptor = os.open(DEVICE, os.O_RDWR)
    except FileNotFoundError:
        raise LakemlError(NOT_LOADED, errno=errno.ENODEV) from None
    except PermissionError:
        raise LakemlError(NOT_PERMITTED, errno=errno.EPERM) from None
    try:
        # Through ctypes, because fcntl.ioctl drops the reason that a failed call writes back.
        shared = (ctypes.c_char * len(request)).from_buffer(request)
        failed = _libc.ioctl(descriptor, ctypes.c_ulong(command), shared)
    finally:
        os.close(descriptor)
    *_, result, reason = abi.REQUEST.unpack(request)
    if failed:
        code = ctypes.get_errno()
        message = reason.rstrip(b"\0").decode(errors="replace") or os.strerror(code)
        if code in (errno.EPROTO, errno.ENOTTY):
            message += f": {RELOAD}"
        raise LakemlError(message, errno=code)
    return result, out.raw
