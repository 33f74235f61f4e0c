"""Compiles a probe config into a table, with one kernel's types and addresses."""

import hashlib
import struct
import uuid
from functools import cache, partial

from lakeml.collect.btf import Btf
from lakeml.collect.expression import Lookups
from lakeml.collect.resolve_events import resolve_events
from lakeml.collect.site_compiler import CompiledPoint, SiteCompiler, look_up_symbols
from lakeml.collect.table import Field, FieldTable
from lakeml.config.schema import PointConfig, ProbeConfig
from lakeml.errors import LakemlError, suggest
from lakeml.history.points import Point
from lakeml.history.syntax import errors_of, parse
from lakeml.history.table import EventTable
from lakeml.kernel import abi
from lakeml.kernel.abi import Op
from lakeml.target.kernel import Kernel

Table = FieldTable | EventTable
_BOOT_ID = "/proc/sys/kernel/random/boot_id"


def resolve(probe: ProbeConfig, btf: Btf, lookups: Lookups) -> Table:
    """Compile a probe into an event table or, if each call is one row, into a field table."""
    return (resolve_events if probe.has_events else _resolve_calls)(probe, btf, lookups)


def _resolve_calls(probe: ProbeConfig, btf: Btf, lookups: Lookups) -> FieldTable:
    config = PointConfig(probe.function, "", probe.filter, probe.fields, probe.returned)
    point = Point("call", (), config)
    symbols = look_up_symbols(probe, [point], lookups)
    site = SiteCompiler(probe, [point], btf, lookups, symbols, counters=[])
    (compiled,) = site.compiled
    for section in ("decimals", "categories"):
        for name in getattr(probe, section).keys() - compiled.values.keys():
            with errors_of(probe.name, section, name):
                raise LakemlError(f"it is not a field: {suggest(name, compiled.values)}")
    fields = [_field(probe, name, compiled) for name in compiled.values]

    label = _column(probe, "label", site, fields)
    scored = _column(probe, "scored", site, fields)
    if compiled.filter is not None:
        # A hook sees every call, and must score only those that a recording would have kept.
        zero = site.compiler.emit(Op.CONST)
        kept = site.compiler.emit(Op.DEFAULT, compiled.filter, zero)
        scored = site.compiler.emit(Op.SELECT, kept, scored, zero)
        fields = [*(field for field in fields if field.name != "scored"), Field("scored", scored)]
    table = FieldTable(site.site(), fields, label, scored, compiled.filter, probe.watch_only)
    with errors_of(probe.name, "fields"):
        return table.pruned()


def _field(probe: ProbeConfig, name: str, point: CompiledPoint) -> Field:
    value, decimals = point.values[name], probe.decimals.get(name, 0)
    with errors_of(probe.name, "fields" if name in probe.fields else "returned", name):
        abi.encode_name(name, abi.NAME_LEN, "field")
        if not 0 <= decimals <= abi.MAX_DECIMALS:
            raise LakemlError(f"decimals must be 0 to {abi.MAX_DECIMALS}")
    return Field(name, value.node, decimals, tuple(probe.categories.get(name, ())), value.text)


def _column(probe: ProbeConfig, key: str, site: SiteCompiler, fields: list[Field]) -> int:
    """Compile `label` or `scored`, and return its node. Add a field for it unless it is one."""
    text, names = getattr(probe, key), [field.name for field in fields]
    with errors_of(probe.name, key):
        value = site.compiler.value(parse(text or "missing"))
        if value.is_text:
            raise LakemlError("it is a task's name: compare it, to get a number")
        if text not in (*names, "1", ""):
            if value.pointee:
                raise LakemlError(f"it is an address: compare it, as in `{text} != 0`")
            if key in names:
                raise LakemlError("a field has that name, and another value: rename the field")
            fields.append(Field(key, site.compiler.without_addresses(value).node))
        return site.compiler.without_addresses(value).node


def _cgroup_id(kernel: Kernel, path: str) -> int:
    """Return the id of a cgroup of version 2, which is the inode number of its folder."""
    folder = "/sys/fs/cgroup/" + path.removeprefix("/sys/fs/cgroup").lstrip("/")
    script = 'test ! -e "$0/cgroup.controllers" || stat -c %i "$0"'
    if not (number := kernel.programs.run("sh", "-c", script, folder).strip()):
        raise LakemlError(f"{folder} is no cgroup of version 2 on this target: make it first")
    return int(number)


def _boot_secret(kernel: Kernel) -> tuple[int, int]:
    digest = hashlib.sha256(kernel.settings.read([_BOOT_ID])[_BOOT_ID].encode()).digest()
    first, second = struct.unpack_from("QQ", digest)
    return first >> 1, second >> 1


def resolve_on(kernel: Kernel, probe: ProbeConfig) -> Table:
    """Compile a probe for a running kernel."""
    secret = cache(partial(_boot_secret, kernel))
    return resolve(
        probe, Btf(kernel.btf), Lookups(kernel.symbols, partial(_cgroup_id, kernel), secret)
    )


def check_traceable(kernel: Kernel, function: str) -> None:
    """Raise if the kernel refuses to hook a function. The check makes a hook and removes it."""
    kernel.modules.load()
    name = f"probe-{uuid.uuid4().hex[:8]}"
    kernel.slots.ioctl(abi.Ioctl.HOOK, name, function.encode(), undo=0)
    kernel.slots.ioctl(abi.Ioctl.HOOK, name)
