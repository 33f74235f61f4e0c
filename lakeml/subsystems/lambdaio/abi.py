"""The ABI of kmod/uapi/lakeml_lambda.h and of the device's channel. A test compares it with C."""

import struct
from enum import IntEnum

DEVICE = "/dev/lakeml-lambda"
SLOT = "lambdaio"
ABI = 1
MAX_BYTES = 64 << 20
PERIOD, LENGTH = 200, 5
MAGIC, VERSION = 0x46504273, 1
MAX_COUNT, MAX_DATA = 8192, 16 << 20
DATA_ADDRESS = 4 << 28
STACK_BYTES = 4096
NO_INSTRUCTION = 2**32 - 1

INSTRUCTION = struct.Struct("<BBhi")
IMAGE = struct.Struct("<4I2Q")
REQUEST = struct.Struct("<IIiI5QII3QI132s")
COMMAND = struct.Struct("<II4Q")
EXTENT = struct.Struct("<3Q")
REPLY = struct.Struct("<q7Q")

_IOC = 3 << 30 | REQUEST.size << 16 | 0xB9 << 8 | 0x80


class Ioctl(IntEnum):
    LOAD = _IOC
    UNLOAD = _IOC + 1
    PREAD = _IOC + 2
    PWRITE = _IOC + 3
    RUN = _IOC + 4
    ATTACH = _IOC + 5


class Side(IntEnum):
    """Where a λ call (a read or a write through a BPF program) runs."""

    AUTO = 0
    KERNEL = 1
    DEVICE = 2


class Op(IntEnum):
    """A command to the device."""

    READ = 0
    COMPUTE = 1
    COMMIT = 2


class Checks(IntEnum):
    """The safety checks that a program is instrumented with. The kernel uses ``ALL``."""

    INTERPRETED = -1
    UNCHECKED = 0
    LOOPS = 1
    HELPERS = 2
    IN_PLACE = 3
    ALL = 4
