"""Lists what a probe can read of a function or a tracepoint, and writes a first config for it."""

import keyword
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lakeml.collect.btf import Kind, Type
from lakeml.errors import LakemlError
from lakeml.history.points import check_name
from lakeml.kernel import abi

MAX_LISTED = 100_000
_STARTER_FIELDS = 16
# How the kernel names the integers in which it keeps addresses.
_ADDRESS_NAME = re.compile(
    r"addr|ptr|site|caller|priv|parent_color|refdst|(^|[._])(ip|pc|sp|fn|func|data|va|stack)$"
)


@dataclass(frozen=True)
class Description:
    """A function's or a tracepoint's declaration, its readable arguments, and a probe config."""

    signature: str
    arguments: list[tuple[str, Type]]
    starter: str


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


def reachable(listed: Sequence[tuple[str, Type]], depth: int) -> Iterator[Reachable]:
    """Yield the arguments, and their members up to ``depth`` levels down."""
    for name, type in listed:
        yield from _walk(spelled(name), type, 0, depth)


def _declared(listed: Sequence[tuple[str, Type]]) -> str:
    return ", ".join(f"{type} {name}" if name else "..." for name, type in listed).replace(
        "* ", "*"
    )


def _starter_fields(listed: Sequence[tuple[str, Type]], name_length: int) -> dict[str, str]:
    """Return the shallowest numbers by a name for each, less those that may be addresses."""
    listed = [(name, type) for name, type in listed if str(type) != "struct pt_regs *"]
    texts = [
        value.expression
        for value in sorted(reachable(listed, 1), key=lambda value: value.depth)
        # A pointer to one number is often into user space, which a field cannot read.
        if value.is_number
        and "[" not in value.expression
        and not ("long" in value.type and _ADDRESS_NAME.search(value.expression))
    ]
    return {
        text.replace(".", "_").strip("_")[:name_length]: text for text in texts[:_STARTER_FIELDS]
    }


def of_function(function: str, prototype: Type) -> Description:
    """Describe a function. Its starter config is labelled by the call's duration."""
    signature = f"{prototype.target} {function}({_declared(prototype.parameters)})".replace(
        "* ", "*"
    )
    fields = _starter_fields(arguments(prototype), abi.NAME_LEN - 1)
    lines = [
        f"# {signature}",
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
    return Description(signature, arguments(prototype), "\n".join(lines) + "\n")


def _is_allowed(name: str) -> bool:
    try:
        check_name(name)
    except LakemlError:
        return False
    return True


def of_tracepoint(tracepoint: str, listed: list[tuple[str, Type]]) -> Description:
    """Describe a tracepoint. Its starter config has history and a later label in comments."""
    signature = f"{tracepoint}({_declared(listed)})"
    fields = {
        name if _is_allowed(name) else f"{name}_value": text
        for name, text in _starter_fields(listed, abi.NAME_LEN - 9).items()
    }
    tasks = (spelled(name) for name, type in listed if str(type) == "struct task_struct *")
    fields["task_pid"] = f"{next(tasks, 'current')}.pid"
    lines = [
        f"# {signature}",
        f"name: {tracepoint.partition(':')[2].strip('_')[: abi.SLOT_LEN - 1]}",
        f"tracepoint: {tracepoint}",
        "",
        "# The model's inputs, read at each event.",
        "fields:",
        *(f'  "{name}": "{text}"' for name, text in fields.items()),
        "",
        "# Recording needs no more. To train, add features of a key's earlier events, and a label.",
        "# This one asks whether the same task has another event within 10 ms.",
        "# history:",
        "#   task_gap_ns: task_pid.since()",
        "#   task_mean_gap_ns: task_pid.average(task_gap_ns)",
        "#   task_events_per_s: task_pid.rate()",
        "# label: task_pid.within(10ms)",
    ]
    return Description(signature, listed, "\n".join(lines) + "\n")
