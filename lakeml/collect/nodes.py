"""The list of nodes that field expressions become, and the typed values that refer to it."""

from dataclasses import dataclass, replace

from lakeml.collect.btf import Btf, Kind, Type
from lakeml.errors import LakemlError, suggest
from lakeml.history.syntax import Node, as_signed
from lakeml.kernel.abi import MISSING, Op

# A pointer from here to -1 is an error number, and a lower one is a kernel address.
_LOWEST_ERROR = -4095


@dataclass(frozen=True)
class Subject:
    """The kind of object that a key stands for, and the expression of `self` that gives the key.

    A key that is made of several values has no ``type``.
    """

    type: Type | None = None
    text: str = ""


@dataclass(frozen=True)
class Value:
    """A computed value.

    Attributes:
        node: The index of its node.
        pointee: For a pointer, the type that it points at.
        identity: For a pid or an inode number, the node that identifies its object.
        is_text: Whether it is a string or a task's name, whose node is a hash.
        text: For a task's name, the nodes of its two words.
        address_of: For the id() of an address that the kernel may reuse, the object's type.
        reveals: For a number, the pointers that could be worked out from it.
        subject: For an id() or a hash(), what it is computed from. With ``identity``, what that is.
    """

    node: int
    pointee: Type | None = None
    identity: int | None = None
    is_text: bool = False
    text: tuple[int, ...] = ()
    address_of: str | None = None
    reveals: tuple["Value", ...] = ()
    subject: Subject | None = None


@dataclass(frozen=True)
class Place:
    """A typed location in memory that has not been read yet."""

    base: int
    bit_offset: int
    type: Type
    bit_size: int = 0
    is_task_name: bool = False
    identity: int | None = None
    subject: Subject | None = None


def pointers_in(*values: Value) -> tuple[Value, ...]:
    """Return the pointers that a result of these values may reveal."""
    pointers = (value for value in values if value.pointee)
    revealed = (pointer for value in values for pointer in value.reveals)
    return tuple({pointer.node: pointer for pointer in (*pointers, *revealed)}.values())


class NodeList:
    """A growing list of nodes, in which equal subexpressions are shared."""

    def __init__(self, btf: Btf) -> None:
        self.btf = btf
        self.nodes: list[Node] = []
        self._known: dict[Node, int] = {}

    def forget_reads(self) -> None:
        """Make later expressions read memory and the clock again, and not reuse earlier nodes."""
        stale = (Op.LOAD, Op.NOW, Op.CPU, Op.COUNTER)
        self._known = {node: index for node, index in self._known.items() if node.op not in stale}

    def emit(self, op: Op, *operands: int, imm: int = 0, size: int = 0) -> int:
        """Add a node unless it is there, and return its index."""
        node = Node(op, operands, imm, size)
        if node not in self._known:
            self._known[node] = len(self.nodes)
            self.nodes.append(node)
        return self._known[node]

    def constant(self, number: int) -> int:
        return self.emit(Op.CONST, imm=as_signed(number))

    def missing(self) -> int:
        return self.emit(Op.CONST, imm=MISSING)

    def extend(self, node: int, first_bit: int, bits: int, signed: bool) -> int:
        """Return the node that widens some of another's bits to 64."""
        source = self.nodes[node]
        is_whole_load = source.op == Op.LOAD and bits == 8 * source.size
        if bits == 64 or (is_whole_load and not signed):
            return node
        return self.emit(Op.SBITS if signed else Op.UBITS, node, imm=first_bit, size=bits)

    def typed(self, node: int, type: Type, first_bit: int = 0, bits: int = 0) -> Value:
        """Return the value of ``type`` that is in the low bits of a register or of a load."""
        if type.kind == Kind.PTR:
            return Value(node, type.target)
        return Value(self.extend(node, first_bit, bits or 8 * type.size, type.is_signed))

    def computed(self, op: Op, left: Value, right: Value) -> Value:
        """Return the result of a binary operation, and keep track of the addresses in it."""
        second = self.nodes[right.node]
        # The distance between two addresses reveals neither, and nor does an offset in a page.
        is_base = bool(pointers_in(right)) or (second.op, second.size) == (Op.LOAD, 8)
        is_distance = op == Op.SUB and bool(pointers_in(left)) and is_base
        is_offset = op in (Op.AND, Op.MOD) and second.op == Op.CONST and 0 <= second.imm <= 4096
        reveals = () if is_distance or is_offset else pointers_in(left, right)
        return Value(self.emit(op, left.node, right.node), reveals=reveals)

    def either(self, op: Op, condition: tuple[int, ...], first: Value, second: Value) -> Value:
        """Return the result of an operation that yields one of two values as it is."""
        identity = None
        if first.identity or second.identity:
            identities = (value.identity or value.node for value in (first, second))
            identity = self.emit(op, *condition, *identities)
        return Value(
            self.emit(op, *condition, first.node, second.node),
            first.pointee or second.pointee,
            identity,
            address_of=first.address_of or second.address_of,
            reveals=pointers_in(first, second),
            subject=first.subject or second.subject,
        )

    def without_addresses(self, value: Value) -> Value:
        """Return a number in the form that a trace may hold. Raise if it is a kernel address.

        Only the running kernel shows whether a `char *` points into user space, or whether a
        function has returned an error. If not, the number is missing.
        """
        node = value.node
        for pointer in value.reveals:
            is_object = pointer.pointee and pointer.pointee.kind in (Kind.STRUCT, Kind.UNION)
            if is_object and self.nodes[pointer.node].op != Op.RET:
                raise LakemlError(
                    f"it would reveal the address of a {pointer.pointee}: use id() or hash() of "
                    "the pointer, or compare it"
                )
            is_kernels = self.emit(Op.LT, pointer.node, self.constant(_LOWEST_ERROR))
            is_kernels = self.emit(Op.DEFAULT, is_kernels, self.constant(0))
            node = self.emit(Op.SELECT, is_kernels, self.missing(), node)
        return replace(value, node=node, reveals=())

    def address(self, place: Place) -> Value:
        """Return a pointer to a place."""
        offset = self.constant(place.bit_offset // 8)
        return Value(self.emit(Op.ADD, place.base, offset), place.type)

    def read(self, item: Value | Place) -> Value:
        """Return the value that a place holds."""
        if isinstance(item, Value):
            return item
        if item.is_task_name:
            # The kernel pads the name with zeros.
            offsets = (item.bit_offset // 8 + offset for offset in (0, 8))
            words = tuple(self.emit(Op.LOAD, item.base, imm=offset, size=8) for offset in offsets)
            return Value(self.emit(Op.HASH, *words), is_text=True, text=words)
        if not item.type.is_scalar:
            members = item.type.members
            hint = suggest("", members) if members else "index it, or take its addr()"
            raise LakemlError(f"{item.type} is not a number: {hint}")
        offset, first_bit = divmod(item.bit_offset, 8)
        size = (first_bit + item.bit_size + 7) // 8 if item.bit_size else item.type.size
        if size > 8:
            raise LakemlError("this bit field spans more than 8 bytes")
        loaded = self.emit(Op.LOAD, item.base, imm=offset, size=size)
        value = self.typed(loaded, item.type, first_bit, item.bit_size)
        return replace(value, identity=item.identity, subject=item.subject)
