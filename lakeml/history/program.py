"""Turns a probe's graph of terms into the steps that each type of event runs."""

from dataclasses import dataclass, field

from lakeml.config.schema import ProbeConfig
from lakeml.history import points
from lakeml.history.folding import Constant, Folded, Folder, check_has_values
from lakeml.history.language import Graph
from lakeml.history.points import Column, EventType
from lakeml.history.syntax import Node, ProbeError
from lakeml.history.terms import Source, Term
from lakeml.kernel import abi, events_abi
from lakeml.kernel.abi import Op
from lakeml.kernel.events_abi import FIRST_COLUMN, NONE, StepOp


@dataclass(frozen=True)
class Step:
    """One operation on registers. ``key`` and ``word`` say where its history is, if it has any."""

    node: Node
    out: int
    key: int = 0
    word: int = 0


@dataclass
class KeyTable:
    """The history of one key. ``column`` is the register that holds the key."""

    name: str
    column: int
    words: int = 0


@dataclass
class TypeSteps:
    """What one type of event runs. ``keys`` and ``ends`` have a bit for each key table."""

    steps: list[Step] = field(default_factory=list)
    keys: int = 0
    ends: int = 0
    outcome: int = NONE


class Program:
    """A probe's history and label, compiled for kmod/portable/history.

    Attributes:
        fields: The registers that are an event's columns and features, in order.
        keys: The key tables.
        types: The steps of each type of event.
        label_steps: The steps that compute a later label, in the record of a waiting prediction.
    """

    def __init__(self, probe: ProbeConfig, types: list[EventType], columns: list[Column]) -> None:
        self.probe, self.event_types = probe, types
        self._graph = graph = Graph(probe, types, columns)
        self.predicting, self.deadline_ns = graph.predicting, graph.deadline_ns
        self.label_key = graph.outcome.key if graph.outcome else None
        self._folders = [Folder(graph, index) for index in range(len(types))]

        names = tuple(type.name for type in types)
        self.fields = [Column(points.TIME), Column(points.POINT, categories=names), *columns]
        self.columns_end = len(self.fields)
        self.fields += [Column(name, value.decimals) for name, value in graph.fields.items()]
        self.history_end = len(self.fields)
        label = Column(points.LABEL, graph.label.decimals, graph.label.categories)
        previous = Column(points.PREVIOUS_LABEL, label.decimals, label.categories)
        self.fields += [Column(points.SCORED), previous, Column(points.LABEL_TIME), label]

        self._live = self._reachable()
        check_has_values(graph, self._folders, self._live)
        self.keys: list[KeyTable] = []
        # The first word of each term's history. The last N values of one value share N words.
        self._words: dict[int, int] = {}
        self._allocate_history()
        # The registers of what a later label reads of the predicting event, and of the outcome.
        self._saved: dict[int, int] = {}
        self._outcomes: dict[int, int] = {}
        self.label_steps = self._compile_label()
        self.types = [self._compile_type(index) for index in range(len(types))]
        self._check_limits()

    def register(self, name: str) -> int:
        """Return the register of a field. A table's own column `label` does not hide the label."""
        return {column.name: index for index, column in enumerate(self.fields)}[name]

    @property
    def history_fields(self) -> list[str]:
        """The names of the features that the history gives."""
        return [column.name for column in self.fields[self.columns_end : self.history_end]]

    def keys_read(self, register: int) -> int:
        """Return a bit for each key table that a field reads, or NONE if it needs an event."""
        if not self.columns_end <= register < self.history_end:
            return NONE if register else 0
        graph = self._graph
        read = graph.read_directly(graph.fields[self.fields[register].name].term)
        terms = [graph.terms[number] for number in read]
        if any(term.op == Source.COLUMN and term.imm >= 0 for term in terms):
            return NONE
        return sum({1 << self._key_table(term.key) for term in terms if term.key})

    def _reachable(self) -> list[int]:
        graph = self._graph
        live = {graph.label.term, graph.scored.term, graph.previous_label}
        live |= {value.term for value in graph.fields.values()}
        live |= {graph.outcome.condition} if graph.outcome else set()
        for number in reversed(range(len(graph.terms))):
            if number in live:
                live.update(graph.terms[number].operands)
        return sorted(live)

    def _key_table(self, name: str) -> int:
        if name not in (key.name for key in self.keys):
            column = NONE
            if name != points.ALL:
                registers = {
                    field.name: index for index, field in enumerate(self.fields[: self.columns_end])
                }
                column = registers[self.fields[registers[name]].identity or name]
            self.keys.append(KeyTable(name, column))
        return [key.name for key in self.keys].index(name)

    def _depth(self, peek: Term) -> int:
        """Return how many of the last values the terms read that share this one's key and value."""
        terms = (self._graph.terms[number] for number in self._live)
        same = (peek.op, peek.key, peek.operands)
        return max(term.imm for term in terms if (term.op, term.key, term.operands) == same)

    def _allocate_history(self) -> None:
        if self.label_key:
            self.keys[self._key_table(self.label_key)].words = 1
        shared: dict[tuple[str, tuple[int, ...]], int] = {}
        for number in self._live:
            if not (term := self._graph.terms[number]).key:
                continue
            table = self.keys[self._key_table(term.key)]
            if term.op != StepOp.PEEK:
                self._words[number] = table.words
                table.words += 2 if term.op == StepOp.DECAYED else 1
                continue
            if (term.key, term.operands) not in shared:
                shared[term.key, term.operands] = table.words
                table.words += self._depth(term)
            self._words[number] = shared[term.key, term.operands]

    def _compile_label(self) -> list[Step]:
        """Lay out a waiting prediction, and return the steps that compute its label."""
        graph, end = self._graph, len(self.fields)
        future = [number for number in self._live if graph.is_future[number]]
        computed = [number for number in future if not isinstance(graph.terms[number].op, Source)]
        operands = dict.fromkeys(
            index for number in computed for index in graph.terms[number].operands
        )
        constants = [index for index in operands if graph.terms[index].op == Op.CONST]
        saved = [
            index for index in operands if not graph.is_future[index] and index not in constants
        ]
        self._saved = {index: end + offset for offset, index in enumerate(saved)}
        self.first_outcome = end + len(saved)
        outcomes = [number for number in future if graph.terms[number].op == Source.OUTCOME]
        self._outcomes = {
            index: self.first_outcome + offset for offset, index in enumerate(outcomes)
        }
        self.elapsed = self.first_outcome + len(outcomes)
        self.waiting_size = self.elapsed + 1

        registers = dict.fromkeys(future, self.elapsed) | self._saved | self._outcomes
        steps, label = [], self.register(points.LABEL)
        for number in (*constants, *computed):
            term = graph.terms[number]
            assert not isinstance(term.op, Source)
            registers[number] = label if number == graph.label.term else self.waiting_size
            self.waiting_size += number != graph.label.term
            node = Node(
                term.op, tuple(registers[index] for index in term.operands), term.imm, term.size
            )
            steps.append(Step(node, registers[number]))
        if graph.outcome and graph.label.term not in computed:
            steps.append(Step(Node(StepOp.COPY, (registers[graph.label.term],)), label))
        return steps

    def _results(self, index: int) -> list[tuple[int, int]]:
        """Return the terms that an event must leave in fixed registers, each with its register."""
        graph, results = self._graph, []
        if index == self.predicting:
            results += [(value.term, self.register(name)) for name, value in graph.fields.items()]
            results += [(graph.scored.term, self.register(points.SCORED)), *self._saved.items()]
            if not graph.outcome:
                results.append((graph.label.term, self.register(points.LABEL)))
                results.append((graph.previous_label, self.register(points.PREVIOUS_LABEL)))
        if self._folders[index].is_outcome:
            results += [
                (graph.terms[number].operands[0], out) for number, out in self._outcomes.items()
            ]
        return results

    def _compile_type(self, index: int) -> TypeSteps:
        graph, folder, compiled = self._graph, self._folders[index], TypeSteps()
        results = [(folder.folded[term], out) for term, out in self._results(index)]
        # A value is computed straight into the first register that needs it.
        targets = dict(reversed(results))
        registers: dict[Folded, int] = {}
        next_free = self.waiting_size

        def add(value: Folded | None, node: Node, key: int = 0, word: int = 0) -> int:
            nonlocal next_free
            out = targets.get(value, next_free) if value is not None else next_free
            next_free += out == next_free
            compiled.steps.append(Step(node, out, key, word))
            return out

        def compute(value: Folded) -> int:
            """Add the steps for a value unless they are there, and return its register."""
            if value in registers:
                return registers[value]
            if isinstance(value, Constant):
                out = add(value, Node(Op.CONST, imm=value.number))
            elif isinstance((term := graph.terms[value]).op, Source):
                out = FIRST_COLUMN + term.imm if term.imm >= 0 else 0
            elif not term.key:
                operands = tuple(compute(folder.folded[operand]) for operand in term.operands)
                out = add(value, Node(term.op, operands, term.imm, term.size))
            else:
                key, word = self._key_table(term.key), self._words[value]
                compiled.keys |= 1 << key
                if term.op == StepOp.PEEK:
                    out = add(value, Node(term.op), key, word + term.imm - 1)
                else:
                    operand = compute(folder.folded[term.operands[0]])
                    out = add(value, Node(term.op, (operand,), term.imm), key, word)
            return registers.setdefault(value, out)

        for value, out in results:
            if (register := compute(value)) != out:
                compiled.steps.append(Step(Node(StepOp.COPY, (register,)), out))
        if graph.outcome and self._folders[index].is_outcome:
            compiled.outcome = compute(folder.folded[graph.outcome.condition])
        changed = [n for n in self._live if graph.terms[n].key and folder.changes(graph.terms[n])]
        pushes = {}
        for number in changed:
            term = graph.terms[number]
            if term.op == StepOp.PEEK:
                node = Node(
                    StepOp.PUSH, (compute(folder.folded[term.operands[0]]),), size=self._depth(term)
                )
                pushes[self._key_table(str(term.key)), self._words[number]] = node
            else:
                compute(number)
        # Last, so that every read of the last values sees them as they were before this event.
        for (key, word), node in pushes.items():
            compiled.keys |= 1 << key
            add(None, node, key, word)

        if self.label_key and (index == self.predicting or self._folders[index].is_outcome):
            compiled.keys |= 1 << self._key_table(self.label_key)
        for number, table in enumerate(self.keys):
            compiled.ends |= (table.name in graph.types[index].ends) << number
        compiled.keys |= compiled.ends
        return compiled

    def _check_limits(self) -> None:
        steps = [*self.label_steps, *(step for type in self.types for step in type.steps)]
        sizes = {
            "fields and history fields": (len(self.fields), abi.MAX_FIELDS),
            "keys": (len(self.keys), events_abi.MAX_KEY_TABLES),
            "operations": (len(steps), events_abi.MAX_STEPS),
            "intermediate values": (max(step.out for step in steps) + 1, events_abi.MAX_REGISTERS),
            "values for one key": (
                max((key.words for key in self.keys), default=0),
                events_abi.MAX_WORDS,
            ),
        }
        for what, (size, limit) in sizes.items():
            if size > limit:
                raise ProbeError(
                    self.probe.name,
                    ("history",),
                    f"the probe has {size} {what}, and the limit is {limit}",
                )
        if (size := self._history_bytes()) > events_abi.MAX_HISTORY:
            raise ProbeError(
                self.probe.name,
                ("table_size",),
                f"the history would take {size >> 20} MiB, and the limit is "
                f"{events_abi.MAX_HISTORY >> 20}: lower table_size, or drop some fields",
            )

    def sets_of(self, key: KeyTable) -> int:
        """Return the number of sets in a key's table."""
        return 1 if key.name == points.ALL else -(-self.probe.table_size // events_abi.WAYS)

    def _history_bytes(self) -> int:
        """Return an upper bound on what lakeml_history_size() computes."""
        record = 40 + 8 * self.waiting_size
        per_way = (32 + 8 * key.words + record * (key.name == self.label_key) for key in self.keys)
        ways = (self.sets_of(key) * events_abi.WAYS for key in self.keys)
        return 4096 + sum(size * count for size, count in zip(per_way, ways, strict=True))
