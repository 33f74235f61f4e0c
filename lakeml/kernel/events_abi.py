"""kmod/uapi/lakeml_events.h in Python. A test compiles the header and compares the two."""

import struct
from enum import IntEnum

from lakeml.kernel.abi import MAX_FIELDS, NAME_LEN

EVENTS_MAGIC = 0x54454B4C
MAX_SITES = 8
MAX_EVENT_TYPES = 16
MAX_KEY_TABLES = 8
MAX_COUNTERS = 8
MAX_STEPS = 1024
MAX_REGISTERS = 768
MAX_WORDS = 256
MAX_HISTORY = 256 << 20
MAX_TRACE_ARGS = 12
MAX_KEY_NODES = 24
WAYS = 7
NONE = 0xFFFF
FIRST_COLUMN = 2
SWEEP_MS = 100

# The members of struct lakeml_event_table between its fields and its arrays.
EVENT_COUNTS = struct.Struct("<16Hq")
COUNTER = struct.Struct("<II")
KEY_TABLE = struct.Struct("<HHI")
# The members of struct lakeml_key_lookup before its nodes.
KEY_LOOKUP_HEADER = struct.Struct(f"<{NAME_LEN}sQ")
KEYS_READ = struct.Struct(f"<{MAX_FIELDS}H")
EVENT_TYPE = struct.Struct(f"<4B4H4x{MAX_FIELDS}H")
STEP = struct.Struct("<BBHHHqHHH2x")
# The members of struct lakeml_site before its nodes.
SITE_HEADER = struct.Struct(f"<{NAME_LEN}s5H6x")


class SiteKind(IntEnum):
    FUNCTION = 0
    TRACEPOINT = 1


class StepOp(IntEnum):
    COPY = 64
    SCALE = 65
    COUNT = 66
    SUM = 67
    LOWEST = 68
    HIGHEST = 69
    AVERAGE = 70
    SINCE = 71
    DECAYED = 72
    PEEK = 73
    PUSH = 74
