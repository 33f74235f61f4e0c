"""Compiles field expressions into nodes. Python's parser reads them; nothing evaluates them."""

import ast
from collections.abc import Callable
from dataclasses import dataclass, replace

from lakeml.collect import functions
from lakeml.collect.btf import Btf, Kind
from lakeml.collect.calls import compile_call
from lakeml.collect.describe import spelled
from lakeml.collect.functions import Unresolved
from lakeml.collect.nodes import NodeList, Place, Subject, Value
from lakeml.errors import LakemlError, suggest
from lakeml.history.syntax import BINARY, COMPARISONS, parse, text_value
from lakeml.kernel.abi import Op

# The members that hold an object's reusable number, and the object that each is the number of.
_NUMBERS = {
    ("struct task_struct", "pid"): "self",
    ("struct task_struct", "tgid"): "self.group_leader",
    ("struct inode", "i_ino"): "self",
}


@dataclass(frozen=True)
class Lookups:
    """What an expression needs of a running kernel, besides its types."""

    # Returns the addresses of symbols, by name.
    symbols: Callable[[list[str]], dict[str, int]]
    # Returns the id of the cgroup with this path below /sys/fs/cgroup.
    cgroup_id: Callable[[str], int] = len
    # Returns two numbers that are fixed for one boot, and that no trace holds. They hide addresses.
    secret: Callable[[], tuple[int, int]] = lambda: (1, 2)


