"""Runs in a guest: calls the module as a caller that it must refuse, and prints each answer."""

import ctypes
import os
import sys

sys.path.insert(0, sys.argv[1])

from lakeml.errors import LakemlError
from lakeml.kernel import abi, device, netlink

libc = ctypes.CDLL(None)


def attempt(name, function):
    try:
        function()
    except LakemlError as error:
        print(name, error.errno, error)
    else:
        print(name, "allowed")


def rollback():
    device.ioctl(abi.Ioctl.ROLLBACK, "scratch")


abi.ABI_VERSION += 1
attempt("abi", rollback)
abi.ABI_VERSION -= 1

# Stay root, with every other capability, so that only the module's own check can refuse.
inherited = os.open(device.DEVICE, os.O_RDWR)
header, sets = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
libc.capget(header, sets)
sets[0] &= ~(1 << 21)
libc.capset(header, sets)
attempt("open", rollback)
attempt("netlink", netlink.status)
device.os.open = lambda *_: inherited
attempt("inherited", rollback)
