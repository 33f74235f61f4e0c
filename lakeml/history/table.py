"""An event table: a probe's sites and its compiled history, in the format that the engine reads."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from lakeml.history import points
from lakeml.history.points import Column
from lakeml.history.program import Program, Step
from lakeml.history.syntax import Node
from lakeml.kernel import abi, events_abi
from lakeml.kernel.events_abi import NONE, SiteKind

_LOOKUP_SIZE = events_abi.KEY_LOOKUP_HEADER.size + events_abi.MAX_KEY_NODES * abi.NODE.size


@dataclass(frozen=True)
class Site:
    """A function, or a tracepoint as `CATEGORY:NAME`, and the nodes that read the kernel there.

    The first ``filter_nodes`` decide whether a pass is ``wanted``. Those from ``entry_nodes`` on
    run when the function returns.
    """

    symbol: str
    nodes: list[Node] = field(default_factory=list)
    entry_nodes: int = 0
    filter_nodes: int = 0
    wanted: int | None = None

    @property
    def is_tracepoint(self) -> bool:
        return ":" in self.symbol

    @property
    def kernel_name(self) -> str:
        """The name by which the kernel attaches to the site, which has no category."""
        return self.symbol.rpartition(":")[2]


@dataclass(frozen=True)
class Reading:
    """Where an event type's filter and columns come from: nodes of the site numbered ``site``.

    A task's name is in ``texts`` too, as the nodes of its two words.
    """

    site: int = 0
    filter: int | None = None
    columns: dict[str, int] = field(default_factory=dict)
    texts: dict[str, tuple[int, ...]] = field(default_factory=dict)

    @property
    def nodes(self) -> list[int]:
        return [*self.columns.values(), *([] if self.filter is None else [self.filter])]

    def moved(self, places: dict[int, int]) -> "Reading":
        """Return the reading after its site's nodes have got these new indices."""
        return Reading(
            self.site,
            None if self.filter is None else places[self.filter],
            {name: places[node] for name, node in self.columns.items()},
            {name: tuple(places[node] for node in words) for name, words in self.texts.items()},
        )


def pack_node(node: Node) -> bytes:
    """Return a node as a struct lakeml_node."""
    return abi.NODE.pack(node.op, node.size, *(*node.operands, 0, 0, 0)[:3], node.imm)


def _array(items: Iterable[bytes], item_size: int, capacity: int) -> bytes:
    return b"".join(items).ljust(item_size * capacity, b"\0")


def _optional(index: int | None) -> int:
    return NONE if index is None else index


