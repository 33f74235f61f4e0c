"""A kernel's types, read from its BTF through libbpf. The layout is that of <linux/btf.h>."""

import ctypes
import struct
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cache, cached_property

from lakeml.errors import LakemlError


class Kind(IntEnum):
    VOID = 0
    INT = 1
    PTR = 2
    ARRAY = 3
    STRUCT = 4
    UNION = 5
    ENUM = 6
    TYPEDEF = 8
    VOLATILE = 9
    CONST = 10
    RESTRICT = 11
    FUNC = 12
    FUNC_PROTO = 13
    TYPE_TAG = 18
    ENUM64 = 19


_ALIASES = (Kind.TYPEDEF, Kind.VOLATILE, Kind.CONST, Kind.RESTRICT, Kind.TYPE_TAG)
_HEADER = struct.Struct("<III")


@cache
def _libbpf() -> ctypes.CDLL:
    try:
        lib = ctypes.CDLL("libbpf.so.1")
    except OSError:
        raise LakemlError("libbpf is missing: run `sudo apt-get install libbpf1`") from None
    handle, u32, text = ctypes.c_void_p, ctypes.c_uint32, ctypes.c_char_p
    for name, result, *arguments in (
        ("btf__new", handle, text, u32),
        ("btf__free", None, handle),
        ("btf__type_cnt", u32, handle),
        ("btf__type_by_id", handle, handle, u32),
        ("btf__name_by_offset", text, handle, u32),
        ("btf__resolve_size", ctypes.c_int64, handle, u32),
        ("btf__find_by_name_kind", ctypes.c_int32, handle, text, u32),
    ):
        function = getattr(lib, name)
        function.restype, function.argtypes = result, arguments
    return lib


@dataclass(frozen=True)
class Member:
    type: "Type"
    bit_offset: int
    bit_size: int  # 0 unless it is a bit field


class Type:
    """A type, seen through its typedefs and qualifiers."""

    def __init__(self, btf: "Btf", number: int) -> None:
        self._btf = btf
        while True:
            self._number = number
            self._address = _libbpf().btf__type_by_id(btf.handle, number)
            self._name, self._info, number = _HEADER.unpack(ctypes.string_at(self._address, 12))
            self.kind = self._info >> 24 & 0x1F
            if self.kind not in _ALIASES:
                break
        self._refers_to = number

    def _records(self, layout: str, count: int | None = None) -> Iterator[tuple[int, ...]]:
        size = struct.calcsize(layout) * (self._info & 0xFFFF if count is None else count)
        return struct.iter_unpack(layout, ctypes.string_at(self._address + _HEADER.size, size))

    def __str__(self) -> str:
        if self.kind in (Kind.PTR, Kind.ARRAY):
            return f"{self.target} {'*' if self.kind == Kind.PTR else '[]'}"
        prefix: dict[int, str] = {Kind.STRUCT: "struct ", Kind.UNION: "union ", Kind.VOID: "void"}
        prefix |= {Kind.ENUM: "enum ", Kind.FUNC_PROTO: "function"}
        return prefix.get(self.kind, "") + self._btf.text(self._name)

    @property
    def size(self) -> int:
        return int(_libbpf().btf__resolve_size(self._btf.handle, self._number))

    @property
    def is_scalar(self) -> bool:
        return self.kind in (Kind.INT, Kind.ENUM, Kind.ENUM64, Kind.PTR) and self.size <= 8

    @property
    def is_signed(self) -> bool:
        if self.kind == Kind.INT:
            return bool(next(self._records("<I", 1))[0] >> 24 & 1)
        return self.kind in (Kind.ENUM, Kind.ENUM64) and bool(self._info >> 31)

    @property
    def target(self) -> "Type":
        """What a pointer points at, an array holds, a prototype returns or a function is."""
        if self.kind == Kind.ARRAY:
            return Type(self._btf, next(self._records("<III", 1))[0])
        return Type(self._btf, self._refers_to)

    @property
    def members(self) -> dict[str, Member]:
        """With those of anonymous structs and unions. Empty for any other kind of type."""
        found: dict[str, Member] = {}
        if self.kind not in (Kind.STRUCT, Kind.UNION):
            return found
        for name, number, offset in self._records("<III"):
            bits, offset = (offset >> 24, offset & 0xFFFFFF) if self._info >> 31 else (0, offset)
            member = Member(Type(self._btf, number), offset, bits)
            if name:
                found[self._btf.text(name)] = member
            else:
                for inner, each in member.type.members.items():
                    found[inner] = Member(each.type, offset + each.bit_offset, each.bit_size)
        return found

    @property
    def parameters(self) -> list[tuple[str, "Type"]]:
        records = self._records("<II")
        return [(self._btf.text(name), Type(self._btf, number)) for name, number in records]

    @property
    def enumerators(self) -> dict[str, int]:
        if self.kind == Kind.ENUM:
            records = self._records("<Ii" if self.is_signed else "<II")
        elif self.kind == Kind.ENUM64:
            records = self._records("<Iq")
        else:
            return {}
        return {self._btf.text(name): value for name, value in records}


class Btf:
    def __init__(self, data: bytes) -> None:
        self.handle = _libbpf().btf__new(data, len(data))
        if not self.handle:
            raise LakemlError("libbpf cannot read this kernel's BTF: install a newer libbpf")
        weakref.finalize(self, _libbpf().btf__free, self.handle)

    def text(self, offset: int) -> str:
        return str(_libbpf().btf__name_by_offset(self.handle, offset).decode())

    def find(self, name: str, *kinds: Kind) -> Type | None:
        for kind in kinds:
            number = _libbpf().btf__find_by_name_kind(self.handle, name.encode(), kind)
            if number > 0:
                return Type(self, number)
        return None

    def member(self, path: str) -> Member:
        """Such as ``"file.f_ra.ra_pages"``, with its offset from the start of the first struct."""
        outermost, *names = path.split(".")
        struct = self.find(outermost, Kind.STRUCT)
        found = struct and Member(struct, 0, 0)
        for name in names:
            if not found or not (inner := found.type.members.get(name)):
                raise LakemlError(f"this kernel has no {path}, which the probe needs: use another")
            found = replace(inner, bit_offset=found.bit_offset + inner.bit_offset)
        assert found
        return found

    def functions(self) -> list[str]:
        types = (Type(self, number) for number in range(1, _libbpf().btf__type_cnt(self.handle)))
        return [str(type) for type in types if type.kind == Kind.FUNC]

    @cached_property
    def enumerators(self) -> dict[str, int | None]:
        """Every enum's constants; None for a name to which two enums give different values."""
        found: dict[str, int | None] = {}
        for number in range(1, _libbpf().btf__type_cnt(self.handle)):
            for name, value in Type(self, number).enumerators.items():
                found[name] = value if found.get(name, value) == value else None
        return found
