"""A graph of terms, and the fixed-point arithmetic that builds it."""

from dataclasses import dataclass, replace
from enum import Enum, auto

from lakeml.errors import LakemlError
from lakeml.kernel.abi import MISSING, Op
from lakeml.kernel.events_abi import StepOp

# Means, averages, rates and fractional constants count thousandths.
DECIMALS = 3


class Source(Enum):
    """The terms that are not operations of the engine."""

    COLUMN = auto()  # The column numbered imm, of the event at hand.
    IS_TYPE = auto()  # Whether the event's type has a bit in imm.
    OUTCOME = auto()  # The operand's value at the outcome.
    ELAPSED = auto()  # The time until the outcome.


@dataclass(frozen=True)
class Term:
    """One operation. Its operands are the indices of earlier terms, and ``key`` names a field."""

    op: Op | StepOp | Source
    operands: tuple[int, ...] = ()
    imm: int = 0
    size: int = 0
    key: str | None = None


@dataclass(frozen=True)
class Value:
    """A term, and how to read it. ``mentions`` has the fields and points that it reads directly."""

    term: int
    decimals: int = 0
    mentions: frozenset[str] = frozenset()
    is_text: bool = False
    categories: tuple[str, ...] = ()


class Terms:
    """A graph of terms, in which equal subexpressions are shared.

    Attributes:
        origin: The YAML key that is being compiled.
        origins: The YAML key in which each term first appears, for error messages.
        is_future: Whether each term depends on a later event.
    """

    def __init__(self) -> None:
        self.terms: list[Term] = []
        self.origin: tuple[str, ...] = ()
        self.origins: list[tuple[str, ...]] = []
        self.is_future: list[bool] = []
        self._known: dict[Term, int] = {}

    def emit(
        self,
        op: Op | StepOp | Source,
        *operands: int,
        imm: int = 0,
        size: int = 0,
        key: str | None = None,
    ) -> int:
        """Return the index of a term, and add the term if it is new."""
        term = Term(op, operands, imm, size, key)
        if term not in self._known:
            self._known[term] = len(self.terms)
            self.terms.append(term)
            self.origins.append(self.origin)
            is_future = op in (Source.OUTCOME, Source.ELAPSED)
            self.is_future.append(is_future or any(self.is_future[index] for index in operands))
        return self._known[term]

    def constant(self, number: int) -> int:
        """Return the term of a constant."""
        return self.emit(Op.CONST, imm=number)

    def integer(self, number: int) -> Value:
        """Return a whole constant as a value."""
        return Value(self.constant(number))

    def where(self, condition: int, term: int) -> int:
        """Return a term that is missing unless the condition holds."""
        return self.emit(Op.SELECT, condition, term, self.constant(MISSING))

    def negated(self, term: int) -> int:
        """Return the term for `not`."""
        return self.emit(Op.EQ, term, self.constant(0))

    def rescaled(self, value: Value, decimals: int) -> Value:
        """Return a value with this number of decimals."""
        term, factor = value.term, 10 ** abs(decimals - value.decimals)
        if decimals < value.decimals:
            term = self.emit(Op.DIV, term, self.constant(factor))
        elif decimals > value.decimals:
            term = self.emit(StepOp.SCALE, term, imm=factor)
        return replace(value, term=term, decimals=decimals)

    def aligned(self, *values: Value) -> list[Value]:
        """Return the values with the same number of decimals."""
        return [self.rescaled(value, max(other.decimals for other in values)) for value in values]

    def apply(self, op: Op, *values: Value, decimals: int | None = None) -> Value:
        """Apply an operation. By default the result has the decimals of the last operand."""
        term = self.emit(op, *(value.term for value in values))
        mentions = frozenset().union(*(value.mentions for value in values))
        return Value(term, values[-1].decimals if decimals is None else decimals, mentions)

    def binary(self, op: Op, left: Value, right: Value) -> Value:
        """Apply an arithmetic operation. Without decimals, division is that of integers."""
        if op in (Op.MUL, Op.DIV) and min(left.decimals, right.decimals) > DECIMALS:
            # With all of their decimals, ordinary numbers would overflow.
            left, right = self.rescaled(left, DECIMALS), self.rescaled(right, DECIMALS)
        decimals = max(left.decimals, right.decimals)
        if op in (Op.ADD, Op.SUB, Op.MOD):
            return self.apply(op, *self.aligned(left, right))
        if op == Op.MUL:
            product = self.apply(op, left, right, decimals=left.decimals + right.decimals)
            return self.rescaled(product, decimals)
        if op == Op.DIV and decimals:
            left = self.rescaled(self.rescaled(left, decimals), decimals + right.decimals)
        elif decimals:
            raise LakemlError("bit operations need whole numbers, and this value has decimals")
        return self.apply(op, left, right, decimals=decimals)

    def logic(self, is_and: bool, operands: list[Value]) -> Value:
        """Compile `and` or `or`. In `or`, a missing value is false, as another point's field is."""
        zero, one = self.integer(0), self.integer(1)
        result = one if is_and else zero
        for operand in reversed(operands):
            if is_and:
                result = self.apply(Op.SELECT, operand, result, zero)
            else:
                result = self.apply(Op.SELECT, self.apply(Op.DEFAULT, operand, zero), one, result)
        return result

    def read_directly(self, term: int) -> set[int]:
        """Return the terms whose values at the event at hand make up a term, itself included."""
        found = {term}
        for number in reversed(range(term + 1)):
            if number in found and not self.terms[number].key:
                found.update(self.terms[number].operands)
        return found

    def needs_outcome(self, term: int, settled: dict[int, int]) -> bool:
        """Return whether a term needs the outcome even when the ``settled`` terms are known."""
        known = dict(settled)
        needs: set[int] = set()
        for number, step in enumerate(self.terms[: term + 1]):
            operands = step.operands
            if number in known:
                continue
            if step.op == Op.CONST:
                known[number] = step.imm
            elif step.op == Op.EQ and all(operand in known for operand in operands):
                known[number] = int(known[operands[0]] == known[operands[1]])
            elif step.op in (Op.SELECT, Op.DEFAULT) and known.get(operands[0], MISSING) != MISSING:
                branch = 0 if step.op == Op.DEFAULT else 1 if known[operands[0]] else 2
                operands = (operands[branch],)
                known |= {number: known[operands[0]]} if operands[0] in known else {}
            if step.op in (Source.OUTCOME, Source.ELAPSED) or needs.intersection(operands):
                needs.add(number)
        return term in needs
