"""Lists what a probe can read of a kernel function, and writes a first config for it."""

import keyword
from collections.abc import Iterator
from dataclasses import dataclass

from lakeml.collect.btf import Kind, Type
from lakeml.kernel import abi

MAX_LISTED = 100_000
_STARTER_FIELDS = 16


@dataclass(frozen=True)
class Reachable:
    """A value that a field can read. ``depth`` counts the members on the way to it."""

    expression: str
    type: str
    depth: int
    is_number: bool


def arguments(prototype: Type, limit: int = abi.MAX_ARGS) -> list[tuple[str, Type]]:
    """Return the name and type of each argument that a field can read."""
    usable = []
    for name, type in prototype.parameters[:limit]:
        if not type.is_scalar:
            break  # A struct passed by value moves the later arguments to other registers.
        usable.append((name, type))
    return usable


def spelled(name: str) -> str:
    """Return a kernel name as an expression spells it: a Python keyword gets an underscore."""
    return f"{name}_" if keyword.iskeyword(name) else name


def _walk(path: str, type: Type, depth: int, deepest: int) -> Iterator[Reachable]:
    if type.kind == Kind.ARRAY:
        yield from _walk(f"{path}[0]", type.target, depth, deepest)
        return
    yield Reachable(path, str(type), depth, type.is_scalar and type.kind != Kind.PTR)
    if type.kind == Kind.PTR and type.target.is_scalar and type.target.kind != Kind.PTR:
        yield Reachable(f"{path}[0]", str(type.target), depth + 1, True)
    elif depth < deepest:
        for name, member in (type.target if type.kind == Kind.PTR else type).members.items():
            yield from _walk(f"{path}.{spelled(name)}", member.type, depth + 1, deepest)


def reachable(prototype: Type, depth: int) -> Iterator[Reachable]:
    """Yield the arguments, and their members up to ``depth`` levels down."""
    for name, type in arguments(prototype):
        yield from _walk(spelled(name), type, 0, depth)


def signature(function: str, prototype: Type) -> str:
    listed = ", ".join(f"{type} {name}" if name else "..." for name, type in prototype.parameters)
    return f"{prototype.target} {function}({listed})".replace("* ", "*")


def starter(function: str, prototype: Type) -> str:
    """Return a probe config whose fields are the shallowest numbers, labelled by call duration."""
    # A pointer to one number is often into user space, which a field cannot read.
    values = sorted(reachable(prototype, 1), key=lambda value: value.depth)
    texts = [value.expression for value in values if value.is_number]
    texts = [text for text in texts if "[" not in text][:_STARTER_FIELDS]
    fields = {text.replace(".", "_").strip("_")[: abi.NAME_LEN - 1]: text for text in texts}
    lines = [
        f"# {signature(function, prototype)}",
        f"name: {function.strip('_')[: abi.SLOT_LEN - 1]}",
        f"function: {function}",
        "",
        "# The model's inputs, read when the function is entered.",
        "fields:" if fields else "fields: {} # no argument leads to a number at once: add some",
        *(f'  "{name}": "{text}"' for name, text in fields.items()),
        "",
        "# What to predict: a class from 0 to 15, or a number, which is then split at its median.",
        "# It is computed when the function returns, and may read the arguments' members again.",
        "label: duration_ns",
    ]
    if prototype.target.is_scalar:
        lines.append(f"# label: ret {'< 0' if prototype.target.is_signed else '!= 0'}")
    return "\n".join(lines) + "\n"
