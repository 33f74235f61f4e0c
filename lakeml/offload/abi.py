"""kmod/uapi/lakeml_worker.h in Python. A test compiles the header and compares the two."""

import struct
from enum import IntEnum

from lakeml.kernel.abi import NAME_LEN, SLOT_LEN

MAX_CALLS = 256
MAX_REGION = 1 << 30
MAX_PADDING = 32 << 10
MAX_BATCH = 4096
WORDS = 12
NEVER = 2**32 - 1

MESSAGE = struct.Struct(f"<QIiQ{WORDS}Q")
RING = struct.Struct(f"<{128 * (1 + MAX_CALLS)}x")
ATTACH = struct.Struct(f"<6I{NAME_LEN}s")
GCM = struct.Struct("<IHHII32s16s12s4x")
SETTINGS = struct.Struct("<8I")
SERVICE_INFO = struct.Struct(f"<{SLOT_LEN}s{SETTINGS.size}sII5Q")
WORKER_INFO = struct.Struct(f"<{NAME_LEN}sII7Q")
CONTEST = struct.Struct(f"<8I{SETTINGS.size}s{SLOT_LEN}s")
ROUND = struct.Struct("<HHIII")
LAP = struct.Struct("<4Q4I")

IOC_ATTACH = 3 << 30 | ATTACH.size << 16 | 0xB9 << 8 | 0x3F


class Channel(IntEnum):
    RING = 0
    NETLINK = 1


class Format(IntEnum):
    S64 = 0
    MILLIONTHS = 1
    FLOAT = 2


class Seal(IntEnum):
    ENCRYPT = 0
    DECRYPT = 1
    DONE = 2
    FORGED = 3


class Rule(IntEnum):
    NONE = 0
    ENGINE = 1
    WORKER = 2
    AUTO = 3


class Job(IntEnum):
    PING = 0
    MODEL = 1
    KNN = 2
    GCM = 3
