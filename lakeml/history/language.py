"""Compiles a probe's `history`, `label` and `scored` into one graph of terms."""

import ast
import math
from dataclasses import dataclass, replace
from enum import Enum, auto

from lakeml.config.schema import ProbeConfig
from lakeml.errors import LakemlError, suggest
from lakeml.history import points
from lakeml.history.points import Column, EventType
from lakeml.history.syntax import BINARY, COMPARISONS, as_signed, errors_of, parse, text_value
from lakeml.kernel.abi import MISSING, Op
from lakeml.kernel.events_abi import StepOp

# Means, averages, rates and fractional constants count thousandths.
DECIMALS = 3
MAX_LAST = 64
_DAY_NS = 86_400 * 10**9
# The parameters of each function of a key, with their defaults. `None` is "not given".
_PAST: dict[str, dict[str, str | None]] = {
    "count": {"event": None},
    "since": {"event": None},
    "rate": {"value": None, "half_life": "1s", "when": None},
    "last": {"value": None, "n": "1", "when": None},
    "recent": {"value": None, "n": "4", "when": None},
    "sum": {"value": None, "when": None},
    "min": {"value": None, "when": None},
    "max": {"value": None, "when": None},
    "mean": {"value": None, "when": None},
    "average": {"value": None, "weight": "0.25", "when": None},
}
_FUTURE: dict[str, dict[str, str | None]] = {
    "next": {"value": None, "when": None},
    "time_until": {"event": None},
    "within": {"deadline": None, "event": None},
}
_PLAIN = {"sum": StepOp.SUM, "min": StepOp.LOWEST, "max": StepOp.HIGHEST}
_FUNCTIONS = "min(A, B), max(A, B), abs(A), log2(A) and default(A, B)"


class Source(Enum):
    """The terms that are not operations of the engine."""

    COLUMN = auto()  # The column numbered imm, of the event at hand.
    IS_TYPE = auto()  # Whether the event's type has a bit in imm.
    OUTCOME = auto()  # The operand's value at the outcome.
    ELAPSED = auto()  # The time until the outcome.


@dataclass(frozen=True)
class Term:
    """One operation. Its operands are the indices of earlier terms, and ``key`` is a field's name."""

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


@dataclass(frozen=True)
class Outcome:
    """The later event that a label waits for: the key's next one at which ``condition`` holds."""

    key: str
    condition: int


