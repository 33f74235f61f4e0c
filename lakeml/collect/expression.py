"""Compiles field expressions into nodes. Python's parser reads them; nothing evaluates them."""

import ast
from collections.abc import Callable
from dataclasses import dataclass, replace

from lakeml.collect import functions
from lakeml.collect.btf import Btf, Kind, Type
from lakeml.collect.describe import spelled
from lakeml.collect.functions import Unresolved
from lakeml.errors import LakemlError, suggest
from lakeml.history.syntax import BINARY, COMPARISONS, Node, as_signed, parse, text_value
from lakeml.kernel import events_abi
from lakeml.kernel.abi import MISSING, Op

# The types that var(), per_cpu() and cast() take by name: BTF does not describe global variables.
_INTEGERS = {f"{sign}{8 * size}": (size, sign == "s") for sign in "su" for size in (1, 2, 4, 8)}
# What tells an object of each type from all that have had its number or its address before it.
_IDENTITIES = {
    "struct task_struct": "hash(it.pid, it.start_time)",
    "struct inode": "hash(it.i_ino, it.i_generation, it.i_sb.s_dev)",
    "struct cgroup": "it.kn.id",
}
# The members that hold an object's reusable number, and the object that each is the number of.
_NUMBERS = {
    ("struct task_struct", "pid"): "it",
    ("struct task_struct", "tgid"): "it.group_leader",
    ("struct inode", "i_ino"): "it",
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


@dataclass(frozen=True)
class Value:
    """A computed value: the index of its node and, for a pointer, the type that it points at.

    A pid or an inode number comes with the node that is the ``identity`` of its object. A task's
    name has the nodes of its two words in ``text``. ``address_of`` names the type whose address
    the value was made from, if the kernel may give that address to another object later.
    """

    node: int
    pointee: Type | None = None
    identity: int | None = None
    is_text: bool = False
    text: tuple[int, ...] = ()
    address_of: str | None = None


@dataclass(frozen=True)
class _Place:
    """A typed location in memory that has not been read yet."""

    base: int
    bit_offset: int
    type: Type
    bit_size: int = 0
    is_task_name: bool = False
    identity: int | None = None


class Compiler:
    """Compiles expressions into one list of nodes, in which equal subexpressions are shared."""

    def __init__(
        self, btf: Btf, lookups: Lookups, symbols: dict[str, int], counters: list[tuple[int, int]]
    ) -> None:
        """``symbols`` has the addresses that may be needed. The counters in use go to ``counters``."""
        self.nodes: list[Node] = []
        self.names: dict[str, Value] = {}
        self._btf, self._lookups, self._symbols, self._counters = btf, lookups, symbols, counters
        self._known: dict[Node, int] = {}
        self._is_own = False

    def forget_reads(self) -> None:
        """Make later expressions read memory and the clock again, and not reuse earlier nodes."""
        stale = (Op.LOAD, Op.NOW, Op.CPU, Op.COUNTER)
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
        return self.emit(Op.CONST, imm=as_signed(number))

    def _address_of(self, symbol: str) -> int:
        if symbol not in self._symbols:
            raise Unresolved(f"this kernel has no variable {symbol}: see /proc/kallsyms")
        return self._constant(self._symbols[symbol])

    def _about(self, it: Value | _Place, text: str) -> Value:
        """Compile an expression of lakeml's own, in which `it` is a struct or a pointer to one."""
        outer = self.names, self._is_own
        self.names, self._is_own = {"it": it if isinstance(it, Value) else self._address(it)}, True
        try:
            return self.value(parse(text))
        finally:
            self.names, self._is_own = outer

    def _address(self, place: _Place) -> Value:
        offset = self._constant(place.bit_offset // 8)
        return Value(self.emit(Op.ADD, place.base, offset), place.type)

    def _not(self, node: int) -> int:
        return self.emit(Op.EQ, node, self._constant(0))

    def _read(self, item: Value | _Place) -> Value:
        if isinstance(item, Value):
            return item
        if item.is_task_name:
            # The kernel pads the name with zeros.
            offsets = (item.bit_offset // 8 + offset for offset in (0, 8))
            words = tuple(self.emit(Op.LOAD, item.base, imm=offset, size=8) for offset in offsets)
            return Value(self.emit(Op.HASH, *words), is_text=True, text=words)
        if not item.type.is_scalar:
            hint = suggest("", item.type.members) if item.type.members else "index it"
            raise LakemlError(f"{item.type} is not a number: {hint}")
        offset, first_bit = divmod(item.bit_offset, 8)
        size = (first_bit + item.bit_size + 7) // 8 if item.bit_size else item.type.size
        if size > 8:
            raise LakemlError("this bit field spans more than 8 bytes")
        loaded = self.emit(Op.LOAD, item.base, imm=offset, size=size)
        return replace(
            self.typed(loaded, item.type, first_bit, item.bit_size), identity=item.identity
        )

    def _node(self, tree: ast.expr) -> int:
        if (value := self.value(tree)).is_text:
            raise LakemlError(
                f"`{ast.unparse(tree)}` is text, which can only be compared with a task's name"
            )
        return value.node

    def _pointed_at(self, item: Value | _Place, what: str) -> _Place:
        pointer = self._read(item)
        if not pointer.pointee:
            raise LakemlError(f"`{what}` is a number, which has no members or elements")
        return _Place(pointer.node, 0, pointer.pointee)

    def _visit(self, tree: ast.expr) -> Value | _Place:
        match tree:
            case ast.Constant(value=int(number)):
                return Value(self._constant(int(number)))
            case ast.Constant(value=str(text)):
                return Value(self._constant(text_value(text)), is_text=True)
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
                return self._call(name, arguments)
            case ast.BinOp(left=left, op=op, right=right) if type(op) in BINARY:
                return Value(self.emit(BINARY[type(op)], self._node(left), self._node(right)))
            case ast.Compare(left=left, ops=[op], comparators=[right]) if type(op) in COMPARISONS:
                code, swap, negate = COMPARISONS[type(op)]
                values = [self.value(left), self.value(right)]
                if sum(value.is_text for value in values) not in (0, 2 * (code == Op.EQ)):
                    raise LakemlError("text can only be equal to a task's name, or not")
                operands = [value.node for value in values]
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
                if yes.is_text or no.is_text:
                    raise LakemlError("text can only be equal to a task's name, or not")
                node = self.emit(Op.SELECT, self._node(test), yes.node, no.node)
                return Value(
                    node, yes.pointee or no.pointee, address_of=yes.address_of or no.address_of
                )
        raise LakemlError(f"`{ast.unparse(tree)}` is not something that a field can compute")

    def _name(self, name: str) -> Value:
        if name in self.names:
            return self.names[name]
        if name == "missing":
            return Value(self.emit(Op.CONST, imm=MISSING))
        if name == "current":
            return Value(self.emit(Op.CURRENT), functions.struct_named(self._btf, "task_struct"))
        if name not in self._btf.enumerators:
            hint = suggest(
                name, self._btf.enumerators if name.isupper() else [*self.names, "current"]
            )
            raise Unresolved(f"{name!r} is no argument, earlier field or enum constant: {hint}")
        number = self._btf.enumerators[name]
        if number is None:
            raise LakemlError(f"{name} has different values in different enums: write the number")
        return Value(self._constant(number))

    def _member(self, owner: ast.expr, name: str) -> Value | _Place:
        place = self._visit(owner)
        if isinstance(place, Value) or place.type.is_scalar:
            place = self._pointed_at(place, ast.unparse(owner))
        members = {spelled(key): member for key, member in place.type.members.items()}
        kind = str(place.type)
        if (kind, name) == ("struct task_struct", "cgroup"):
            return self._about(place, "it.cgroups.dfl_cgrp.kn.id")
        if name not in members:
            hint = suggest(name, members) if members else "it has none"
            raise Unresolved(f"{place.type} has no member {name!r} in this kernel: {hint}")
        member = members[name]
        offset = place.bit_offset + member.bit_offset
        inner = _Place(place.base, offset, member.type, member.bit_size)
        if (kind, name) == ("struct task_struct", "comm"):
            return replace(inner, is_task_name=True)
        if (kind, name) in _NUMBERS and not self._is_own:
            return replace(inner, identity=self._about(place, f"id({_NUMBERS[kind, name]})").node)
        return inner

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

    def _cast(self, value: Value, name: str) -> Value:
        if name in _INTEGERS:
            if value.pointee:
                raise LakemlError("an address must not become a number: write id() or hash() of it")
            size, signed = _INTEGERS[name]
            return Value(self._extend(value.node, 0, 8 * size, signed))
        return Value(value.node, functions.cast_type(self._btf, value.pointee, name))

    def _container(self, value: Value, name: str, member: str) -> Value:
        type, offset = functions.container_type(self._btf, value.pointee, name, member)
        start = self.emit(Op.SUB, value.node, self._constant(offset))
        return Value(self.emit(Op.SELECT, value.node, start, self._constant(0)), type)

    def _id(self, value: Value) -> Value:
        """Return the number that stands for the object at an address, or missing for a null one."""
        if not value.pointee:
            raise LakemlError("id() needs a pointer: a number can be a key as it is")
        if text := _IDENTITIES.get(str(value.pointee)):
            return Value(self._about(value, text).node)
        hidden = self.emit(Op.SELECT, value.node, value.node, self.emit(Op.CONST, imm=MISSING))
        for secret in self._lookups.secret():
            hidden = self.emit(Op.HASH, hidden, self._constant(secret))
        return Value(hidden, address_of=str(value.pointee))

    def _hash(self, values: list[Value]) -> Value:
        """Return one number for several values. A pid or a pointer stands for its object."""
        result = self._constant(0)
        for value in values:
            node = self._id(value).node if value.pointee else value.identity or value.node
            result = self.emit(Op.HASH, result, node)
        return Value(result)

    def _counter(self, name: str) -> Value:
        if (event := functions.counter_event(name)) not in self._counters:
            self._counters.append(event)
        if len(self._counters) > events_abi.MAX_COUNTERS:
            raise LakemlError(f"a probe may read {events_abi.MAX_COUNTERS} counters")
        return Value(self.emit(Op.COUNTER, imm=self._counters.index(event)))

    def _call(self, name: str, arguments: list[ast.expr]) -> Value | _Place:
        match name, arguments:
            case "now" | "cpu", []:
                return Value(self.emit(Op[name.upper()]))
            case "min" | "max", [first, *others] if others:
                result = self._node(first)
                for other in others:
                    result = self.emit(Op[name.upper()], result, self._node(other))
                return Value(result)
            case "abs", [argument]:
                node = self._node(argument)
                return Value(self.emit(Op.MAX, node, self.emit(Op.SUB, self._constant(0), node)))
            case "log2", [argument]:
                return Value(self.emit(Op.LOG2, self._node(argument)))
            case "default", [argument, fallback]:
                return Value(self.emit(Op.DEFAULT, self._node(argument), self._node(fallback)))
            case "addr", [argument] if isinstance(place := self._visit(argument), _Place):
                return self._address(place)
            case "cast", [argument, ast.Constant(value=str(type))]:
                return self._cast(self.value(argument), type)
            case "container_of", [
                argument,
                ast.Constant(value=str(type)),
                ast.Constant(value=str(member)),
            ]:
                return self._container(self.value(argument), type, member)
            case "id", [argument]:
                return self._id(self.value(argument))
            case "hash", [_, *_]:
                return self._hash([self.value(argument) for argument in arguments])
            case "counter", [ast.Constant(value=str(counter))]:
                return self._counter(counter)
            case "cgroup", [ast.Constant(value=str(path))]:
                return Value(self._constant(self._lookups.cgroup_id(path)))
            case "var", [ast.Constant(value=str(symbol)), ast.Constant(value=kind)]:
                return self._variable(self._address_of(symbol), kind)
            case "per_cpu", [ast.Constant(value=str(symbol)), ast.Constant(value=kind), cpu]:
                step = self.emit(Op.MUL, self._node(cpu), self._constant(8))
                entry = self.emit(Op.ADD, self._address_of("__per_cpu_offset"), step)
                area = self.emit(Op.LOAD, entry, size=8)
                return self._variable(self.emit(Op.ADD, area, self._address_of(symbol)), kind)
            case "first", [*choices, last]:
                for choice in choices:
                    try:
                        return self._visit(choice)
                    except Unresolved:
                        continue
                return self._visit(last)
        raise LakemlError(f"cannot call {name}() like this: {functions.usage(name)}")
