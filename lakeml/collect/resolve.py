"""Compiles a probe config into a field table, with one kernel's types and addresses."""

import ast
import difflib
import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import resources

from lakeml.collect.btf import Btf, Kind, Type
from lakeml.collect.describe import arguments, spelled
from lakeml.collect.expression import Compiler, Unresolved, Value, parse
from lakeml.collect.table import Field, FieldTable
from lakeml.config.schema import ProbeConfig
from lakeml.errors import LakemlError
from lakeml.kernel import abi
from lakeml.kernel.abi import Op
from lakeml.target.kernel import Kernel

# How compilers name a copy or a part of a function that callers enter in its place. A `.cold`
# fragment is only jumped to from inside its function, and `name.0` is a static variable.
_CLONE = re.compile(r"\.(part|isra|constprop|specialized|argprom|argelim)\b")
# How they rename a whole static function, so that its name is unique in the kernel.
_RENAMED = re.compile(r"\.(llvm|lto_priv|__uniq)\b")


@contextmanager
def _errors_of_field(probe: ProbeConfig, name: str) -> Iterator[None]:
    try:
        yield
    except LakemlError as error:
        raise LakemlError(f"probe {probe.name}, field {name}: {error}") from error
    except RecursionError:
        raise LakemlError(f"probe {probe.name}, field {name}: it is nested too deeply") from None


def _symbols_used(probe: ProbeConfig) -> list[str]:
    """Return the function's name and every string in the expressions, which may be symbols."""
    names = {probe.function, "__per_cpu_offset"}
    texts = probe.fields | probe.returned | {"label": probe.label, "scored": probe.scored}
    for name, text in texts.items():
        with _errors_of_field(probe, name):
            constants = (n.value for n in ast.walk(parse(text)) if isinstance(n, ast.Constant))
            names.update(value for value in constants if isinstance(value, str))
    return sorted(names)


def _variants(function: str, symbols: dict[str, int], suffix: re.Pattern[str]) -> list[str]:
    """List the symbols named ``function`` plus a matching suffix, except `.cold` fragments."""
    return [
        name
        for name in symbols
        if name.startswith(function) and suffix.match(name, len(function)) and ".cold" not in name
    ]


def check_sees_every_call(function: str, symbols: dict[str, int]) -> None:
    """Raise unless the name stands for one function, and all of its calls enter through it.

    ``symbols`` lists a second symbol of the same name as ``name#2``.
    """
    remedy = "probe its caller, or use another build of the kernel"
    clones, renamed = _variants(function, symbols, _CLONE), _variants(function, symbols, _RENAMED)
    if function not in symbols:
        if clones or renamed:
            raise LakemlError(
                f"this kernel's compiler renamed {function} to {(clones + renamed)[0]} and may "
                f"have changed its arguments: {remedy}"
            )
    elif clones:
        raise LakemlError(
            f"this kernel's compiler cloned {function} as {clones[0]}, and a probe on "
            f"{function} would miss the calls to the clone: {remedy}"
        )
    elif renamed or f"{function}#2" in symbols:
        raise LakemlError(
            f"this kernel has several functions named {function}, and a probe cannot tell "
            "which is meant: probe a caller whose name is unique in /proc/kallsyms"
        )


def prototype_of(function: str, btf: Btf, symbols: dict[str, int]) -> Type:
    """Return a function's prototype, or raise if it cannot be probed."""
    listed = resources.files("lakeml").joinpath("kmod/core/own_calls.h").read_text()
    own_calls = re.findall(r'"(\w+)"', listed)
    if function.startswith(tuple(own_calls)):
        raise LakemlError(f"inference itself calls {function}: probe its caller")
    check_sees_every_call(function, symbols)
    if function not in symbols:
        near = difflib.get_close_matches(function, btf.functions(), cutoff=0.8)
        raise LakemlError(
            f"this kernel has no function {function}: it was inlined or renamed; "
            + (f"did you mean {' or '.join(near)}? Else " if near else "")
            + "look in /proc/kallsyms for its caller or its new name"
        )
    described = btf.find(function, Kind.FUNC)
    if not described:
        raise LakemlError(f"this kernel's BTF does not describe {function}: probe its caller")
    return described.target