class Graph:
    """The terms of one probe. Equal subexpressions are shared.

    Attributes:
        fields: The history fields that become columns, by name.
        origins: The YAML key in which each term first appears, for error messages.
        deadline_ns: The longest time for which the label waits, or 0 if it has no limit.
    """

    def __init__(self, probe: ProbeConfig, types: list[EventType], columns: list[Column]) -> None:
        self.probe, self.types, self.columns = probe, types, columns
        self.predicting = points.predicting_type(probe, types)
        self.terms: list[Term] = []
        self.origins: list[tuple[str, ...]] = []
        self.is_future: list[bool] = []
        self.fields: dict[str, Value] = {}
        self.outcome: Outcome | None = None
        self.deadline_ns = 0
        self._known: dict[Term, int] = {}
        self._values: dict[str, Value] = {}
        # The history fields that are being compiled, each needed by the one before it.
        self._open: list[str] = []
        self._key: tuple[str, ...] = ("history",)
        # How many functions of a key enclose the expression at hand.
        self._depth = 0

        self._add_history()
        self.scored = self._compile((points.SCORED,), probe.scored)
        self.label = self._compile((points.LABEL,), probe.label or "missing")
        if self.is_future[self.scored.term]:
            self.label = replace(self.label, term=self._where(self.scored.term, self.label.term))
            self.scored = self._integer(1)
        self.previous_label = self._previous_label()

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
            self.origins.append(self._key)
            is_future = op in (Source.OUTCOME, Source.ELAPSED)
            self.is_future.append(is_future or any(self.is_future[index] for index in operands))
        return self._known[term]

    def _add_history(self) -> None:
        taken = {*(column.name for column in self.columns), *(type.name for type in self.types)}
        for name, text in self.probe.history.items():
            with errors_of(self.probe.name, "history", name):
                if (call := parse(text)) and _method(call) == "recent":
                    values = self._recent(name, call)
                else:
                    values = {name: self._history_field(name)}
                for column, value in values.items():
                    points.check_name(column)
                    if column in taken:
                        raise LakemlError(f"a field or a point is named {column} too: rename one")
                    taken.add(column)
                    if value.is_text and not name.startswith("_"):
                        raise LakemlError("it is a task's name: compare it, to get a number")
                    if not name.startswith("_"):
                        self.fields[column] = self._rescaled(value, value.decimals and DECIMALS)

    def _recent(self, name: str, call: ast.expr) -> dict[str, Value]:
        """Expand `KEY.recent(VALUE, N)` into the fields NAME_1 to NAME_N, the latest first."""
        assert isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute)
        self._key, self._open = ("history", name), [name]
        key, arguments = self._key_name(call.func.value), _bind(call, _PAST["recent"])
        value, count = self._sampled(arguments), _whole(arguments, "n", 1, MAX_LAST)
        self._open = []
        return {f"{name}_{n}": self._last(key, value, n) for n in range(1, count + 1)}

    def _history_field(self, name: str) -> Value:
        if name in self._open:
            cycle = " -> ".join([*self._open[self._open.index(name) :], name])
            raise LakemlError(f"these fields need each other, in a cycle: {cycle}")
        if name not in self._values:
            outer = self._key, self._depth
            self._open.append(name)
            self._depth = 0
            self._values[name] = self._compile(("history", name), self.probe.history[name])
            self._open.pop()
            self._key, self._depth = outer
        return self._values[name]

    def _compile(self, key: tuple[str, ...], text: str) -> Value:
        self._key = key
        with errors_of(self.probe.name, *key):
            value = self._visit(parse(text))
            if value.is_text and key[0] != "history":
                raise LakemlError("it is a task's name: compare it, to get a number")
            return value

    def _previous_label(self) -> int:
        """Return the last label of the first key that the history uses, if the label is no later one."""
        own = [*self.types[self.predicting].columns, points.ALL]
        key = next((term.key for term in self.terms if term.key in own), None)
        if self.outcome or not key or not self.probe.label:
            return self._constant(MISSING)
        scored = self._where(self.emit(Source.IS_TYPE, imm=1 << self.predicting), self.scored.term)
        return self._last(
            key, replace(self.label, term=self._where(scored, self.label.term)), 1
        ).term

    def _constant(self, number: int) -> int:
        return self.emit(Op.CONST, imm=number)

    def _integer(self, number: int) -> Value:
        return Value(self._constant(number))

    def _where(self, condition: int, term: int) -> int:
        return self.emit(Op.SELECT, condition, term, self._constant(MISSING))

    def _not(self, term: int) -> int:
        return self.emit(Op.EQ, term, self._constant(0))

    def _rescaled(self, value: Value, decimals: int) -> Value:
        term, factor = value.term, 10 ** abs(decimals - value.decimals)
        if decimals < value.decimals:
            term = self.emit(Op.DIV, term, self._constant(factor))
        elif decimals > value.decimals:
            term = self.emit(StepOp.SCALE, term, imm=factor)
        return replace(value, term=term, decimals=decimals)

    def _aligned(self, *values: Value) -> list[Value]:
        """Return the values with the same number of decimals."""
        return [self._rescaled(value, max(other.decimals for other in values)) for value in values]

    def _apply(self, op: Op, *values: Value, decimals: int | None = None) -> Value:
        term = self.emit(op, *(value.term for value in values))
        mentions = frozenset().union(*(value.mentions for value in values))
        return Value(term, values[-1].decimals if decimals is None else decimals, mentions)

    def _number(self, tree: ast.expr) -> Value:
        if (value := self._visit(tree)).is_text:
            raise LakemlError(f"`{ast.unparse(tree)}` is a task's name: only == and != work on it")
        return value

    def _visit(self, tree: ast.expr) -> Value:
        match tree:
            case ast.Constant(value=int(number)):
                return self._integer(as_signed(int(number)))
            case ast.Constant(value=float(number)) if abs(number) < 1e15:
                if round(number, DECIMALS) != number:
                    raise LakemlError(f"{number} has more than {DECIMALS} decimals: scale it up")
                return Value(self._constant(round(number * 10**DECIMALS)), DECIMALS)
            case ast.Constant(value=str(text)):
                return Value(self._constant(text_value(text)), is_text=True)
            case ast.Name(id=name):
                return self._name(name)
            case ast.Call(func=ast.Attribute(value=key, attr=name)):
                return self._keyed(self._key_name(key), name, tree)
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
                return self._function(name, list(map(self._number, arguments)))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in BINARY:
                return self._binary(BINARY[type(op)], self._number(left), self._number(right))
            case ast.Compare(left=left, ops=[op], comparators=[right]) if type(op) in COMPARISONS:
                return self._compare(left, type(op), right)
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return self._apply(Op.EQ, self._number(operand), self._integer(0))
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return self._apply(Op.SUB, self._integer(0), self._number(operand))
            case ast.UnaryOp(op=ast.Invert(), operand=operand):
                return self._binary(Op.XOR, self._integer(-1), self._number(operand))
            case ast.BoolOp(op=op, values=operands):
                return self._logic(isinstance(op, ast.And), operands)
            case ast.IfExp(test=test, body=body, orelse=orelse):
                branches = self._aligned(self._number(body), self._number(orelse))
                return self._apply(Op.SELECT, self._number(test), *branches)
            case ast.Attribute() | ast.Subscript():
                raise LakemlError(
                    f"`{ast.unparse(tree)}` reads the kernel, and this expression can use only "
                    "fields: record that as a field of a point"
                )
        raise LakemlError(f"`{ast.unparse(tree)}` is not something that history can compute")

    def _name(self, name: str) -> Value:
        in_feature = bool(self._open)
        if in_feature and name in (points.LABEL, points.LABEL_TIME):
            raise LakemlError(
                "a history feature must not read the label: for the key's past, use a field, as "
                "in KEY.last(FIELD)"
            )
        if name in self.probe.history:
            if _method(parse(self.probe.history[name])) == "recent":
                raise LakemlError(f"{name} is several values: write KEY.last(VALUE, N) for one")
            value = self._history_field(name)
            if in_feature and name == self.probe.label.strip() and not self._depth:
                raise LakemlError(f"a history feature must not read the label, which is {name}")
            return value
        if name == "missing":
            return self._integer(MISSING)
        for index, type in enumerate(self.types):
            if type.name == name:
                return Value(self.emit(Source.IS_TYPE, imm=1 << index), mentions=frozenset([name]))
        if name == points.TIME:
            return Value(self.emit(Source.COLUMN, imm=-1))
        for index, column in enumerate(self.columns):
            if column.name == name:
                return self._column(index, column)
        known = [*(column.name for column in self.columns), *self.probe.history]
        hint = suggest(name, [*known, *(type.name for type in self.types)])
        raise LakemlError(f"{name!r} is no recorded field, history field or point: {hint}")

    def _column(self, index: int, column: Column) -> Value:
        term, mentions = self.emit(Source.COLUMN, imm=index), frozenset([column.name])
        value = Value(term, column.decimals, mentions, column.is_text, column.categories)
        is_feature = bool(self._open) and not self._open[-1].startswith("_")
        if is_feature and not self._depth and column.name == self.probe.label.strip():
            raise LakemlError(
                f"a history feature must not read the label, which is {column.name}: for its "
                f"past, write KEY.last({column.name})"
            )
        # A label may name what the predicting call will return.
        entry = self.types[self.predicting]
        for number, type in enumerate(self.types):
            is_own_return = type.carried and type.point == entry.point and type is not entry
            if is_own_return and column.name in type.own and not (self._open or self._depth):
                self._wait_for(points.CALL, self.emit(Source.IS_TYPE, imm=1 << number))
                return replace(value, term=self.emit(Source.OUTCOME, term))
        return value

    def _key_name(self, tree: ast.expr) -> str:
        name, keys = ast.unparse(tree), [*(column.name for column in self.columns), points.ALL]
        if name not in keys:
            raise LakemlError(
                f"there is no key {name!r}, as no field has that name: {suggest(name, keys)}"
            )
        return name

    def _function(self, name: str, arguments: list[Value]) -> Value:
        match name, arguments:
            case "min" | "max", [first, second, *others]:
                result = self._apply(Op[name.upper()], *self._aligned(first, second))
                if name == "min" and (limit := self._time_limit(first, second)) is not None:
                    result = self._after_deadline(result, limit, limit)
                return self._function(name, [result, *others]) if others else result
            case "abs", [value]:
                return self._apply(Op.MAX, value, self._apply(Op.SUB, self._integer(0), value))
            case "log2", [value]:
                return self._apply(Op.LOG2, self._rescaled(value, 0))
            case "default", [_, _]:
                return self._apply(Op.DEFAULT, *self._aligned(*arguments))
        if name in _PAST or name in _FUTURE:
            raise LakemlError(f"{name}() needs a key: write KEY.{name}(...), or all.{name}(...)")
        raise LakemlError(f"cannot call {name}() like this: there are {_FUNCTIONS}")

    def _binary(self, op: Op, left: Value, right: Value) -> Value:
        decimals = max(left.decimals, right.decimals)
        if op in (Op.ADD, Op.SUB, Op.MOD):
            return self._apply(op, *self._aligned(left, right))
        if op == Op.MUL:
            product = self._apply(op, left, right, decimals=left.decimals + right.decimals)
            return self._rescaled(product, decimals)
        if op == Op.DIV and decimals:
            left = self._rescaled(self._rescaled(left, decimals), decimals + right.decimals)
        elif decimals:
            raise LakemlError("bit operations need whole numbers, and this value has decimals")
        return self._apply(op, left, right, decimals=decimals)

    def _compare(self, left: ast.expr, op: type, right: ast.expr) -> Value:
        code, swap, negate = COMPARISONS[op]
        first, second = self._visit(left), self._visit(right)
        if first.categories and isinstance(right, ast.Constant) and isinstance(right.value, str):
            if right.value not in first.categories:
                raise LakemlError(
                    f"there is no category {right.value!r}: {suggest(right.value, first.categories)}"
                )
            second = self._integer(first.categories.index(right.value))
        if first.is_text != second.is_text or (first.is_text and code != Op.EQ):
            raise LakemlError("text can only be equal to a task's name or to a category, or not")
        first, second = (second, first) if swap else (first, second)
        result = self._apply(code, *self._aligned(first, second), decimals=0)
        if code == Op.LT and (limit := self._time_limit(first, second)) is not None:
            is_sooner = self.terms[first.term].op == Source.ELAPSED
            result = self._after_deadline(result, limit, 0 if is_sooner else 1)
        return replace(result, term=self._not(result.term)) if negate else result

    def _time_limit(self, *values: Value) -> int | None:
        """Return the constant, if one value is a whole constant and the other is time_until()."""
        terms = {self.terms[value.term].op: self.terms[value.term] for value in values}
        if terms.keys() != {Source.ELAPSED, Op.CONST} or any(value.decimals for value in values):
            return None
        return terms[Op.CONST].imm if terms[Op.CONST].imm > 0 else None

    def _after_deadline(self, value: Value, deadline_ns: int, result: int) -> Value:
        """Give a value the result that it is bound to have once the deadline has passed."""
        self.deadline_ns = max(self.deadline_ns, deadline_ns)
        return self._apply(Op.DEFAULT, value, self._integer(result))

    def _logic(self, is_and: bool, operands: list[ast.expr]) -> Value:
        """Compile `and` or `or`. In `or`, a missing value is false, as another point's field is."""
        zero, one = self._integer(0), self._integer(1)
        result = one if is_and else zero
        for operand in map(self._number, reversed(operands)):
            if is_and:
                result = self._apply(Op.SELECT, operand, result, zero)
            else:
                result = self._apply(Op.SELECT, self._apply(Op.DEFAULT, operand, zero), one, result)
        return result

    def _sampled(self, arguments: dict[str, ast.expr], parameter: str = "value") -> Value:
        """Compile an argument, so that it is missing at the events that a key does not take in.

        Those that it takes in have the fields or are the points that the argument and `when`
        name. If they name none, they are the predicting events.
        """
        self._depth += 1
        value = self._visit(arguments[parameter]) if parameter in arguments else self._integer(1)
        when = self._number(arguments["when"]) if "when" in arguments else None
        self._depth -= 1
        mentions = value.mentions | (when.mentions if when else frozenset())
        types = [
            index
            for index, type in enumerate(self.types)
            # A return repeats its entry's fields, which must not count twice.
            if (
                not type.carried or mentions & {type.name, *type.own}
                if mentions
                else index == self.predicting
            )
        ]
        term = self._where(when.term, value.term) if when else value.term
        term = self._where(self.emit(Source.IS_TYPE, imm=sum(1 << index for index in types)), term)
        return replace(value, term=term, mentions=frozenset())

    def _last(self, key: str, value: Value, n: int) -> Value:
        return replace(
            value, term=self.emit(StepOp.PEEK, value.term, imm=n, key=key), mentions=frozenset()
        )

    def _keyed(self, key: str, name: str, call: ast.Call) -> Value:
        if name not in _PAST and name not in _FUTURE:
            choices = [*_PAST, *(() if self._open else _FUTURE)]
            raise LakemlError(f"a key has no function {name}(): {suggest(name, choices)}")
        if name in _FUTURE and (self._open or self._depth):
            raise LakemlError(
                f"{name}() reads the future, so only the label may use it: history has {', '.join(_PAST)}"
            )
        if name == "recent":
            raise LakemlError(
                "recent() gives several fields, so it must be a history field by itself"
            )
        arguments = _bind(call, (_PAST | _FUTURE)[name])
        if name in _FUTURE:
            return self._later(key, name, arguments)
        value = self._sampled(arguments, "event" if name in ("count", "since") else "value")
        if name == "last":
            return self._last(key, value, _whole(arguments, "n", 1, MAX_LAST))
        if value.is_text:
            raise LakemlError(f"{name}() needs a number, and this is a task's name")
        return self._aggregate(key, name, value, arguments)

    def _aggregate(
        self, key: str, name: str, value: Value, arguments: dict[str, ast.expr]
    ) -> Value:
        if name in ("count", "since"):
            return Value(self.emit(StepOp[name.upper()], value.term, key=key))
        if name in _PLAIN:
            return Value(self.emit(_PLAIN[name], value.term, key=key), value.decimals)
        if name == "mean":
            total = self._rescaled(self._aggregate(key, "sum", value, {}), DECIMALS)
            count = self.emit(StepOp.COUNT, self.emit(Op.EQ, value.term, value.term), key=key)
            return Value(self.emit(Op.DIV, total.term, count), DECIMALS)
        if name == "average":
            weight = getattr(arguments["weight"], "value", None)
            if not isinstance(weight, float) or not 0.0001 <= weight <= 0.9999:
                raise LakemlError("the weight of the newest value must be a number between 0 and 1")
            term = self._rescaled(value, DECIMALS).term
            return Value(
                self.emit(StepOp.AVERAGE, term, imm=round(weight * 2**32), key=key), DECIMALS
            )
        half_life = _whole(arguments, "half_life", 1000, _DAY_NS)
        decayed = self.emit(StepOp.DECAYED, value.term, imm=round(2**64 / half_life), key=key)
        # A sum that halves in that time holds half_life / ln 2 worth of a steady rate.
        factor = math.log(2) / half_life * 10 ** (9 + DECIMALS - value.decimals) / 2**20
        shift = min(63, 60 - math.frexp(factor)[1])
        return Value(
            self.emit(StepOp.SCALE, decayed, imm=round(factor * 2**shift), size=shift), DECIMALS
        )

    def _wait_for(self, key: str, condition: int) -> None:
        if self.outcome not in (None, Outcome(key, condition)):
            raise LakemlError(
                "a label can wait for only one event of one key: give each of its later values "
                "the same key and the same `when`"
            )
        self.outcome = Outcome(key, condition)

    def _later(self, key: str, name: str, arguments: dict[str, ast.expr]) -> Value:
        if name == "next":
            self._depth += 1
            value = self._visit(arguments["value"])
            self._depth -= 1
            if "when" in arguments:
                self._wait_for(key, self._sampled({"event": arguments["when"]}, "event").term)
            else:
                sampled = self._sampled(arguments).term
                self._wait_for(key, self.emit(Op.EQ, sampled, sampled))
            return replace(value, term=self.emit(Source.OUTCOME, value.term))
        self._wait_for(key, self._sampled(arguments, "event").term)
        elapsed = Value(self.emit(Source.ELAPSED))
        if name == "time_until":
            return elapsed
        deadline = _whole(arguments, "deadline", 1, _DAY_NS)
        return self._after_deadline(
            self._apply(Op.LT, elapsed, self._integer(deadline + 1)), deadline, 0
        )


