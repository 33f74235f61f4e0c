"""A kernel's types, read from its BTF. The format is that of <linux/btf.h>.

A kernel has some 150,000 types and a probe uses a few dozen, so opening the data only finds where
each type starts. Everything else is decoded, and checked, when it is asked for.
"""

import struct
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property

from lakeml.errors import LakemlError


class Kind(IntEnum):
    """The BTF_KIND_* constants."""

    VOID = 0
    INT = 1
    PTR = 2
    ARRAY = 3
    STRUCT = 4
    UNION = 5
    ENUM = 6
    FWD = 7
    TYPEDEF = 8
    VOLATILE = 9
    CONST = 10
    RESTRICT = 11
    FUNC = 12
    FUNC_PROTO = 13
    VAR = 14
    DATASEC = 15
    FLOAT = 16
    DECL_TAG = 17
    TYPE_TAG = 18
    ENUM64 = 19


_ALIASES = (Kind.TYPEDEF, Kind.VOLATILE, Kind.CONST, Kind.RESTRICT, Kind.TYPE_TAG)
_SIZED = (Kind.INT, Kind.STRUCT, Kind.UNION, Kind.ENUM, Kind.ENUM64, Kind.FLOAT, Kind.DATASEC)
# What follows a struct btf_type, as in struct btf_layout: the bytes that come once, and the bytes
# of each of its `vlen` elements.
_LAYOUTS: dict[int, tuple[int, int]] = {
    **dict.fromkeys((Kind.PTR, Kind.FWD, Kind.FUNC, Kind.FLOAT, *_ALIASES), (0, 0)),
    **dict.fromkeys((Kind.INT, Kind.VAR, Kind.DECL_TAG), (4, 0)),
    **dict.fromkeys((Kind.ENUM, Kind.FUNC_PROTO), (0, 8)),
    **dict.fromkeys((Kind.STRUCT, Kind.UNION, Kind.DATASEC, Kind.ENUM64), (0, 12)),
    Kind.ARRAY: (12, 0),
}
_MAGIC, _VERSION = 0xEB9F, 1
# struct btf_header, and the offset and length of the layout section that newer headers end with.
_HEADER, _LAYOUT_SECTION = struct.Struct("=HBBIIIII"), struct.Struct("=II")
# The masks of Linux 7.3. Older kernels use 5 and 16 of these bits, and leave the others zero.
_KIND_MASK, _VLEN_MASK = 0x7F, 0xFFFFFF
_TYPE_WORDS = 3
_POINTER_BYTES = 8
# Twice what the kernel's own verifier allows: a longer chain of types is a cycle.
_MAX_DEPTH = 64


def _damaged(cause: str) -> LakemlError:
    return LakemlError(f"this kernel's BTF is damaged ({cause}): use another build of the kernel")


def _too_new(feature: str) -> LakemlError:
    return LakemlError(
        f"this kernel's BTF has {feature}, which lakeml cannot read: "
        "update lakeml, or use an older kernel"
    )


@dataclass(frozen=True)
class Member:
    """A member of a struct or a union."""

    type: "Type"
    bit_offset: int
    bit_size: int  # 0 unless it is a bit field


