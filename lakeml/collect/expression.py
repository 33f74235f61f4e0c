"""Compiles field expressions into nodes. Python's parser reads them; nothing evaluates them."""

import ast
from collections.abc import Callable
from dataclasses import dataclass

from lakeml.collect.btf import Btf, Kind, Type
from lakeml.collect.describe import spelled
from lakeml.collect.table import Node
from lakeml.errors import LakemlError, suggest
from lakeml.kernel.abi import MISSING, Op

MAX_LENGTH = 2000

_BINARY: dict[type, Op] = {
    ast.Add: Op.ADD,
    ast.Sub: Op.SUB,
    ast.Mult: Op.MUL,
    ast.Div: Op.DIV,
    ast.Mod: Op.MOD,
    ast.BitAnd: Op.AND,
    ast.BitOr: Op.OR,
    ast.BitXor: Op.XOR,
    ast.LShift: Op.SHL,
    ast.RShift: Op.SHR,
}
# The operation, whether its operands swap, and whether its result is negated.
_COMPARISONS: dict[type, tuple[Op, bool, bool]] = {
    ast.Eq: (Op.EQ, False, False),
    ast.NotEq: (Op.EQ, False, True),
    ast.Lt: (Op.LT, False, False),
    ast.GtE: (Op.LT, False, True),
    ast.Gt: (Op.LT, True, False),
    ast.LtE: (Op.LT, True, True),
}
# The types that var() and per_cpu() take: BTF does not describe global variables.
_INTEGERS = {f"{sign}{8 * size}": (size, sign == "s") for sign in "su" for size in (1, 2, 4, 8)}


class Unresolved(LakemlError):
    """An error for a name that this kernel lacks. It makes first() try its next argument."""


@dataclass(frozen=True)
class Value:
    """A computed value: the index of its node and, for a pointer, the type that it points at."""

    node: int
    pointee: Type | None = None


@dataclass(frozen=True)
class _Place:
    """A typed location in memory that has not been read yet."""

    base: int
    bit_offset: int
    type: Type
    bit_size: int = 0