def _method(tree: ast.expr) -> str | None:
    """Return the function's name, if an expression is a call of a key's function."""
    match tree:
        case ast.Call(func=ast.Attribute(attr=name)):
            return name
    return None


def _bind(call: ast.Call, parameters: dict[str, str | None]) -> dict[str, ast.expr]:
    """Return a call's arguments by name, with the defaults of those that it omits."""
    name = _method(call)
    usage = f"write KEY.{name}({', '.join(parameters)})"
    positional = [parameter for parameter in parameters if parameter != "when"]
    given = dict(zip(positional, call.args, strict=False))
    if len(call.args) > len(positional):
        raise LakemlError(f"{name}() has too many arguments: {usage.replace('when', 'when=...')}")
    for keyword in call.keywords:
        if keyword.arg not in parameters.keys() - given.keys():
            raise LakemlError(f"{name}() cannot take {keyword.arg}= here: {usage}")
        given[str(keyword.arg)] = keyword.value
    for required in {"deadline", *(() if name == "rate" else ["value"])} & parameters.keys():
        if required not in given:
            raise LakemlError(f"{name}() needs a {required}: {usage}")
    return {key: parse(text) for key, text in parameters.items() if text} | given


def _whole(arguments: dict[str, ast.expr], name: str, low: int, high: int) -> int:
    number = getattr(arguments[name], "value", None)
    if not isinstance(number, int) or not low <= number <= high:
        wanted = "a time such as 100ms, of up to a day" if high == _DAY_NS else f"{low} to {high}"
        raise LakemlError(f"{name} is `{ast.unparse(arguments[name])}`, and must be {wanted}")
    return number
