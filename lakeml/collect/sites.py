"""Finds a function or a tracepoint in a kernel, and checks that it can be probed."""

import difflib
import re
from importlib import resources

from lakeml.collect.btf import Btf, Kind, Type
from lakeml.collect.describe import arguments
from lakeml.errors import LakemlError
from lakeml.kernel import events_abi

# How compilers name a copy or a part of a function that callers enter in its place. A `.cold`
# fragment is only jumped to from inside its function, and `name.0` is a static variable.
_CLONE = re.compile(r"\.(part|isra|constprop|specialized|argprom|argelim)\b")
# How they rename a whole static function, so that its name is unique in the kernel.
_RENAMED = re.compile(r"\.(llvm|lto_priv|__uniq)\b")
_TRACEPOINT_STUBS = ("__probestub_", "__traceiter_")


def _variants(function: str, symbols: dict[str, int], suffix: re.Pattern[str]) -> list[str]:
    """List the symbols named ``function`` plus a matching suffix, except `.cold` fragments."""
    return [
        name
        for name in symbols
        if name.startswith(function) and suffix.match(name, len(function)) and ".cold" not in name
    ]


def check_sees_every_call(function: str, symbols: dict[str, int]) -> None:
    """Raise unless the name stands for one function, and all of its calls enter through it.

    ``symbols`` lists a second symbol of the same name as ``name#2``.
    """
    remedy = "probe its caller, or use another build of the kernel"
    clones, renamed = _variants(function, symbols, _CLONE), _variants(function, symbols, _RENAMED)
    if function not in symbols:
        if clones or renamed:
            raise LakemlError(
                f"this kernel's compiler renamed {function} to {(clones + renamed)[0]} and may "
                f"have changed its arguments: {remedy}"
            )
    elif clones:
        raise LakemlError(
            f"this kernel's compiler cloned {function} as {clones[0]}, and a probe on "
            f"{function} would miss the calls to the clone: {remedy}"
        )
    elif renamed or f"{function}#2" in symbols:
        raise LakemlError(
            f"this kernel has several functions named {function}, and a probe cannot tell "
            "which is meant: probe a caller whose name is unique in /proc/kallsyms"
        )


def prototype_of(function: str, btf: Btf, symbols: dict[str, int]) -> Type:
    """Return a function's prototype, or raise if it cannot be probed."""
    listed = resources.files("lakeml").joinpath("kmod/core/own_calls.h").read_text()
    own_calls = re.findall(r'"(\w+)"', listed)
    if function.startswith(tuple(own_calls)):
        raise LakemlError(f"inference itself calls {function}: probe its caller")
    check_sees_every_call(function, symbols)
    if function not in symbols and function in tracepoint_names(btf):
        raise LakemlError(
            f"{function} is a tracepoint: `lakeml probe {function}` writes a config for it"
        )
    if function not in symbols:
        near = difflib.get_close_matches(function, btf.functions(), cutoff=0.8)
        raise LakemlError(
            f"this kernel has no function {function}: it was inlined or renamed; "
            + (f"did you mean {' or '.join(near)}? Else " if near else "")
            + "look in /proc/kallsyms for its caller or its new name"
        )
    described = btf.find(function, Kind.FUNC)
    if not described:
        raise LakemlError(f"this kernel's BTF does not describe {function}: probe its caller")
    return described.target


def tracepoint_arguments(tracepoint: str, btf: Btf) -> list[tuple[str, Type]]:
    """Return the name and type of each readable argument of a tracepoint `CATEGORY:NAME`."""
    category, _, name = tracepoint.rpartition(":")
    # The kernel has these functions for each tracepoint. Their first argument is the probe's data.
    stubs = (btf.find(f"{prefix}{name}", Kind.FUNC) for prefix in _TRACEPOINT_STUBS)
    if stub := next(filter(None, stubs), None):
        return arguments(stub.target, 1 + events_abi.MAX_TRACE_ARGS)[1:]
    if category == "syscalls":
        raise LakemlError(
            f"{tracepoint} is a view of raw_syscalls:sys_enter or sys_exit: probe that, with a "
            "filter on the system call's number"
        )
    near = difflib.get_close_matches(name, tracepoint_names(btf))
    raise LakemlError(
        f"this kernel has no tracepoint {name}, unless it is in a module: "
        + (f"did you mean {' or '.join(near)}? Else " if near else "")
        + "find one with `lakeml probe --search TEXT`"
    )


def tracepoint_names(btf: Btf) -> list[str]:
    """Return the names of the kernel's tracepoints, without their categories."""
    names = (name for name in btf.functions() if name.startswith(_TRACEPOINT_STUBS))
    return sorted({name.split("_", 3)[3] for name in names})
