"""The functions of field expressions: how each is called, and the checks that some of them need."""

import re

from lakeml.collect.btf import Btf, Kind, Type
from lakeml.errors import LakemlError, suggest

_USAGE = {
    "now": "now()",
    "cpu": "cpu()",
    "min": "min(A, B, ...)",
    "max": "max(A, B, ...)",
    "abs": "abs(A)",
    "log2": "log2(A)",
    "default": "default(A, IF_MISSING)",
    "addr": "addr(MEMBER)",
    "cast": "cast(POINTER, 'STRUCT')",
    "container_of": "container_of(POINTER, 'STRUCT', 'MEMBER')",
    "id": "id(POINTER)",
    "hash": "hash(A, B, ...)",
    "counter": "counter('NAME')",
    "cgroup": "cgroup('PATH')",
    "var": "var('NAME', 'u32')",
    "per_cpu": "per_cpu('NAME', 'u32', CPU)",
    "first": "first(A, B, ...)",
}
# Each counter's type and config in <linux/perf_event.h>. That of a cache is the cache's number,
# plus 1 << 16 for the misses of reads.
_HARDWARE, _SOFTWARE, _CACHE = 0, 1, 3
COUNTERS = {
    "cycles": (_HARDWARE, 0),
    "instructions": (_HARDWARE, 1),
    "cache_references": (_HARDWARE, 2),
    "cache_misses": (_HARDWARE, 3),
    "branches": (_HARDWARE, 4),
    "branch_misses": (_HARDWARE, 5),
    "l1d_misses": (_CACHE, 0 | 1 << 16),
    "llc_misses": (_CACHE, 2 | 1 << 16),
    "dtlb_misses": (_CACHE, 3 | 1 << 16),
    "itlb_misses": (_CACHE, 4 | 1 << 16),
    "cpu_clock_ns": (_SOFTWARE, 0),
    "page_faults": (_SOFTWARE, 2),
    "context_switches": (_SOFTWARE, 3),
    "cpu_migrations": (_SOFTWARE, 4),
    "major_faults": (_SOFTWARE, 6),
}


class Unresolved(LakemlError):
    """An error for a name that this kernel lacks. It makes first() try its next argument."""


def usage(name: str) -> str:
    """Return the end of a message about a wrong call: how to call the function, or the choices."""
    return f"write {_USAGE[name]}" if name in _USAGE else f"there are {', '.join(_USAGE.values())}"


def counter_event(name: str) -> tuple[int, int]:
    """Return the type and the config of a performance counter's perf event."""
    if name not in COUNTERS:
        raise LakemlError(f"there is no counter {name!r}: choose from {', '.join(COUNTERS)}")
    return COUNTERS[name]


def struct_named(btf: Btf, name: str) -> Type:
    """Return a struct or a union by its name, which may be written as in C: `struct sock *`."""
    name = re.sub(r"^(struct|union) |[ *]+$", "", name.strip())
    if not (type := btf.find(name, Kind.STRUCT, Kind.UNION)):
        hint = suggest(name, filter(None, (other.name for other in btf.types(Kind.STRUCT))))
        raise Unresolved(f"this kernel has no struct {name}: {hint}")
    return type


def _starts_with(outer: Type, inner: Type, depth: int = 0) -> bool:
    """Return whether a type is another one, or has that one at its offset 0."""
    if str(outer) == str(inner):
        return True
    first = (member.type for member in outer.members.values() if not member.bit_offset)
    return depth < 16 and any(_starts_with(type, inner, depth + 1) for type in first)


def _first_is(outer: Type, inner: Type) -> bool:
    """Like ``_starts_with``, but fast enough for every struct, as it follows only first members."""
    for _ in range(16):
        if not (first := next(outer.members_at(0, 0), None)):
            break
        if str(outer := first[1].type) == str(inner):
            return True
    return False


def cast_type(btf: Btf, source: Type | None, name: str) -> Type:
    """Return the struct that a cast names. Raise unless an object can be both it and ``source``.

    Any struct may lie behind a number, and behind a pointer to something other than a struct.
    """
    target = struct_named(btf, name)
    if not source or source.kind not in (Kind.STRUCT, Kind.UNION):
        return target
    if _starts_with(target, source) or _starts_with(source, target):
        return target
    for member, place in target.members.items():
        if str(place.type) == str(source):
            raise LakemlError(
                f"{target} has its {source} further in, so a cast would be wrong: write "
                f"container_of(POINTER, '{name}', '{member}')"
            )
    structs = (type for type in btf.types(Kind.STRUCT) if type.name and _first_is(type, source))
    choices = {type.name for type in structs}
    hint = suggest(name, choices) if choices else "no struct starts with one"
    raise LakemlError(f"{target} does not start with a {source}, so the cast is wrong: {hint}")


def container_type(btf: Btf, source: Type | None, name: str, path: str) -> tuple[Type, int]:
    """Return the struct that container_of() names, and the offset of its member in bytes."""
    if not source:
        raise LakemlError("container_of() needs a pointer to the member")
    type = target = struct_named(btf, name)
    offset = 0
    for part in path.split("."):
        if part not in type.members:
            raise Unresolved(
                f"{type} has no member {part!r} in this kernel: {suggest(part, type.members)}"
            )
        type, offset = type.members[part].type, offset + type.members[part].bit_offset // 8
    if source.kind != Kind.VOID and not _starts_with(type, source):
        fitting = [key for key, member in target.members.items() if str(member.type) == str(source)]
        hint = f"choose from {', '.join(fitting)}" if fitting else f"{target} has no such member"
        raise LakemlError(f"{path} is a {type}, and the pointer is to a {source}: {hint}")
    return target, offset
