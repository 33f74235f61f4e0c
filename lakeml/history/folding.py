"""Simplifies a graph of terms for one type of event, and refuses what can never have a value."""

from dataclasses import dataclass

from lakeml.history import points
from lakeml.history.language import Graph
from lakeml.history.syntax import ProbeError
from lakeml.history.terms import Source, Term
from lakeml.kernel.abi import MISSING, Op
from lakeml.kernel.events_abi import StepOp

# The operations for which a 0 changes nothing, like a missing value.
_IGNORE_ZERO = (StepOp.COUNT, StepOp.SINCE, StepOp.DECAYED)


@dataclass(frozen=True)
class Constant:
    """The value of a term that is the same at every event of one type."""

    number: int


Folded = int | Constant
NOTHING = Constant(MISSING)


class Folder:
    """Simplifies the graph for one type of event, at which most fields are known to be missing."""

    def __init__(self, graph: Graph, index: int) -> None:
        self._graph, self._index = graph, index
        type = graph.types[index]
        identities = [column.identity for column in graph.columns if column.name in type.columns]
        self.present = {*type.columns, *filter(None, identities), points.ALL}
        # For each term: a constant, or the term that has its value, which may be itself.
        self.folded: list[Folded] = []
        for number, term in enumerate(graph.terms):
            self.folded.append(self._fold(number, term))

    def _fold(self, number: int, term: Term) -> Folded:
        operands = [self.folded[operand] for operand in term.operands]
        constants = [operand.number for operand in operands if isinstance(operand, Constant)]
        if term.op == Op.CONST:
            return Constant(term.imm)
        if term.op == Source.IS_TYPE:
            return Constant(term.imm >> self._index & 1)
        if term.op == Source.COLUMN:
            is_present = term.imm < 0 or self._graph.columns[term.imm].name in self.present
            return number if is_present else NOTHING
        if self._graph.is_future[number]:
            return number
        if term.key:
            return number if term.key in self.present else NOTHING
        if term.op == Op.DEFAULT:
            if isinstance(operands[0], Constant):
                return operands[1] if operands[0] == NOTHING else operands[0]
            return number
        if term.op == Op.SELECT:
            if isinstance(condition := operands[0], Constant):
                return NOTHING if condition == NOTHING else operands[1 if condition.number else 2]
            return NOTHING if operands[1:] == [NOTHING, NOTHING] else number
        if MISSING in constants:
            return NOTHING
        if term.op == Op.EQ and len(constants) == 2:
            return Constant(int(constants[0] == constants[1]))
        return number

    def can_hold(self, term: int) -> bool:
        """Return whether a term can be something other than 0 or missing at this event."""
        return self.folded[term] not in (NOTHING, Constant(0))

    @property
    def is_outcome(self) -> bool:
        """Whether this event can be the one that the label waits for."""
        outcome = self._graph.outcome
        return bool(outcome and outcome.key in self.present and self.can_hold(outcome.condition))

    def changes(self, term: Term) -> bool:
        """Return whether this event can change the history that a term reads."""
        if term.key not in self.present:
            return False
        (operand,) = term.operands
        return (
            self.can_hold(operand) if term.op in _IGNORE_ZERO else self.folded[operand] != NOTHING
        )


def check_has_values(graph: Graph, folders: list[Folder], live: list[int]) -> None:
    """Raise for a feature or a label that cannot be known, and for history that no event feeds.

    ``folders`` has one for each type of event, and ``live`` lists the terms that are used.
    """
    predicting = folders[graph.predicting]
    for name, value in graph.fields.items():
        if predicting.folded[value.term] == NOTHING:
            key = ("history", graph.defining_key(name))
            raise _lacks_field(graph, key, "for an earlier event's, write KEY.last(FIELD)")
    later = "for a later event's, write KEY.next(FIELD)"
    for name, value in ((points.LABEL, graph.label), (points.SCORED, graph.scored)):
        if getattr(graph.probe, name) and predicting.folded[value.term] == NOTHING:
            raise _lacks_field(graph, (name,), later)
    for number in live:
        term = graph.terms[number]
        if term.key and not any(folder.changes(term) for folder in folders):
            raise _unfed(graph, graph.origins[number], term.key, "this value")
        if graph.is_future[number] and not isinstance(term.op, Source):
            read = (operand for operand in term.operands if graph.terms[operand].op != Op.CONST)
            if any(predicting.folded[operand] == NOTHING for operand in read):
                raise _lacks_field(graph, (points.LABEL,), later)
    if graph.outcome:
        _check_outcome(graph, graph.outcome.key, folders, live)


def _check_outcome(graph: Graph, key: str, folders: list[Folder], live: list[int]) -> None:
    if key not in folders[graph.predicting].present:
        raise _lacks_field(graph, (points.LABEL,), f"add the key {key} to it")
    outcomes = [folder for folder in folders if folder.is_outcome]
    if not outcomes:
        raise _unfed(graph, (points.LABEL,), key, "the outcome")
    for term in (graph.terms[number] for number in live):
        if term.op == Source.OUTCOME and all(
            folder.folded[term.operands[0]] == NOTHING for folder in outcomes
        ):
            raise _unfed(graph, (points.LABEL,), key, "the outcome with its value")


def _lacks_field(graph: Graph, key: tuple[str, ...], remedy: str) -> ProbeError:
    type = graph.types[graph.predicting]
    fields = ", ".join(type.columns) or "none"
    reason = f"it needs a field that the point {type.name} lacks, whose fields are {fields}"
    return ProbeError(graph.probe.name, key, f"{reason}: {remedy}")


def _unfed(graph: Graph, origin: tuple[str, ...], key: str, what: str) -> ProbeError:
    reason = f"no point has both the key {key} and {what}: add a field to one"
    return ProbeError(graph.probe.name, origin, reason)
