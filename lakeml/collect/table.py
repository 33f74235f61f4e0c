"""A field table: the one definition of a probe's features, for bcc and for the module."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from lakeml.errors import LakemlError
from lakeml.history.syntax import Node
from lakeml.history.table import Site, pack_node
from lakeml.kernel import abi


@dataclass(frozen=True)
class Field:
    """A named column, and the index of the node that computes it.

    For a task's name, that node is a hash, and ``text`` has the nodes of the name's two words.
    """

    name: str
    node: int
    decimals: int = 0
    categories: tuple[str, ...] = ()
    text: tuple[int, ...] = ()

    def moved(self, places: dict[int, int]) -> "Field":
        return replace(self, node=places[self.node], text=tuple(places[node] for node in self.text))


def _needed(nodes: list[Node], roots: Iterable[int]) -> set[int]:
    needed = set(roots)
    for index in reversed(range(len(nodes))):
        if index in needed:
            needed.update(nodes[index].operands)
    return needed


def pruned(site: Site, roots: Iterable[int], fields: int) -> tuple[Site, dict[int, int]]:
    """Drop the nodes that no root needs, and put those of the site's filter first.

    Return the new site, and each node's new index by its old one. Raise past the kernel's limits.
    """
    first = _needed(site.nodes, [] if site.wanted is None else [site.wanted])
    order = [*sorted(first), *sorted(_needed(site.nodes, roots) - first)]
    if len(order) > abi.MAX_NODES or fields > abi.MAX_FIELDS:
        raise LakemlError(
            f"the probe has {fields} fields that take {len(order)} operations, and "
            f"the limits are {abi.MAX_FIELDS} and {abi.MAX_NODES}: drop some fields"
        )
    places = {old: new for new, old in enumerate(order)}
    kept = (site.nodes[old] for old in order)
    nodes = [replace(node, operands=tuple(places[i] for i in node.operands)) for node in kept]
    entry_nodes = sum(old < site.entry_nodes for old in order)
    wanted = None if site.wanted is None else places[site.wanted]
    return Site(site.symbol, nodes, entry_nodes, len(first), wanted), places


@dataclass(frozen=True)
class FieldTable:
    """The fields of one function's calls, with the nodes of its ``label`` and its ``scored``.

    ``filter`` is the node that must hold for a call to be recorded, if the probe has one.
    """

    site: Site
    fields: list[Field]
    label: int
    scored: int
    filter: int | None = None
    watch_only: bool = False

    @property
    def function(self) -> str:
        return self.site.symbol

    @property
    def nodes(self) -> list[Node]:
        return self.site.nodes

    @property
    def label_column(self) -> str | None:
        return self._name_of(self.label)

    @property
    def scored_column(self) -> str | None:
        return self._name_of(self.scored)

    def _name_of(self, node: int) -> str | None:
        return next((field.name for field in reversed(self.fields) if field.node == node), None)

    def pruned(self) -> "FieldTable":
        """Return the table without its unused nodes. Raise if it exceeds the kernel's limits."""
        roots = [self.label, self.scored, *(field.node for field in self.fields)]
        site, places = pruned(self.site, roots, len(self.fields))
        fields = [field.moved(places) for field in self.fields]
        filter = None if self.filter is None else places[self.filter]
        return FieldTable(
            site, fields, places[self.label], places[self.scored], filter, self.watch_only
        )

    def pack(self) -> bytes:
        """Return the table in the format that the module reads."""
        counts = (len(self.nodes), self.site.entry_nodes, len(self.fields), self.label, self.scored)
        function = abi.encode_name(self.function, abi.NAME_LEN, "function")
        parts = [abi.TABLE.pack(abi.TABLE_MAGIC, *counts, self.watch_only, function)]
        parts += map(pack_node, self.nodes)
        for field in self.fields:
            name = abi.encode_name(field.name, abi.NAME_LEN, "field")
            parts.append(abi.FIELD.pack(name, field.node, field.decimals))
        return b"".join(parts)