def parse(text: str) -> ast.expr:
    """Parse an expression. C's `->` may stand for a dot."""
    if len(text) > MAX_LENGTH:
        raise LakemlError(f"an expression may be {MAX_LENGTH} characters long")
    try:
        return ast.parse(" ".join(text.replace("->", ".").split()), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise LakemlError(f"cannot parse {text!r}: the syntax is Python's") from None


class Compiler:
    """Compiles expressions into one list of nodes, in which equal subexpressions are shared."""

    def __init__(self, btf: Btf, address_of: Callable[[str], int]) -> None:
        self.nodes: list[Node] = []
        self.names: dict[str, Value] = {}
        self._btf = btf
        self._address_of = address_of
        self._known: dict[Node, int] = {}
        self.names["missing"] = Value(self.emit(Op.CONST, imm=MISSING))

    def forget_reads(self) -> None:
        """Make later expressions read memory and the clock again, and not reuse earlier nodes."""
        stale = (Op.LOAD, Op.NOW)
        self._known = {node: index for node, index in self._known.items() if node.op not in stale}

    def emit(self, op: Op, *operands: int, imm: int = 0, size: int = 0) -> int:
        node = Node(op, operands, imm, size)
        if node not in self._known:
            self._known[node] = len(self.nodes)
            self.nodes.append(node)
        return self._known[node]

    def typed(self, node: int, type: Type, first_bit: int = 0, bits: int = 0) -> Value:
        """Return the value of ``type`` that is in the low bits of a register or of a load."""
        if type.kind == Kind.PTR:
            return Value(node, type.target)
        return Value(self._extend(node, first_bit, bits or 8 * type.size, type.is_signed))

    def value(self, tree: ast.expr) -> Value:
        return self._read(self._visit(tree))

    def _extend(self, node: int, first_bit: int, bits: int, signed: bool) -> int:
        source = self.nodes[node]
        is_whole_load = source.op == Op.LOAD and bits == 8 * source.size
        if bits == 64 or (is_whole_load and not signed):
            return node
        return self.emit(Op.SBITS if signed else Op.UBITS, node, imm=first_bit, size=bits)

    def _constant(self, number: int) -> int:
        if not -(2**63) < number < 2**64:
            raise LakemlError(f"{number} does not fit 64 bits")
        return self.emit(Op.CONST, imm=number - 2**64 if number >= 2**63 else number)

    def _not(self, node: int) -> int:
        return self.emit(Op.EQ, node, self._constant(0))

    def _read(self, item: Value | _Place) -> Value:
        if isinstance(item, Value):
            return item
        if not item.type.is_scalar:
            hint = suggest("", item.type.members) if item.type.members else "index it"
            raise LakemlError(f"{item.type} is not a number: {hint}")
        offset, first_bit = divmod(item.bit_offset, 8)
        size = (first_bit + item.bit_size + 7) // 8 if item.bit_size else item.type.size
        if size > 8:
            raise LakemlError("this bit field spans more than 8 bytes")
        loaded = self.emit(Op.LOAD, item.base, imm=offset, size=size)
        return self.typed(loaded, item.type, first_bit, item.bit_size)

    def _node(self, tree: ast.expr) -> int:
        return self.value(tree).node

    def _pointed_at(self, item: Value | _Place, what: str) -> _Place:
        pointer = self._read(item)
        if not pointer.pointee:
            raise LakemlError(f"`{what}` is a number, which has no members or elements")
        return _Place(pointer.node, 0, pointer.pointee)

    def _visit(self, tree: ast.expr) -> Value | _Place:
        match tree:
            case ast.Constant(value=int(number)):
                return Value(self._constant(int(number)))
            case ast.Name(id=name):
                return self._name(name)
            case ast.Attribute(value=owner, attr=name):
                return self._member(owner, name)
            case ast.Subscript(value=owner, slice=index):
                return self._element(owner, index)
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
                return self._call(name, arguments)
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _BINARY:
                return Value(self.emit(_BINARY[type(op)], self._node(left), self._node(right)))
            case ast.Compare(left=left, ops=[op], comparators=[right]) if type(op) in _COMPARISONS:
                code, swap, negate = _COMPARISONS[type(op)]
                operands = [self._node(left), self._node(right)]
                node = self.emit(code, *(reversed(operands) if swap else operands))
                return Value(self._not(node) if negate else node)
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return Value(self._not(self._node(operand)))
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return Value(self.emit(Op.SUB, self._constant(0), self._node(operand)))
            case ast.UnaryOp(op=ast.Invert(), operand=operand):
                return Value(self.emit(Op.XOR, self._constant(-1), self._node(operand)))
            case ast.BoolOp(op=op, values=operands):
                return self._logic(isinstance(op, ast.And), operands)
            case ast.IfExp(test=test, body=body, orelse=orelse):
                yes, no = self.value(body), self.value(orelse)
                node = self.emit(Op.SELECT, self._node(test), yes.node, no.node)
                return Value(node, yes.pointee or no.pointee)
        raise LakemlError(f"`{ast.unparse(tree)}` is not something that a field can compute")

    def _name(self, name: str) -> Value:
        if name in self.names:
            return self.names[name]
        if name not in self._btf.enumerators:
            hint = suggest(name, self._btf.enumerators if name.isupper() else self.names)
            raise Unresolved(f"{name!r} is no argument, earlier field or enum constant: {hint}")
        number = self._btf.enumerators[name]
        if number is None:
            raise LakemlError(f"{name} has different values in different enums: write the number")
        return Value(self._constant(number))

    def _member(self, owner: ast.expr, name: str) -> _Place:
        place = self._visit(owner)
        if isinstance(place, Value) or place.type.is_scalar:
            place = self._pointed_at(place, ast.unparse(owner))
        members = {spelled(key): member for key, member in place.type.members.items()}
        if name not in members:
            hint = suggest(name, members) if members else "it has none"
            raise Unresolved(f"{place.type} has no member {name!r} in this kernel: {hint}")
        member = members[name]
        offset = place.bit_offset + member.bit_offset
        return _Place(place.base, offset, member.type, member.bit_size)

    def _element(self, owner: ast.expr, index: ast.expr) -> _Place:
        place = self._visit(owner)
        if isinstance(place, _Place) and place.type.kind == Kind.ARRAY:
            place = _Place(place.base, place.bit_offset, place.type.target)
        else:
            place = self._pointed_at(place, ast.unparse(owner))
        if place.type.size < 0:
            raise LakemlError(f"the elements of `{ast.unparse(owner)}` have no size")
        step = self.emit(Op.MUL, self._node(index), self._constant(place.type.size))
        return _Place(self.emit(Op.ADD, place.base, step), place.bit_offset, place.type)

    def _logic(self, is_and: bool, operands: list[ast.expr]) -> Value:
        """Compile a short-circuiting `and` or `or`, whose result is 0 or 1."""
        zero, one = self._constant(0), self._constant(1)
        result = one if is_and else zero
        for operand in reversed(operands):
            branches = (result, zero) if is_and else (one, result)
            result = self.emit(Op.SELECT, self._node(operand), *branches)
        return Value(result)

    def _variable(self, address: int, kind: object) -> Value:
        if not isinstance(kind, str) or kind not in _INTEGERS:
            raise LakemlError(f"there is no type {kind!r}: {suggest('', _INTEGERS)}")
        size, signed = _INTEGERS[kind]
        return Value(self._extend(self.emit(Op.LOAD, address, size=size), 0, 8 * size, signed))

    def _call(self, name: str, arguments: list[ast.expr]) -> Value | _Place:
        match name, arguments:
            case "now", []:
                return Value(self.emit(Op.NOW))
            case "addr", [argument] if isinstance(place := self._visit(argument), _Place):
                offset = self._constant(place.bit_offset // 8)
                return Value(self.emit(Op.ADD, place.base, offset), place.type)
            case "var", [ast.Constant(value=str(symbol)), ast.Constant(value=kind)]:
                return self._variable(self._constant(self._address_of(symbol)), kind)
            case "per_cpu", [ast.Constant(value=str(symbol)), ast.Constant(value=kind), cpu]:
                step = self.emit(Op.MUL, self._node(cpu), self._constant(8))
                entry = self.emit(
                    Op.ADD, self._constant(self._address_of("__per_cpu_offset")), step
                )
                area = self.emit(Op.LOAD, entry, size=8)
                address = self.emit(Op.ADD, area, self._constant(self._address_of(symbol)))
                return self._variable(address, kind)
            case "first", [*choices, last]:
                for choice in choices:
                    try:
                        return self._visit(choice)
                    except Unresolved:
                        continue
                return self._visit(last)
        raise LakemlError(
            f"cannot call {name}() like this: there are now(), addr(MEMBER), var('NAME', 'u32'), "
            "per_cpu('NAME', 'u32', CPU) and first(A, B, ...)"
        )
