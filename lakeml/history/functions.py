"""The functions of a key: their parameters, and the terms of those that summarize its past."""

import ast
import math

from lakeml.errors import LakemlError
from lakeml.history.syntax import parse
from lakeml.history.terms import DECIMALS, Terms, Value
from lakeml.kernel.abi import Op
from lakeml.kernel.events_abi import StepOp

MAX_LAST = 64
DAY_NS = 86_400 * 10**9
# The parameters of each function of a key, with their defaults. `None` is "not given".
PAST: dict[str, dict[str, str | None]] = {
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
FUTURE: dict[str, dict[str, str | None]] = {
    "next": {"value": None, "when": None},
    "time_until": {"event": None},
    "within": {"deadline": None, "event": None},
}
_PLAIN = {"sum": StepOp.SUM, "min": StepOp.LOWEST, "max": StepOp.HIGHEST}


def key_function(tree: ast.AST) -> str | None:
    """Return the function's name, if an expression is a call of a key's function."""
    match tree:
        case ast.Call(func=ast.Attribute(attr=name)):
            return name
    return None


def bind(call: ast.Call, parameters: dict[str, str | None]) -> dict[str, ast.expr]:
    """Return a call's arguments by name, with the defaults of those that it omits."""
    name = key_function(call)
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


def whole(arguments: dict[str, ast.expr], name: str, low: int, high: int) -> int:
    """Return an argument that must be a whole constant from ``low`` to ``high``."""
    number = getattr(arguments[name], "value", None)
    if not isinstance(number, int) or not low <= number <= high:
        wanted = "a time such as 100ms, of up to a day" if high == DAY_NS else f"{low} to {high}"
        raise LakemlError(f"{name} is `{ast.unparse(arguments[name])}`, and must be {wanted}")
    return number


def aggregate(
    terms: Terms, key: str, name: str, value: Value, arguments: dict[str, ast.expr]
) -> Value:
    """Return a summary of the values that a key has had. ``name`` is the function's."""
    if name in ("count", "since"):
        return Value(terms.emit(StepOp[name.upper()], value.term, key=key))
    if name in _PLAIN:
        return Value(terms.emit(_PLAIN[name], value.term, key=key), value.decimals)
    if name == "mean":
        total = terms.rescaled(aggregate(terms, key, "sum", value, {}), DECIMALS)
        has_value = terms.emit(Op.EQ, value.term, value.term)
        count = terms.emit(StepOp.COUNT, has_value, key=key)
        return Value(terms.emit(Op.DIV, total.term, count), DECIMALS)
    if name == "average":
        weight = getattr(arguments["weight"], "value", None)
        if not isinstance(weight, float) or not 0.0001 <= weight <= 0.9999:
            raise LakemlError("the weight of the newest value must be a number between 0 and 1")
        term = terms.rescaled(value, DECIMALS).term
        return Value(terms.emit(StepOp.AVERAGE, term, imm=round(weight * 2**32), key=key), DECIMALS)
    return _rate(terms, key, value, whole(arguments, "half_life", 1000, DAY_NS))


def _rate(terms: Terms, key: str, value: Value, half_life: int) -> Value:
    """Return a value's sum per second, in which older values weigh less."""
    value = terms.rescaled(value, min(value.decimals, DECIMALS))
    decayed = terms.emit(StepOp.DECAYED, value.term, imm=round(2**64 / half_life), key=key)
    # A sum that halves in that time holds half_life / ln 2 worth of a steady rate.
    factor = math.log(2) / half_life * 10 ** (9 + DECIMALS - value.decimals) / 2**20
    shift = min(63, 60 - math.frexp(factor)[1])
    multiplier = round(factor * 2**shift)
    return Value(terms.emit(StepOp.SCALE, decayed, imm=multiplier, size=shift), DECIMALS)