@dataclass(frozen=True)
class EventTable:
    """What the module needs to run a probe of events. A replay needs only the ``program``."""

    program: Program
    sites: list[Site]
    readings: list[Reading]
    # The type and the config of each performance counter that a node reads.
    counters: list[tuple[int, int]] = field(default_factory=list)
    # For each key, the nodes that compute it from what a BPF program passes, if it can be named.
    lookups: list[list[Node]] = field(default_factory=list)

    @classmethod
    def for_replay(cls, program: Program) -> "EventTable":
        """Return a table that reads no kernel."""
        return cls(program, [Site("replay")], [Reading() for _ in program.types])

    @property
    def function(self) -> str:
        """The function or the tracepoint at which the model runs."""
        return self.sites[0].symbol

    @property
    def fields(self) -> list[Column]:
        return self.program.fields

    @property
    def watch_only(self) -> bool:
        return self.program.probe.watch_only

    @property
    def label_column(self) -> str:
        return points.LABEL

    @property
    def scored_column(self) -> str:
        return points.SCORED

    def pack(self) -> bytes:
        """Return the table as a struct lakeml_event_table."""
        program = self.program
        steps = [*(step for type in program.types for step in type.steps), *program.label_steps]
        fields = (
            abi.FIELD.pack(
                abi.encode_name(column.name, abi.NAME_LEN, "field"), index, column.decimals
            )
            for index, column in enumerate(program.fields)
        )
        keys = (
            events_abi.KEY_TABLE.pack(key.column, key.words, program.sets_of(key))
            for key in program.keys
        )
        counters = (events_abi.COUNTER.pack(*counter) for counter in self.counters)
        return b"".join(
            [
                self._header(),
                _array(fields, abi.FIELD.size, abi.MAX_FIELDS),
                self._counts(len(steps) - len(program.label_steps)),
                _array(counters, events_abi.COUNTER.size, events_abi.MAX_COUNTERS),
                _array(keys, events_abi.KEY_TABLE.size, events_abi.MAX_KEY_TABLES),
                _array(self._lookups(), _LOOKUP_SIZE, events_abi.MAX_KEY_TABLES),
                events_abi.KEYS_READ.pack(*map(program.keys_read, range(abi.MAX_FIELDS))),
                _array(self._types(), events_abi.EVENT_TYPE.size, events_abi.MAX_EVENT_TYPES),
                _array(map(_pack_step, steps), events_abi.STEP.size, events_abi.MAX_STEPS),
                *map(_pack_site, self.sites),
            ]
        )

    def _header(self) -> bytes:
        program = self.program
        results = program.register(points.LABEL), program.register(points.SCORED)
        function = abi.encode_name(self.function, abi.NAME_LEN, "function")
        counts = 0, 0, len(program.fields)
        return abi.TABLE.pack(
            events_abi.EVENTS_MAGIC, *counts, *results, program.probe.watch_only, function
        )

    def _counts(self, first_label_step: int) -> bytes:
        program = self.program
        names = [key.name for key in program.keys]
        return events_abi.EVENT_COUNTS.pack(
            *(len(self.sites), len(program.types), len(program.keys), len(self.counters)),
            *(program.predicting, program.columns_end, program.history_end),
            *(program.first_outcome, program.elapsed, program.waiting_size),
            names.index(program.label_key) if program.label_key else NONE,
            *(program.register(points.LABEL_TIME), program.register(points.PREVIOUS_LABEL)),
            *(first_label_step, len(program.label_steps)),
            program.label_key == points.CALL,
            program.deadline_ns,
        )

    def _lookups(self) -> Iterable[bytes]:
        for key, nodes in zip(self.program.keys, self.lookups, strict=False):
            header = events_abi.KEY_LOOKUP_HEADER.pack(key.name.encode(), len(nodes))
            yield header + _array(map(pack_node, nodes), abi.NODE.size, events_abi.MAX_KEY_NODES)

    def _types(self) -> Iterable[bytes]:
        program, first_step = self.program, 0
        names = [column.name for column in program.fields[: program.columns_end]]
        for type, compiled, reading in zip(
            program.event_types, program.types, self.readings, strict=True
        ):
            nodes = [reading.columns.get(name, NONE) for name in names]
            yield events_abi.EVENT_TYPE.pack(
                *(reading.site, type.at_return, compiled.keys, compiled.ends),
                *(_optional(reading.filter), compiled.outcome, first_step, len(compiled.steps)),
                *(*nodes, *[NONE] * (abi.MAX_FIELDS - len(nodes))),
            )
            first_step += len(compiled.steps)


def _pack_step(step: Step) -> bytes:
    return events_abi.STEP.pack(
        *abi.NODE.unpack(pack_node(step.node)), step.out, step.word, step.key
    )


def _pack_site(site: Site) -> bytes:
    kind = SiteKind.TRACEPOINT if site.is_tracepoint else SiteKind.FUNCTION
    name = abi.encode_name(site.kernel_name, abi.NAME_LEN, "function")
    counts = len(site.nodes), site.entry_nodes, site.filter_nodes, _optional(site.wanted)
    nodes = _array(map(pack_node, site.nodes), abi.NODE.size, abi.MAX_NODES)
    return events_abi.SITE_HEADER.pack(name, kind, *counts) + nodes
