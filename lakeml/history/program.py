"""Turns a probe's graph of terms into the steps that each type of event runs."""

from dataclasses import dataclass, field

from lakeml.config.schema import ProbeConfig
from lakeml.history import points
from lakeml.history.language import Graph, Source, Term
from lakeml.history.points import Column, EventType
from lakeml.history.syntax import Node, ProbeError
from lakeml.kernel import abi, events_abi
from lakeml.kernel.abi import MISSING, Op
from lakeml.kernel.events_abi import FIRST_COLUMN, NONE, StepOp

# The operations for which a 0 changes nothing, like a missing value.
_IGNORE_ZERO = (StepOp.COUNT, StepOp.SINCE, StepOp.DECAYED)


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


@dataclass(frozen=True)
class _Constant:
    number: int


_Folded = int | _Constant
_MISSING = _Constant(MISSING)


class _Folder:
    """Simplifies the graph for one type of event, at which most fields are known to be missing."""

    def __init__(self, graph: Graph, index: int) -> None:
        self._graph, self._index = graph, index
        type = graph.types[index]
        identities = [column.identity for column in graph.columns if column.name in type.columns]
        self.present = {*type.columns, *filter(None, identities), points.ALL}
        # For each term: a constant, or the term that has its value, which may be itself.
        self.folded: list[_Folded] = []
        for number, term in enumerate(graph.terms):
            self.folded.append(self._fold(number, term))

    def _fold(self, number: int, term: Term) -> _Folded:
        operands = [self.folded[operand] for operand in term.operands]
        constants = [operand.number for operand in operands if isinstance(operand, _Constant)]
        if term.op == Op.CONST:
            return _Constant(term.imm)
        if term.op == Source.IS_TYPE:
            return _Constant(term.imm >> self._index & 1)
        if term.op == Source.COLUMN:
            is_present = term.imm < 0 or self._graph.columns[term.imm].name in self.present
            return number if is_present else _MISSING
        if self._graph.is_future[number]:
            return number
        if term.key:
            return number if term.key in self.present else _MISSING
        if term.op == Op.DEFAULT:
            if isinstance(operands[0], _Constant):
                return operands[1] if operands[0] == _MISSING else operands[0]
            return number
        if term.op == Op.SELECT:
            if isinstance(condition := operands[0], _Constant):
                return _MISSING if condition == _MISSING else operands[1 if condition.number else 2]
            return _MISSING if operands[1:] == [_MISSING, _MISSING] else number
        if MISSING in constants:
            return _MISSING
        if term.op == Op.EQ and len(constants) == 2:
            return _Constant(int(constants[0] == constants[1]))
        return number

    def can_hold(self, term: int) -> bool:
        """Return whether a term can be something other than 0 or missing at this event."""
        return self.folded[term] not in (_MISSING, _Constant(0))

    def changes(self, term: Term) -> bool:
        """Return whether this event can change the history that a term reads."""
        if term.key not in self.present:
            return False
        (operand,) = term.operands
        return (
            self.can_hold(operand) if term.op in _IGNORE_ZERO else self.folded[operand] != _MISSING
        )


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
        self._folders = [_Folder(graph, index) for index in range(len(types))]

        names = tuple(type.name for type in types)
        self.fields = [Column(points.TIME), Column(points.POINT, categories=names), *columns]
        self.columns_end = len(self.fields)
        self.fields += [Column(name, value.decimals) for name, value in graph.fields.items()]
        self.history_end = len(self.fields)
        label = Column(points.LABEL, graph.label.decimals, graph.label.categories)
        previous = Column(points.PREVIOUS_LABEL, label.decimals, label.categories)
        self.fields += [Column(points.SCORED), previous, Column(points.LABEL_TIME), label]

        self._live = self._reachable()
        self._check_has_values()
        self.keys: list[KeyTable] = []
        # The first word of each term's history. For the last N values, of the N words that they share.
        self._words: dict[int, int] = {}
        self._allocate_history()
        # The registers of what a later label reads of the predicting event, and of the outcome.
        self._saved: dict[int, int] = {}
        self._outcomes: dict[int, int] = {}
        self.label_steps = self._compile_label()
        self.types = [self._compile_type(index) for index in range(len(types))]
        self._check_limits()

    def register(self, name: str) -> int:
        """Return the register of a field."""
        return [column.name for column in self.fields].index(name)

    @property
    def history_fields(self) -> list[str]:
        """The names of the features that the history gives."""
        return [column.name for column in self.fields[self.columns_end : self.history_end]]

    def _reachable(self) -> list[int]:
        graph = self._graph
        live = {graph.label.term, graph.scored.term, graph.previous_label}
        live |= {value.term for value in graph.fields.values()}
        live |= {graph.outcome.condition} if graph.outcome else set()
        for number in reversed(range(len(graph.terms))):
            if number in live:
                live.update(graph.terms[number].operands)
        return sorted(live)

    def _fail(self, key: tuple[str, ...], reason: str) -> ProbeError:
        return ProbeError(self.probe.name, key, reason)

    def _unknown_at_prediction(self, key: tuple[str, ...], remedy: str) -> ProbeError:
        type = self.event_types[self.predicting]
        fields = ", ".join(type.columns) or "none"
        reason = f"it needs a field that the point {type.name} lacks, whose fields are {fields}"
        return self._fail(key, f"{reason}: {remedy}")

    def _check_has_values(self) -> None:
        """Raise for history that no event feeds, and for a feature or a label that cannot be known."""
        graph, folder = self._graph, self._folders[self.predicting]
        for number in self._live:
            term = graph.terms[number]
            if term.key and not any(other.changes(term) for other in self._folders):
                reason = f"no point has both the key {term.key} and this value: add a field to one"
                raise self._fail(graph.origins[number], reason)
        for name, value in graph.fields.items():
            if folder.folded[value.term] == _MISSING:
                key = name if name in self.probe.history else name.rpartition("_")[0]
                raise self._unknown_at_prediction(
                    ("history", key), "for an earlier event's, write KEY.last(FIELD)"
                )
        if outcome := graph.outcome:
            if outcome.key not in folder.present:
                raise self._unknown_at_prediction(
                    (points.LABEL,), f"add the key {outcome.key} to it"
                )
            if not any(
                outcome.key in other.present and other.can_hold(outcome.condition)
                for other in self._folders
            ):
                reason = (
                    f"no point has both the key {outcome.key} and the outcome: add a field to one"
                )
                raise self._fail((points.LABEL,), reason)
        for name, value in ((points.LABEL, graph.label), (points.SCORED, graph.scored)):
            if getattr(self.probe, name) and folder.folded[value.term] == _MISSING:
                raise self._unknown_at_prediction(
                    (name,), "for a later event's, write KEY.next(FIELD)"
                )

    def _key_table(self, name: str) -> int:
        if name not in (key.name for key in self.keys):
            column = NONE
            if name != points.ALL:
                column = self.register(self.fields[self.register(name)].identity or name)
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
        if any(self._folders[self.predicting].folded[index] == _MISSING for index in saved):
            raise self._unknown_at_prediction(
                (points.LABEL,), "for a later event's, write KEY.next(FIELD)"
            )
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
        if self._is_outcome(index):
            results += [
                (graph.terms[number].operands[0], out) for number, out in self._outcomes.items()
            ]
        return results

    def _is_outcome(self, index: int) -> bool:
        outcome, folder = self._graph.outcome, self._folders[index]
        return bool(
            outcome and outcome.key in folder.present and folder.can_hold(outcome.condition)
        )

    def _compile_type(self, index: int) -> TypeSteps:
        graph, folder, compiled = self._graph, self._folders[index], TypeSteps()
        results = [(folder.folded[term], out) for term, out in self._results(index)]
        # A value is computed straight into the first register that needs it.
        targets = dict(reversed(results))
        registers: dict[_Folded, int] = {}
        next_free = self.waiting_size

        def add(value: _Folded | None, node: Node, key: int = 0, word: int = 0) -> int:
            nonlocal next_free
            out = targets.get(value, next_free) if value is not None else next_free
            next_free += out == next_free
            compiled.steps.append(Step(node, out, key, word))
            return out

        def compute(value: _Folded) -> int:
            """Add the steps for a value unless they are there, and return its register."""
            if value in registers:
                return registers[value]
            if isinstance(value, _Constant):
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
        if graph.outcome and self._is_outcome(index):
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

        if self.label_key and (index == self.predicting or self._is_outcome(index)):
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
                raise self._fail(
                    ("history",), f"the probe has {size} {what}, and the limit is {limit}"
                )
        if (size := self._history_bytes()) > events_abi.MAX_HISTORY:
            raise self._fail(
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