class Compiler(NodeList):
    """Compiles expressions into one list of nodes. ``names`` has the values that they can name."""

    def __init__(
        self, btf: Btf, lookups: Lookups, symbols: dict[str, int], counters: list[tuple[int, int]]
    ) -> None:
        """Take addresses from ``symbols``, and add the counters in use to ``counters``."""
        super().__init__(btf)
        self.names: dict[str, Value] = {}
        self.lookups, self.symbols, self.counters = lookups, symbols, counters
        self._is_own = False

    def value(self, tree: ast.expr) -> Value:
        """Compile an expression."""
        return self.read(self.visit(tree))

    def about(self, item: Value | Place, text: str) -> Value:
        """Compile an expression of lakeml's own, in which `self` points at ``item``'s struct."""
        outer = self.names, self._is_own
        self.names, self._is_own = (
            {"self": item if isinstance(item, Value) else self.address(item)},
            True,
        )
        try:
            return self.value(parse(text))
        finally:
            self.names, self._is_own = outer

    def _not(self, node: int) -> int:
        return self.emit(Op.EQ, node, self.constant(0))

    def number(self, tree: ast.expr) -> Value:
        """Compile an expression whose value must not be text."""
        if (value := self.value(tree)).is_text:
            raise LakemlError(
                f"`{ast.unparse(tree)}` is text, which can only be compared with a task's name"
            )
        return value

    def _pointed_at(self, item: Value | Place, what: str) -> Place:
        pointer = self.read(item)
        if not pointer.pointee:
            raise LakemlError(f"`{what}` is a number, which has no members or elements")
        return Place(pointer.node, 0, pointer.pointee)

    def visit(self, tree: ast.expr) -> Value | Place:
        """Compile an expression, but do not read the place that it names."""
        match tree:
            case ast.Constant(value=int(number)):
                return Value(self.constant(int(number)))
            case ast.Constant(value=str(text)):
                return Value(self.constant(text_value(text)), is_text=True)
            case ast.Name(id=name):
                return self._name(name)
            case ast.Attribute(value=owner, attr=name):
                return self._member(owner, name)
            case ast.Subscript(value=owner, slice=index):
                return self._element(owner, index)
            case ast.Call(func=ast.Attribute(attr=name)):
                raise LakemlError(
                    f"{name}() is a function of a key, so this belongs under `history`"
                )
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
                return compile_call(self, name, arguments)
            case ast.BinOp(left=left, op=op, right=right) if type(op) in BINARY:
                return self.computed(BINARY[type(op)], self.number(left), self.number(right))
            case ast.Compare(left=left, ops=[op], comparators=[right]) if type(op) in COMPARISONS:
                code, swap, negate = COMPARISONS[type(op)]
                values = [self.value(left), self.value(right)]
                if sum(value.is_text for value in values) not in (0, 2 * (code == Op.EQ)):
                    raise LakemlError("text can only be equal to a task's name, or not")
                nodes = [value.node for value in values]
                node = self.emit(code, *(reversed(nodes) if swap else nodes))
                return Value(self._not(node) if negate else node)
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return Value(self._not(self.number(operand).node))
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return self.computed(Op.SUB, Value(self.constant(0)), self.number(operand))
            case ast.UnaryOp(op=ast.Invert(), operand=operand):
                return self.computed(Op.XOR, Value(self.constant(-1)), self.number(operand))
            case ast.BoolOp(op=op, values=operands):
                return self._logic(isinstance(op, ast.And), operands)
            case ast.IfExp(test=test, body=body, orelse=orelse):
                yes, no = self.number(body), self.number(orelse)
                return self.either(Op.SELECT, (self.number(test).node,), yes, no)
        raise LakemlError(f"`{ast.unparse(tree)}` is not something that a field can compute")

    def _name(self, name: str) -> Value:
        if name in self.names:
            return self.names[name]
        if name == "missing":
            return Value(self.missing())
        if name == "current":
            return Value(self.emit(Op.CURRENT), functions.struct_named(self.btf, "task_struct"))
        if name not in self.btf.enumerators:
            hint = suggest(
                name, self.btf.enumerators if name.isupper() else [*self.names, "current"]
            )
            raise Unresolved(f"{name!r} is no argument, earlier field or enum constant: {hint}")
        number = self.btf.enumerators[name]
        if number is None:
            raise LakemlError(f"{name} has different values in different enums: write the number")
        return Value(self.constant(number))

    def _member(self, owner: ast.expr, name: str) -> Value | Place:
        place = self.visit(owner)
        if isinstance(place, Value) or place.type.is_scalar:
            place = self._pointed_at(place, ast.unparse(owner))
        members = {spelled(key): member for key, member in place.type.members.items()}
        kind = str(place.type)
        if (kind, name) == ("struct task_struct", "cgroup"):
            return self.about(place, "self.cgroups.dfl_cgrp.kn.id")
        if name not in members:
            hint = suggest(name, members) if members else "it has none"
            raise Unresolved(f"{place.type} has no member {name!r} in this kernel: {hint}")
        member = members[name]
        offset = place.bit_offset + member.bit_offset
        inner = Place(place.base, offset, member.type, member.bit_size)
        if (kind, name) == ("struct task_struct", "comm"):
            return replace(inner, is_task_name=True)
        if (kind, name) in _NUMBERS and not self._is_own:
            subject = Subject(place.type, f"id({_NUMBERS[kind, name]})")
            return replace(inner, identity=self.about(place, subject.text).node, subject=subject)
        return inner

    def _element(self, owner: ast.expr, index: ast.expr) -> Place:
        place = self.visit(owner)
        if isinstance(place, Place) and place.type.kind == Kind.ARRAY:
            place = Place(place.base, place.bit_offset, place.type.target)
        else:
            place = self._pointed_at(place, ast.unparse(owner))
        if place.type.size < 0:
            raise LakemlError(f"the elements of `{ast.unparse(owner)}` have no size")
        step = self.emit(Op.MUL, self.number(index).node, self.constant(place.type.size))
        return Place(self.emit(Op.ADD, place.base, step), place.bit_offset, place.type)

    def _logic(self, is_and: bool, operands: list[ast.expr]) -> Value:
        """Compile a short-circuiting `and` or `or`, whose result is 0 or 1."""
        zero, one = self.constant(0), self.constant(1)
        result = one if is_and else zero
        for operand in reversed(operands):
            branches = (result, zero) if is_and else (one, result)
            result = self.emit(Op.SELECT, self.number(operand).node, *branches)
        return Value(result)
