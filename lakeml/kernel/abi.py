"""kmod/uapi/lakeml_abi.h in Python. A test compiles the header and compares the two."""

import struct
from enum import IntEnum

from lakeml.errors import LakemlError

ABI_VERSION = 1
SLOT_LEN = 32
ID_LEN = 24
NAME_LEN = 64
ERROR_LEN = 192

IMAGE_MAGIC = 0x4C4D4B4C
IMAGE_FORMAT = 2
MAX_IMAGE = 16 << 20
MAX_COST = 1 << 26
MAX_WIDTH = 4096
MAX_LAYERS = 16
MAX_OPERATORS = 128
MAX_VALUES = 1 << 17
COEFFICIENTS = 7
LAST_STEP = 1
RESET_AFTER = 2
OTHER_ROW = 4
GRU_ZERO = 16384
MAX_DECIMALS = 18
MAX_LEVEL = 32767
KNOTS = 257
MAX_EXPONENT = 4096
ZERO_EXPONENT = -16384
EVERY_ROW = 2**63 - 1
PEAK_COST = 3 << 19

TABLE_MAGIC = 0x54464B4C
MAX_NODES = 480
MAX_FIELDS = 128
MAX_ARGS = 6
MISSING = -(2**63)

MAX_TRANSFER = 64 << 20
CLASSES = 16
MAX_HOOKS = 32
FIGURES = 3
NO_FIGURE = 2**64 - 1
BUCKETS = 320

IMAGE = struct.Struct(f"<IIIHBB{ID_LEN}s")
INPUT = struct.Struct(f"<{NAME_LEN}sqqIBBBB")
FILLS = struct.Struct("<I4x")
FILLS_MAGIC = 0x49464B4C
FILL = struct.Struct("<qI4x")
LAYER = struct.Struct("<BBBxHHII")
LSTM = struct.Struct("<II")
OPERATOR = struct.Struct("<BBHHHIIIIQ")
FOREST = struct.Struct("<IIII")
BRANCH = struct.Struct("<qIHH")
BRANCH_CATEGORICAL = 0x4000
BRANCH_MISSING_RIGHT = 0x8000
FALLBACK = struct.Struct("<qiiI4x")
SCALING = struct.Struct("<qii")
TIMING = struct.Struct("<8I")
WIDE = struct.Struct("<4H")
TABLE = struct.Struct(f"<IHHHHHH{NAME_LEN}s")
NODE = struct.Struct("<BBHHHq")
FIELD = struct.Struct(f"<{NAME_LEN}sHB5x")
REQUEST = struct.Struct(f"<II{SLOT_LEN}s7Q{ERROR_LEN}s")
COUNTERS = struct.Struct(f"<{13 + 3 * CLASSES}Q")
EXTRA_COUNTERS = struct.Struct("<33Qq")
OUTPUT = struct.Struct("<IHHq")
OUTPUT_MAGIC = 0x554F4B4C
LOG_ROW = struct.Struct("<3Q4qII")
HOOK_OF_BPF = 1
MAX_ACTIONS = 64
RATIO_ONE = 10**6
CAPTURE_EVENTS = 0x80000000
LIMITS = struct.Struct(f"<II{FIGURES}Q")
GUARD = struct.Struct(f"<II{2 * FIGURES}Q")
DEFAULT_GUARD = struct.Struct("<5Q")
NO_DEFAULT_GUARD = 0x100
RANGE_COUNT = struct.Struct(f"<{NAME_LEN}sQ")
TRIP = struct.Struct("<4Q")
TRIP_FAULT = 255
DURATIONS = struct.Struct(f"<{2 + BUCKETS}Q")
REGISTRY_INFO = struct.Struct(f"<{SLOT_LEN}s{SLOT_LEN}sII4Q")
KEY = struct.Struct(f"<{NAME_LEN}sHBxI")

_IOC = 3 << 30 | REQUEST.size << 16 | 0xB9 << 8 | 0x40


class Ioctl(IntEnum):
    PUSH = _IOC
    ROLLBACK = _IOC + 1
    INFER = _IOC + 2
    TIME = _IOC + 3
    MODE = _IOC + 4
    CAPTURE = _IOC + 5
    DRAIN = _IOC + 6
    REGISTRIES = _IOC + 7
    TAKE = _IOC + 8
    GUARD = _IOC + 9
    TRIAL = _IOC + 10
    HOOK = _IOC + 11
    STOPWATCH = _IOC + 12
    PROBE_COST = _IOC + 13
    SERVICES = _IOC + 14
    SERVICE = _IOC + 15
    PROGRAM = _IOC + 16
    RELAY = _IOC + 17
    CONTEST = _IOC + 18
    BORROW = _IOC + 19
    GIVE_BACK = _IOC + 20
    RANGES = _IOC + 21
    EXPLORE = _IOC + 22
    LOG = _IOC + 23
    FEATURES = _IOC + 24


class LogKind(IntEnum):
    DECISION = 0
    OUTCOME = 1
    HEALTH = 2
    END = 3


class Head(IntEnum):
    BINARY = 0
    MULTICLASS = 1
    REGRESSION = 2


class LayerKind(IntEnum):
    DENSE = 0
    LSTM = 1
    FOREST = 2
    GRAPH = 3


class OperatorKind(IntEnum):
    DENSE = 0
    LSTM = 1
    GRU = 2
    NORM = 3
    MAX = 4
    MEAN = 5
    EMBEDDING = 6


class Function(IntEnum):
    NONE = 0
    RELU = 1
    SIGMOID = 2
    TANH = 3
    LEAKY = 4
    GATED = 5


class Activation(IntEnum):
    SCORE = 0
    RELU = 1
    CURVE = 2


class Path(IntEnum):
    BEST = 0
    SCALAR = 1
    AVX2 = 2
    AVX512 = 3
    VNNI = 4


class Subject(IntEnum):
    CLOCK = 0
    ENGINE = 1
    INT64 = 2
    PEAK = 3
    DECISION = 4


class Mode(IntEnum):
    OFF = 0
    SHADOW = 1
    ENFORCE = 2


class Op(IntEnum):
    CONST = 0
    ARG = 1
    RET = 2
    NOW = 3
    LOAD = 4
    UBITS = 5
    SBITS = 6
    ADD = 7
    SUB = 8
    MUL = 9
    DIV = 10
    MOD = 11
    AND = 12
    OR = 13
    XOR = 14
    SHL = 15
    SHR = 16
    EQ = 17
    LT = 18
    SELECT = 19
    MIN = 20
    MAX = 21
    HASH = 22
    DEFAULT = 23
    LOG2 = 24
    CURRENT = 25
    CPU = 26
    COUNTER = 27


def encode_name(name: str, size: int, what: str) -> bytes:
    """Encode a name for a fixed-size field. Raise if it is too long: struct would truncate it."""
    encoded = name.encode()
    if not 0 < len(encoded) < size or b"\0" in encoded:
        raise LakemlError(f"the {what} name {name!r} must be 1 to {size - 1} bytes long")
    return encoded


def decode_name(field: bytes) -> str:
    """Return the name in a fixed-size field, which ends at the first zero byte."""
    return field.partition(b"\0")[0].decode(errors="replace")