class Type:
    """A kernel type without typedefs or qualifiers. ``rest`` is the data after its btf_type."""

    def __init__(self, btf: "Btf", number: int) -> None:
        self._btf = btf
        for _ in range(_MAX_DEPTH):
            self.name_offset, self._info, self.size_or_type, self.rest = btf.record(number)
            self.kind = self._info >> 24 & _KIND_MASK
            if self.kind not in _ALIASES:
                return
            number = self.size_or_type
        raise _damaged(f"type {number} is an alias of itself")

    def _elements(self, layout: str) -> Iterator[tuple[int, ...]]:
        return struct.iter_unpack(layout, self.rest)

    def _unwrap(self, kinds: Collection[int]) -> tuple[list["Type"], "Type"]:
        """Unwrap pointer or array ``kinds``. Return the wrappers, and the innermost type."""
        passed, type = list[Type](), self
        while type.kind in kinds:
            if len(passed) == _MAX_DEPTH:
                raise _damaged("a pointer or an array is its own target")
            passed.append(type)
            type = type.target
        return passed, type

    def __str__(self) -> str:
        wrappers, base = self._unwrap((Kind.PTR, Kind.ARRAY))
        prefix: dict[int, str] = {Kind.STRUCT: "struct ", Kind.UNION: "union ", Kind.VOID: "void"}
        prefix |= {Kind.ENUM: "enum ", Kind.FUNC_PROTO: "function"}
        suffixes = (" *" if wrapper.kind == Kind.PTR else " []" for wrapper in reversed(wrappers))
        return prefix.get(base.kind, "") + self._btf.text(base.name_offset) + "".join(suffixes)

    @property
    def name(self) -> str:
        return self._btf.text(self.name_offset)

    @property
    def size(self) -> int:
        """The size in bytes, or -1 for void, a function or a struct that is only declared."""
        arrays, element = self._unwrap((Kind.ARRAY,))
        if element.kind != Kind.PTR and element.kind not in _SIZED:
            return -1
        size = _POINTER_BYTES if element.kind == Kind.PTR else element.size_or_type
        for array in arrays:
            _, _, length = array.rest
            size *= length
        return size

    @property
    def is_scalar(self) -> bool:
        return self.kind in (Kind.INT, Kind.ENUM, Kind.ENUM64, Kind.PTR) and self.size <= 8

    @property
    def is_signed(self) -> bool:
        if self.kind == Kind.INT:
            return bool(self.rest[0] >> 24 & 1)
        return self.kind in (Kind.ENUM, Kind.ENUM64) and bool(self._info >> 31)

    @property
    def target(self) -> "Type":
        """A pointer's or an array's element type, a prototype's result, or a function's type."""
        return Type(self._btf, self.rest[0] if self.kind == Kind.ARRAY else self.size_or_type)

    @property
    def members(self) -> dict[str, Member]:
        """A struct's or a union's members by name, with those of anonymous ones inside it."""
        return dict(self.members_at(0, 0))

    def members_at(self, start: int, depth: int) -> Iterator[tuple[str, Member]]:
        if self.kind not in (Kind.STRUCT, Kind.UNION):
            return
        if depth == _MAX_DEPTH:
            raise _damaged("a struct or a union contains itself")
        for name, number, offset in self._elements("=III"):
            bits, offset = (offset >> 24, offset & 0xFFFFFF) if self._info >> 31 else (0, offset)
            type = Type(self._btf, number)
            if name:
                yield self._btf.text(name), Member(type, start + offset, bits)
            else:
                yield from type.members_at(start + offset, depth + 1)

    @property
    def parameters(self) -> list[tuple[str, "Type"]]:
        if self.kind != Kind.FUNC_PROTO:
            raise _damaged("a function's type is not a prototype")
        elements = self._elements("=II")
        return [(self._btf.text(name), Type(self._btf, number)) for name, number in elements]

    @property
    def enumerators(self) -> dict[str, int]:
        if self.kind == Kind.ENUM:
            elements = self._elements("=Ii" if self.is_signed else "=II")
            return {self._btf.text(name): value for name, value in elements}
        if self.kind == Kind.ENUM64:
            elements = self._elements("=IIi")
            return {self._btf.text(name): high << 32 | low for name, low, high in elements}
        return {}


def _sections(data: bytes) -> tuple[bytes, bytes, bytes]:
    """Check the header, and return the sections of types, strings and layouts."""
    if len(data) < _HEADER.size:
        raise _damaged("it is shorter than its header")
    magic, version, flags, header_size, *places = _HEADER.unpack_from(data)
    if magic != _MAGIC:
        raise _damaged("it does not start with BTF's magic number in this machine's byte order")
    if version != _VERSION or flags:
        raise _too_new(f"version {version} and flags {flags:#x}")
    if not _HEADER.size <= header_size <= len(data):
        raise _damaged(f"its header claims {header_size} bytes")
    has_layouts = header_size >= _HEADER.size + _LAYOUT_SECTION.size
    places += _LAYOUT_SECTION.unpack_from(data, _HEADER.size) if has_layouts else (0, 0)
    sections = []
    for offset, length in zip(places[::2], places[1::2], strict=True):
        sections.append(data[header_size + offset : header_size + offset + length])
        if len(sections[-1]) < length:
            raise _damaged("it is cut short")
    types, strings, layouts = sections
    if len(types) % 4 or len(layouts) % 4:
        raise _damaged("a section is not a whole number of words")
    if not strings.startswith(b"\0") or not strings.endswith(b"\0"):
        raise _damaged("its strings do not start and end with a NUL")
    return types, strings, layouts


