"""Compiles a probe's `history`, `label` and `scored` into one graph of terms."""

import ast
from dataclasses import dataclass, replace

from lakeml.config.schema import ProbeConfig
from lakeml.errors import LakemlError, suggest
from lakeml.history import points
from lakeml.history.functions import (
    DAY_NS,
    FUTURE,
    MAX_LAST,
    PAST,
    aggregate,
    bind,
    key_function,
    whole,
)
from lakeml.history.points import Column, EventType
from lakeml.history.syntax import (
    BINARY,
    COMPARISONS,
    ProbeError,
    as_signed,
    errors_of,
    parse,
    text_value,
)
from lakeml.history.terms import DECIMALS, Source, Terms, Value
from lakeml.kernel.abi import MISSING, Op
from lakeml.kernel.events_abi import StepOp

_FUNCTIONS = "min(A, B), max(A, B), abs(A), log2(A) and default(A, B)"


@dataclass(frozen=True)
class Outcome:
    """The later event that a label waits for: the key's next one at which ``condition`` holds."""

    key: str
    condition: int


class Graph(Terms):
    """The terms of one probe.

    Attributes:
        fields: The history fields that become columns, by name.
        deadline_ns: The longest time for which the label waits, or 0 if it has no limit.
    """

    def __init__(self, probe: ProbeConfig, types: list[EventType], columns: list[Column]) -> None:
        super().__init__()
        self.probe, self.types, self.columns = probe, types, columns
        self.predicting = points.predicting_type(probe, types)
        self.fields: dict[str, Value] = {}
        self.outcome: Outcome | None = None
        self.deadline_ns = 0
        # The value that each of these terms is bound to have once the deadline has passed.
        self._settled: dict[int, int] = {}
        self._values: dict[str, Value] = {}
        # The history fields that are being compiled, each needed by the one before it.
        self._open: list[str] = []
        # How many functions of a key enclose the expression at hand.
        self._depth = 0

        self._add_history()
        self.scored = self._compile((points.SCORED,), probe.scored)
        self.label = self._compile((points.LABEL,), probe.label or "missing")
        if self.is_future[self.scored.term]:
            self.label = replace(self.label, term=self.where(self.scored.term, self.label.term))
            self.scored = self.integer(1)
        if self.needs_outcome(self.label.term, self._settled):
            self.deadline_ns = 0
        self._check_label_is_hidden()
        self.previous_label = self._previous_label()

    def _add_history(self) -> None:
        taken = {*(column.name for column in self.columns), *(type.name for type in self.types)}
        for name, text in self.probe.history.items():
            with errors_of(self.probe.name, "history", name):
                if key_function(call := parse(text)) == "recent":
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
                        self.fields[column] = self.rescaled(value, value.decimals and DECIMALS)

    def _recent(self, name: str, call: ast.expr) -> dict[str, Value]:
        """Expand `KEY.recent(VALUE, N)` into the fields NAME_1 to NAME_N, the latest first."""
        assert isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute)
        self.origin, self._open = ("history", name), [name]
        key, arguments = self._key_name(call.func.value), bind(call, PAST["recent"])
        value, count = self._sampled(arguments), whole(arguments, "n", 1, MAX_LAST)
        self._open = []
        return {f"{name}_{n}": self._last(key, value, n) for n in range(1, count + 1)}

    def _history_field(self, name: str) -> Value:
        if name in self._open:
            cycle = " -> ".join([*self._open[self._open.index(name) :], name])
            raise LakemlError(f"these fields need each other, in a cycle: {cycle}")
        if name not in self._values:
            outer = self.origin, self._depth
            self._open.append(name)
            self._depth = 0
            self._values[name] = self._compile(("history", name), self.probe.history[name])
            self._open.pop()
            self.origin, self._depth = outer
        return self._values[name]

    def _compile(self, key: tuple[str, ...], text: str) -> Value:
        self.origin = key
        with errors_of(self.probe.name, *key):
            value = self._visit(parse(text))
            if value.is_text and key[0] != "history":
                raise LakemlError("it is a task's name: compare it, to get a number")
            return value

    def _check_label_is_hidden(self) -> None:
        """Raise for a feature that reads the label, or every field from which the label follows."""
        label, text = self.label.term, self.probe.label.strip()
        if self.is_future[label] or self.terms[label].op == Op.CONST:
            return
        columns = {
            term for term in self.read_directly(label) if self.terms[term].op == Source.COLUMN
        }
        for name, value in self.fields.items():
            read = self.read_directly(value.term)
            if name != text and (label in read or (columns and columns <= read)):
                raise ProbeError(
                    self.probe.name,
                    ("history", self.defining_key(name)),
                    f"a history feature must not read the label, which is `{text}`: for a "
                    "field's past, write KEY.last(FIELD)",
                )

    def defining_key(self, column: str) -> str:
        """Return the key under `history` that gives a column, which recent() has numbered."""
        return column if column in self.probe.history else column.rpartition("_")[0]

    def _previous_label(self) -> int:
        """Return the last label of the history's first key, unless the label is a later one."""
        own = [*self.types[self.predicting].columns, points.ALL]
        key = next((term.key for term in self.terms if term.key in own), None)
        if self.outcome or not key or not self.probe.label:
            return self.constant(MISSING)
        scored = self.where(self.emit(Source.IS_TYPE, imm=1 << self.predicting), self.scored.term)
        return self._last(
            key, replace(self.label, term=self.where(scored, self.label.term)), 1
        ).term

    def _number(self, tree: ast.expr) -> Value:
        if (value := self._visit(tree)).is_text:
            raise LakemlError(f"`{ast.unparse(tree)}` is a task's name: only == and != work on it")
        return value

    def _visit(self, tree: ast.expr) -> Value:
        match tree:
            case ast.Constant(value=int(number)):
                return self.integer(as_signed(int(number)))
            case ast.Constant(value=float(number)) if abs(number) < 1e15:
                if round(number, DECIMALS) != number:
                    raise LakemlError(f"{number} has more than {DECIMALS} decimals: scale it up")
                return Value(self.constant(round(number * 10**DECIMALS)), DECIMALS)
            case ast.Constant(value=str(text)):
                is_task_name = bool(points.hooked_symbol(self.probe))
                return Value(self.constant(text_value(text, is_task_name)), is_text=True)
            case ast.Name(id=name):
                return self._name(name)
            case ast.Call(func=ast.Attribute(value=key, attr=name)):
                return self._keyed(self._key_name(key), name, tree)
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
                return self._function(name, list(map(self._number, arguments)))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in BINARY:
                return self.binary(BINARY[type(op)], self._number(left), self._number(right))
            case ast.Compare(left=left, ops=[op], comparators=[right]) if type(op) in COMPARISONS:
                return self._compare(left, type(op), right)
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return self.apply(Op.EQ, self._number(operand), self.integer(0))
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return self.apply(Op.SUB, self.integer(0), self._number(operand))
            case ast.UnaryOp(op=ast.Invert(), operand=operand):
                return self.binary(Op.XOR, self.integer(-1), self._number(operand))
            case ast.BoolOp(op=op, values=operands):
                return self.logic(isinstance(op, ast.And), list(map(self._number, operands)))
            case ast.IfExp(test=test, body=body, orelse=orelse):
                branches = self.aligned(self._number(body), self._number(orelse))
                return self.apply(Op.SELECT, self._number(test), *branches)
            case ast.Attribute() | ast.Subscript():
                raise LakemlError(
                    f"`{ast.unparse(tree)}` reads the kernel, and this expression can use only "
                    "fields: record that as a field of a point"
                )
        raise LakemlError(f"`{ast.unparse(tree)}` is not something that history can compute")

    def _name(self, name: str) -> Value:
        if self._open and name in (points.LABEL, points.LABEL_TIME):
            raise LakemlError(
                "a history feature must not read the label: for the key's past, use a field, as "
                "in KEY.last(FIELD)"
            )
        if name in self.probe.history:
            if key_function(parse(self.probe.history[name])) == "recent":
                raise LakemlError(f"{name} is several values: write KEY.last(VALUE, N) for one")
            return self._history_field(name)
        if name == "missing":
            return self.integer(MISSING)
        for index, column in enumerate(self.columns):
            if column.name == name:
                return self._column(index, column)
        for index, type in enumerate(self.types):
            if type.name == name:
                return Value(self.emit(Source.IS_TYPE, imm=1 << index), mentions=frozenset([name]))
        if name == points.TIME:
            return Value(self.emit(Source.COLUMN, imm=-1))
        known = [*(column.name for column in self.columns), *self.probe.history]
        hint = suggest(name, [*known, *(type.name for type in self.types)])
        raise LakemlError(f"{name!r} is no recorded field, history field or point: {hint}")

    def _column(self, index: int, column: Column) -> Value:
        term, mentions = self.emit(Source.COLUMN, imm=index), frozenset([column.name])
        value = Value(term, column.decimals, mentions, column.is_text, column.categories)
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
                result = self.apply(Op[name.upper()], *self.aligned(first, second))
                if name == "min" and (limit := self._time_limit(first, second)) is not None:
                    result = self._after_deadline(result, limit, limit)
                return self._function(name, [result, *others]) if others else result
            case "abs", [value]:
                return self.apply(Op.MAX, value, self.apply(Op.SUB, self.integer(0), value))
            case "log2", [value]:
                return self.apply(Op.LOG2, self.rescaled(value, 0))
            case "default", [_, _]:
                return self.apply(Op.DEFAULT, *self.aligned(*arguments))
        if name in PAST or name in FUTURE:
            raise LakemlError(f"{name}() needs a key: write KEY.{name}(...), or all.{name}(...)")
        raise LakemlError(f"cannot call {name}() like this: there are {_FUNCTIONS}")

    def _compare(self, left: ast.expr, op: type, right: ast.expr) -> Value:
        code, swap, negate = COMPARISONS[op]
        first, second = self._visit(left), self._visit(right)
        if first.categories and isinstance(right, ast.Constant) and isinstance(right.value, str):
            if right.value not in first.categories:
                raise LakemlError(
                    f"there is no category {right.value!r}: "
                    f"{suggest(right.value, first.categories)}"
                )
            second = self.integer(first.categories.index(right.value))
        if first.is_text != second.is_text or (first.is_text and code != Op.EQ):
            raise LakemlError("text can only be equal to a task's name or to a category, or not")
        first, second = (second, first) if swap else (first, second)
        result = self.apply(code, *self.aligned(first, second), decimals=0)
        if code == Op.LT and (limit := self._time_limit(first, second)) is not None:
            is_sooner = self.terms[first.term].op == Source.ELAPSED
            result = self._after_deadline(result, limit, 0 if is_sooner else 1)
        return replace(result, term=self.negated(result.term)) if negate else result

    def _time_limit(self, *values: Value) -> int | None:
        """Return the constant, if one value is a whole constant and the other is time_until()."""
        terms = {self.terms[value.term].op: self.terms[value.term] for value in values}
        if terms.keys() != {Source.ELAPSED, Op.CONST} or any(value.decimals for value in values):
            return None
        return terms[Op.CONST].imm if terms[Op.CONST].imm > 0 else None

    def _after_deadline(self, value: Value, deadline_ns: int, result: int) -> Value:
        """Give a value the result that it is bound to have once the deadline has passed."""
        self.deadline_ns = max(self.deadline_ns, deadline_ns)
        value = self.apply(Op.DEFAULT, value, self.integer(result))
        self._settled[value.term] = result
        return value

    def _sampled(self, arguments: dict[str, ast.expr], parameter: str = "value") -> Value:
        """Compile an argument, so that it is missing at the events that a key does not take in.

        Those that it takes in have the fields or are the points that the argument and `when`
        name. If they name none, they are the predicting events.
        """
        self._depth += 1
        value = self._visit(arguments[parameter]) if parameter in arguments else self.integer(1)
        when = self._number(arguments["when"]) if "when" in arguments else None
        self._depth -= 1
        mentions = value.mentions | (when.mentions if when else frozenset())
        types = [self.predicting]
        if mentions:
            # A return repeats its entry's fields, which must not count twice.
            types = [
                index
                for index, type in enumerate(self.types)
                if not type.carried or mentions & {type.name, *type.own}
            ]
        term = self.where(when.term, value.term) if when else value.term
        term = self.where(self.emit(Source.IS_TYPE, imm=sum(1 << index for index in types)), term)
        return replace(value, term=term, mentions=frozenset())

    def _last(self, key: str, value: Value, n: int) -> Value:
        return replace(
            value, term=self.emit(StepOp.PEEK, value.term, imm=n, key=key), mentions=frozenset()
        )

    def _keyed(self, key: str, name: str, call: ast.Call) -> Value:
        if name not in PAST and name not in FUTURE:
            choices = [*PAST, *(() if self._open else FUTURE)]
            raise LakemlError(f"a key has no function {name}(): {suggest(name, choices)}")
        if name in FUTURE and (self._open or self._depth):
            raise LakemlError(
                f"{name}() reads the future, so only the label may use it: "
                f"history has {', '.join(PAST)}"
            )
        if name == "recent":
            raise LakemlError(
                "recent() gives several fields, so it must be a history field by itself"
            )
        arguments = bind(call, (PAST | FUTURE)[name])
        if name in FUTURE:
            return self._later(key, name, arguments)
        value = self._sampled(arguments, "event" if name in ("count", "since") else "value")
        if name == "last":
            return self._last(key, value, whole(arguments, "n", 1, MAX_LAST))
        if value.is_text:
            raise LakemlError(f"{name}() needs a number, and this is a task's name")
        return aggregate(self, key, name, value, arguments)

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
        deadline = whole(arguments, "deadline", 1, DAY_NS)
        return self._after_deadline(
            self.apply(Op.LT, elapsed, self.integer(deadline + 1)), deadline, 0
        )