def resolve(
    probe: ProbeConfig, btf: Btf, find_symbols: Callable[[list[str]], dict[str, int]]
) -> FieldTable:
    """Compile a probe into a field table. ``find_symbols`` returns addresses by name."""
    symbols = find_symbols(_symbols_used(probe))
    prototype = prototype_of(probe.function, btf, symbols)
    if not any(symbols.values()):
        raise LakemlError("the kernel hides its addresses: set kernel.kptr_restrict to 1 or 0")

    def address_of(name: str) -> int:
        if name not in symbols:
            raise Unresolved(f"this kernel has no variable {name}: see /proc/kallsyms")
        return symbols[name]

    compiler = Compiler(btf, address_of)
    for index, (name, type) in enumerate(arguments(prototype)):
        compiler.names[spelled(name)] = compiler.typed(compiler.emit(Op.ARG, imm=index), type)

    fields = _compile_fields(probe, probe.fields, compiler)
    # Read the clock last on entry and first on return, so that the duration excludes the probe.
    compiler.forget_reads()
    entered, entry_nodes = compiler.emit(Op.NOW), len(compiler.nodes)
    compiler.forget_reads()
    duration = compiler.emit(Op.SUB, compiler.emit(Op.NOW), entered)
    compiler.names.setdefault("duration_ns", Value(duration))
    if prototype.target.is_scalar:
        compiler.names["ret"] = compiler.typed(compiler.emit(Op.RET), prototype.target)
    fields += _compile_fields(probe, probe.returned, compiler)

    for name in {*probe.decimals, *probe.categories} - {field.name for field in fields}:
        raise LakemlError(f"probe {probe.name}: decimals or categories name {name}, not a field")
    label = _column(probe, "label", probe.label, compiler, fields)
    scored = _column(probe, "scored", probe.scored, compiler, fields)
    return FieldTable(
        probe.function, compiler.nodes, entry_nodes, fields, label, scored, probe.watch_only
    ).pruned()


def _column(
    probe: ProbeConfig, key: str, text: str, compiler: Compiler, fields: list[Field]
) -> int:
    """Compile `label` or `scored`, and return its node. Add a field for it unless it is one."""
    value, names = _compile(probe, key, text, compiler), [field.name for field in fields]
    if text not in (*names, "1"):
        with _errors_of_field(probe, key):
            if value.pointee:
                raise LakemlError(f"it is an address: compare it, as in `{text} != 0`")
            if key in names:
                raise LakemlError("a field has that name, and another value: rename the field")
        fields.append(Field(key, value.node))
    return value.node


def _compile(probe: ProbeConfig, name: str, text: str, compiler: Compiler) -> Value:
    with _errors_of_field(probe, name):
        return compiler.value(parse(text))


def _compile_fields(probe: ProbeConfig, texts: dict[str, str], compiler: Compiler) -> list[Field]:
    fields = []
    for name, text in texts.items():
        value = _compile(probe, name, text, compiler)
        decimals = probe.decimals.get(name, 0)
        with _errors_of_field(probe, name):
            abi.encode_name(name, abi.NAME_LEN, "field")
            if name in probe.fields and name in probe.returned:
                raise LakemlError("it is in both fields and returned: rename one")
            if not 0 <= decimals <= abi.MAX_DECIMALS:
                raise LakemlError(f"decimals must be 0 to {abi.MAX_DECIMALS}")
            if value.pointee and not name.startswith("_"):
                raise LakemlError("it is an address: start its name with _ to keep it unrecorded")
        compiler.names[name] = value
        if not name.startswith("_"):
            fields.append(Field(name, value.node, decimals, tuple(probe.categories.get(name, ()))))
    return fields


def resolve_on(kernel: Kernel, probe: ProbeConfig) -> FieldTable:
    return resolve(probe, Btf(kernel.btf), kernel.symbols)


def check_traceable(kernel: Kernel, function: str) -> None:
    """Raise if the kernel refuses to hook a function. The check makes a hook and removes it."""
    kernel.modules.load()
    name = f"probe-{uuid.uuid4().hex[:8]}"
    kernel.slots.ioctl(abi.Ioctl.HOOK, name, function.encode(), undo=0)
    kernel.slots.ioctl(abi.Ioctl.HOOK, name)
