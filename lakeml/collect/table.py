"""A field table: the one definition of a probe's features, for bcc and for the module."""

from dataclasses import dataclass, replace

from lakeml.errors import LakemlError
from lakeml.kernel import abi
from lakeml.kernel.abi import Op


@dataclass(frozen=True)
class Node:
    """One operation. Its operands are the indices of earlier nodes."""

    op: Op
    operands: tuple[int, ...] = ()
    imm: int = 0
    size: int = 0


@dataclass(frozen=True)
class Field:
    """A named column, and the index of the node that computes it."""

    name: str
    node: int
    decimals: int = 0
    categories: tuple[str, ...] = ()


@dataclass(frozen=True)
class FieldTable:
    """A probe's nodes and fields. The first ``entry_nodes`` run on entry, the rest on return."""

    function: str
    nodes: list[Node]
    entry_nodes: int
    fields: list[Field]
    label: int
    scored: int
    watch_only: bool = False

    def pruned(self) -> "FieldTable":
        """Return the table without its unused nodes. Raise if it exceeds the kernel's limits."""
        used = {self.label, self.scored, *(field.node for field in self.fields)}
        for index in reversed(range(len(self.nodes))):
            if index in used:
                used.update(self.nodes[index].operands)
        if len(used) > abi.MAX_NODES or len(self.fields) > abi.MAX_FIELDS:
            raise LakemlError(
                f"the probe has {len(self.fields)} fields that take {len(used)} operations, and "
                f"the limits are {abi.MAX_FIELDS} and {abi.MAX_NODES}: drop some fields"
            )
        moved = {old: new for new, old in enumerate(sorted(used))}
        kept = [self.nodes[old] for old in moved]
        return FieldTable(
            self.function,
            [replace(node, operands=tuple(moved[i] for i in node.operands)) for node in kept],
            sum(old < self.entry_nodes for old in moved),
            [replace(field, node=moved[field.node]) for field in self.fields],
            moved[self.label],
            moved[self.scored],
            self.watch_only,
        )

    def name_of(self, node: int) -> str | None:
        return next((field.name for field in reversed(self.fields) if field.node == node), None)

    def pack(self) -> bytes:
        """Return the table in the format that the module reads."""
        counts = (len(self.nodes), self.entry_nodes, len(self.fields), self.label, self.scored)
        function = abi.encode_name(self.function, abi.NAME_LEN, "function")
        parts = [abi.TABLE.pack(abi.TABLE_MAGIC, *counts, self.watch_only, function)]
        for node in self.nodes:
            parts.append(
                abi.NODE.pack(node.op, node.size, *(*node.operands, 0, 0, 0)[:3], node.imm)
            )
        for field in self.fields:
            name = abi.encode_name(field.name, abi.NAME_LEN, "field")
            parts.append(abi.FIELD.pack(name, field.node, field.decimals))
        return b"".join(parts)