class _TypeLengths(dict[int, int]):
    """A cache of the length of BTF type records in 32-bit words, keyed by their `info` word."""

    def __init__(self, layout_section: bytes) -> None:
        # The section lets a reader step over kinds that are newer than the reader.
        self._layouts = dict(enumerate(struct.iter_unpack("=BBxx", layout_section))) | _LAYOUTS

    def __missing__(self, info: int) -> int:
        kind = info >> 24 & _KIND_MASK
        if kind == Kind.VOID:
            raise _damaged("a type has no kind")
        if kind not in self._layouts:
            raise _too_new(f"a type of kind {kind}")
        once, per_element = self._layouts[kind]
        if once % 4 or per_element % 4:
            raise _damaged(f"the layout of kind {kind} is not in whole words")
        self[info] = _TYPE_WORDS + (once + per_element * (info & _VLEN_MASK)) // 4
        return self[info]


class Btf:
    """An index of a kernel's BTF, by type number and by name."""

    def __init__(self, data: bytes) -> None:
        types, self._strings, layouts = _sections(data)
        self._words = words = memoryview(types).cast("I")
        self._lengths = lengths = _TypeLengths(layouts)
        # The word at which each type starts. Type 0 is void, which is not in the data.
        self._starts = starts = [0]
        at, last = 0, len(words) - _TYPE_WORDS
        while at <= last:
            starts.append(at)
            at += lengths[words[at + 1]]
        if at != len(words):
            raise _damaged("its last type is cut short")
        # The kinds of the types from 1 on, in a form that is fast to search.
        self._kinds = bytes([words[at + 1] >> 24 & _KIND_MASK for at in starts[1:]])
        self._by_name: dict[int, dict[int, int]] = {}

    def record(self, number: int) -> tuple[int, int, int, memoryview]:
        """Return the three words of a struct btf_type, and the words that follow it."""
        if not number:
            return 0, 0, 0, self._words[:0]
        if number >= len(self._starts):
            raise _damaged(f"it refers to type {number}, and has {len(self._starts) - 1}")
        at = self._starts[number]
        name, info, size_or_type = self._words[at : at + _TYPE_WORDS]
        return name, info, size_or_type, self._words[at + _TYPE_WORDS : at + self._lengths[info]]

    def text(self, offset: int) -> str:
        if offset >= len(self._strings):
            raise _damaged("a name lies outside its strings")
        return self._strings[offset : self._strings.index(0, offset)].decode(errors="replace")

    def _numbers(self, kind: Kind) -> list[int]:
        return [index + 1 for index in _positions(self._kinds, bytes([kind]))]

    def _named(self, kind: Kind) -> dict[int, int]:
        """Map each name's string offset to the id of the first type of this kind with that name."""
        if kind not in self._by_name:
            words, starts, numbers = self._words, self._starts, reversed(self._numbers(kind))
            self._by_name[kind] = {words[starts[number]]: number for number in numbers}
        return self._by_name[kind]

    def find(self, name: str, *kinds: Kind) -> Type | None:
        """Return the first type with this name and one of these kinds, or None."""
        if not name or "\0" in name:
            return None
        # A name may be stored twice, or as the end of a longer one.
        offsets = list(_positions(self._strings, name.encode(errors="replace") + b"\0"))
        for kind in kinds:
            named = self._named(kind)
            if numbers := [named[offset] for offset in offsets if offset in named]:
                return Type(self, min(numbers))
        return None

    def member(self, path: str) -> Member:
        """Return a member such as ``"file.f_ra.ra_pages"``, with its offset in the first struct."""
        outermost, *names = path.split(".")
        struct = self.find(outermost, Kind.STRUCT)
        member = struct and Member(struct, 0, 0)
        for name in names:
            if not member or not (inner := member.type.members.get(name)):
                raise LakemlError(f"this kernel has no {path}, which the probe needs: use another")
            member = replace(inner, bit_offset=member.bit_offset + inner.bit_offset)
        assert member
        return member

    def types(self, kind: Kind) -> Iterator[Type]:
        """Yield every type of one kind."""
        return (Type(self, number) for number in self._numbers(kind))

    def functions(self) -> list[str]:
        return [self.text(self._words[self._starts[number]]) for number in self._numbers(Kind.FUNC)]

    @cached_property
    def enumerators(self) -> dict[str, int | None]:
        """Every enum's constants; None for a name to which two enums give different values."""
        constants: dict[str, int | None] = {}
        for number in self._numbers(Kind.ENUM) + self._numbers(Kind.ENUM64):
            for name, value in Type(self, number).enumerators.items():
                constants[name] = value if constants.get(name, value) == value else None
        return constants


def _positions(data: bytes, needle: bytes) -> Iterator[int]:
    at = data.find(needle)
    while at >= 0:
        yield at
        at = data.find(needle, at + 1)
