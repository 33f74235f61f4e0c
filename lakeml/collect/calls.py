"""Compiles the calls in field expressions, such as cast(), id() and counter()."""

import ast
from dataclasses import replace
from functools import partial, reduce
from typing import TYPE_CHECKING

from lakeml.collect import functions
from lakeml.collect.functions import Unresolved
from lakeml.collect.nodes import Place, Subject, Value, pointers_in
from lakeml.errors import LakemlError, suggest
from lakeml.kernel import events_abi
from lakeml.kernel.abi import Op

if TYPE_CHECKING:
    from lakeml.collect.expression import Compiler

# The types that var(), per_cpu() and cast() take by name: BTF does not describe global variables.
_INTEGERS = {f"{sign}{8 * size}": (size, sign == "s") for sign in "su" for size in (1, 2, 4, 8)}
# What tells an object of each type from all that have had its number or its address before it.
_IDENTITIES = {
    "struct task_struct": "hash(self.pid, self.start_time)",
    "struct inode": "hash(self.i_ino, self.i_generation, self.i_sb.s_dev)",
    "struct cgroup": "self.kn.id",
}


def compile_call(compiler: "Compiler", name: str, arguments: list[ast.expr]) -> Value | Place:
    """Compile a call of one of the functions that fields can use."""
    value, number, emit = compiler.value, compiler.number, compiler.emit
    match name, arguments:
        case "now" | "cpu", []:
            return Value(emit(Op[name.upper()]))
        case "min" | "max", [_, _, *_]:
            return reduce(partial(compiler.computed, Op[name.upper()]), map(number, arguments))
        case "abs", [argument]:
            negated = compiler.computed(Op.SUB, Value(compiler.constant(0)), number(argument))
            return compiler.computed(Op.MAX, number(argument), negated)
        case "log2", [argument]:
            return Value(emit(Op.LOG2, number(argument).node))
        case "default", [argument, fallback]:
            return compiler.either(Op.DEFAULT, (), number(argument), number(fallback))
        case "addr", [argument] if isinstance(place := compiler.visit(argument), Place):
            return compiler.address(place)
        case "cast", [argument, ast.Constant(value=str(type))]:
            return _cast(compiler, number(argument), type)
        case "container_of", [item, ast.Constant(value=str(type)), ast.Constant(value=str(path))]:
            return _container(compiler, value(item), type, path)
        case "id", [argument]:
            return _id(compiler, value(argument))
        case "hash", [_, *_]:
            return _hash(compiler, [value(argument) for argument in arguments])
        case "counter", [ast.Constant(value=str(counter))]:
            return _counter(compiler, counter)
        case "cgroup", [ast.Constant(value=str(path))]:
            return Value(compiler.constant(compiler.lookups.cgroup_id(path)))
        case "var", [ast.Constant(value=str(symbol)), ast.Constant(value=kind)]:
            return _variable(compiler, _symbol(compiler, symbol), kind)
        case "per_cpu", [ast.Constant(value=str(symbol)), ast.Constant(value=kind), cpu]:
            step = emit(Op.MUL, number(cpu).node, compiler.constant(8))
            area = emit(Op.LOAD, emit(Op.ADD, _symbol(compiler, "__per_cpu_offset"), step), size=8)
            return _variable(compiler, emit(Op.ADD, area, _symbol(compiler, symbol)), kind)
        case "first", [*choices, last]:
            for choice in choices:
                try:
                    return compiler.visit(choice)
                except Unresolved:
                    continue
            return compiler.visit(last)
    raise LakemlError(f"cannot call {name}() like this: {functions.usage(name)}")


def _symbol(compiler: "Compiler", name: str) -> int:
    if name not in compiler.symbols:
        raise Unresolved(f"this kernel has no variable {name}: see /proc/kallsyms")
    return compiler.constant(compiler.symbols[name])


def _variable(compiler: "Compiler", address: int, kind: object) -> Value:
    if not isinstance(kind, str) or kind not in _INTEGERS:
        raise LakemlError(f"there is no type {kind!r}: {suggest('', _INTEGERS)}")
    size, signed = _INTEGERS[kind]
    return Value(compiler.extend(compiler.emit(Op.LOAD, address, size=size), 0, 8 * size, signed))


def _cast(compiler: "Compiler", value: Value, name: str) -> Value:
    if name not in _INTEGERS:
        return Value(value.node, functions.cast_type(compiler.btf, value.pointee, name))
    size, signed = _INTEGERS[name]
    node = compiler.extend(value.node, 0, 8 * size, signed)
    subject = value.subject if value.identity or size == 8 else None
    return replace(value, node=node, pointee=None, reveals=pointers_in(value), subject=subject)


def _container(compiler: "Compiler", value: Value, name: str, member: str) -> Value:
    """Return a pointer to the struct around a member, or a null one for a null pointer."""
    type, offset = functions.container_type(compiler.btf, value.pointee, name, member)
    start = compiler.emit(Op.SUB, value.node, compiler.constant(offset))
    return Value(compiler.emit(Op.SELECT, value.node, start, compiler.constant(0)), type)


def _hidden(compiler: "Compiler", node: int) -> int:
    """Return a hash of an address, from which only this boot's secret leads back to it."""
    for secret in compiler.lookups.secret():
        node = compiler.emit(Op.HASH, node, compiler.constant(secret))
    return node


def _id(compiler: "Compiler", value: Value) -> Value:
    """Return the number that stands for the object at an address, or missing for a null one."""
    if not value.pointee:
        raise LakemlError("id() needs a pointer: a number can be a key as it is")
    subject = Subject(value.pointee, "id(self)")
    if text := _IDENTITIES.get(str(value.pointee)):
        return Value(compiler.about(value, text).node, subject=subject)
    address = compiler.emit(Op.SELECT, value.node, value.node, compiler.missing())
    return Value(_hidden(compiler, address), address_of=str(value.pointee), subject=subject)


def _hash(compiler: "Compiler", values: list[Value]) -> Value:
    """Return one number for several values. A pid or a pointer stands for its object."""
    result = compiler.constant(0)
    for value in values:
        if value.pointee:
            node = _id(compiler, value).node
        else:
            node = _hidden(compiler, value.node) if value.reveals else value.identity or value.node
        result = compiler.emit(Op.HASH, result, node)
    is_of_one_object = len(values) == 1 and values[0].pointee
    subject = Subject(values[0].pointee, "hash(self)") if is_of_one_object else Subject()
    return Value(result, subject=subject)


def _counter(compiler: "Compiler", name: str) -> Value:
    if (event := functions.counter_event(name)) not in compiler.counters:
        compiler.counters.append(event)
    if len(compiler.counters) > events_abi.MAX_COUNTERS:
        raise LakemlError(f"a probe may read {events_abi.MAX_COUNTERS} counters")
    return Value(compiler.emit(Op.COUNTER, imm=compiler.counters.index(event)))
