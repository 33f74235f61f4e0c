"""The syntax of field expressions and history expressions, and the nodes that they become."""

import ast
import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal

from lakeml.errors import ConfigError, LakemlError
from lakeml.kernel.abi import Op
from lakeml.kernel.events_abi import StepOp

MAX_LENGTH = 2000

BINARY: dict[type, Op] = {
    ast.Add: Op.ADD,
    ast.Sub: Op.SUB,
    ast.Mult: Op.MUL,
    ast.Div: Op.DIV,
    ast.Mod: Op.MOD,
    ast.BitAnd: Op.AND,
    ast.BitOr: Op.OR,
    ast.BitXor: Op.XOR,
    ast.LShift: Op.SHL,
    ast.RShift: Op.SHR,
}
# The operation, whether its operands swap, and whether its result is negated.
COMPARISONS: dict[type, tuple[Op, bool, bool]] = {
    ast.Eq: (Op.EQ, False, False),
    ast.NotEq: (Op.EQ, False, True),
    ast.Lt: (Op.LT, False, False),
    ast.GtE: (Op.LT, False, True),
    ast.Gt: (Op.LT, True, False),
    ast.LtE: (Op.LT, True, True),
}
_NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9}
_STRING_OR_DURATION = re.compile(
    r"""("[^"]*"|'[^']*')|->|(?<![\w.])(\d+(?:\.\d+)?)(ns|us|ms|s)\b""", re.ASCII
)


@dataclass(frozen=True)
class Node:
    """One operation. Its operands are the indices of earlier nodes."""

    op: Op | StepOp
    operands: tuple[int, ...] = ()
    imm: int = 0
    size: int = 0


class ProbeError(ConfigError):
    """A fault in a probe's config. ``key`` is the path of the YAML key that has it."""

    def __init__(self, probe: str, key: tuple[str, ...], reason: str) -> None:
        is_field = len(key) == 2 and key[0] in ("fields", "returned")
        super().__init__(
            f"probe {probe}, {f'field {key[1]}' if is_field else '.'.join(key)}: {reason}", key
        )
        self.reason = reason


@contextmanager
def errors_of(probe: str, *key: str) -> Iterator[None]:
    """Attribute the errors of a `with` block to one key of a probe, unless they name their own."""
    try:
        yield
    except ProbeError:
        raise
    except LakemlError as error:
        raise ProbeError(probe, key, str(error)) from error
    except RecursionError:
        raise ProbeError(probe, key, "it is nested too deeply") from None


def _as_python(match: re.Match[str]) -> str:
    if match[2]:
        return str(round(Decimal(match[2]) * _NANOSECONDS[match[3]]))
    return match[1] or "."


def parse(text: str) -> ast.expr:
    """Parse an expression. C's `->` may stand for a dot, and `2ms` for that many nanoseconds."""
    if len(text) > MAX_LENGTH:
        raise LakemlError(f"an expression may be {MAX_LENGTH} characters long")
    try:
        source = _STRING_OR_DURATION.sub(_as_python, " ".join(text.split()))
        return ast.parse(source, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise LakemlError(f"cannot parse {text!r}: the syntax is Python's") from None


def names_in(text: str) -> set[str]:
    """Return the names that an expression reads, without those of members and functions."""
    nodes = list(ast.walk(parse(text)))
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    return {node.id for node in nodes if isinstance(node, ast.Name) and node not in called}


def as_signed(number: int) -> int:
    """Return the signed 64-bit integer that has a constant's bits."""
    if not -(2**63) < number < 2**64:
        raise LakemlError(f"{number} does not fit 64 bits")
    return number - 2**64 if number >= 2**63 else number


def text_value(text: str, is_task_name: bool = True) -> int:
    """Return the number that stands for a task's name, of which the kernel keeps 15 bytes.

    It is what lakeml_op_hash() in kmod/portable/field_ops.h makes of the name's two words.
    Other text, as in a table's column of paths, counts in full.
    """
    name = text.encode(errors="backslashreplace")
    name = re.sub(rb"\\x([89a-f][0-9a-f])", lambda match: bytes.fromhex(match[1].decode()), name)
    if len(name) > 15:
        name = name[:15] if is_task_name else hashlib.blake2b(name, digest_size=16).digest()
    low, high = (int.from_bytes(word, "little") for word in (name[:8], name[8:]))
    mixed = low * 0x9E3779B97F4A7C15 % 2**64
    mixed = ((mixed ^ mixed >> 32) + high) * 0xBF58476D1CE4E5B9 % 2**64
    mixed = (mixed ^ mixed >> 29) * 0x94D049BB133111EB % 2**64
    return (mixed ^ mixed >> 32) >> 1
