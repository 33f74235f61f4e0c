"""Changes files under /proc/sys and /sys, and changes them back when their last owner is done.

Settings can outlive a runner, as a hook's mode does, and commands can overlap. So their
state is in one file, under a lock.
"""

import glob
import itertools
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from lakeml.errors import LakemlError
from lakeml.runner.call import Call
from lakeml.system.files import locked, write_text

_FILE = Path("/run/lakeml/settings.json")
_ROOTS = ("/proc/sys/", "/sys/")
_MOST_MATCHES = 65536


@dataclass
class _State:
    # By owner, the values to set. Their keys are glob patterns, applied in order.
    declared: dict[str, dict[str, str]] = field(default_factory=dict)
    # By path: its first value, and each owner's, the latest last.
    original: dict[str, str] = field(default_factory=dict)
    held: dict[str, dict[str, str]] = field(default_factory=dict)


@contextmanager
def _state() -> Iterator[_State]:
    with locked(_FILE):
        state = _State(**json.loads(_FILE.read_text())) if _FILE.exists() else _State()
        try:
            yield state
        finally:
            write_text(_FILE, json.dumps(asdict(state)))


def hook_owner(slot: str) -> str:
    """Return the owner's name for the settings that a slot's hook needs while it is on."""
    return f"hook {slot}"


def declared(call: Call, owner: str) -> dict[str, str]:
    with _state() as state:
        return state.declared.get(owner, {})


def declare(call: Call, owner: str, values: dict[str, str]) -> None:
    with _state() as state:
        state.declared[owner] = values


def apply(call: Call, owner: str, keep: bool) -> None:
    """Set an owner's declared values. Without ``keep``, they last until the client disconnects."""
    if not keep:
        call.cleanup.callback(restore, call, owner, forget=True)
    with _state() as state:
        for pattern, value in state.declared.get(owner, {}).items():
            paths = sorted(glob.glob(pattern))
            if not paths:
                raise LakemlError(f"{pattern}: this kernel has no such setting: drop it")
            for path in paths:
                _hold(state, owner, path, value)


def _value_in(text: str) -> str:
    """Return a setting's value. A file that lists choices has the current one in brackets."""
    chosen = re.search(r"\[(\S+)\]", text)
    return chosen[1] if chosen else text


def read(call: Call, patterns: list[str]) -> dict[str, list[str]]:
    """Return the distinct values of the settings that each pattern matches and that can be read."""
    values: dict[str, set[str]] = {pattern: set() for pattern in patterns}
    for pattern in filter(lambda pattern: pattern.startswith(_ROOTS), patterns):
        for path in itertools.islice(glob.iglob(pattern), _MOST_MATCHES):
            if not os.path.realpath(path).startswith(_ROOTS):
                continue
            # Some files under /sys are pipes, which must not make the runner wait.
            with suppress(OSError), open(os.open(path, os.O_NONBLOCK), "rb", 0) as file:
                text = (file.read(4096) or b"").decode(errors="replace")
                values[pattern].add(_value_in(text).strip())
    return {pattern: sorted(texts) for pattern, texts in values.items()}


def _hold(state: _State, owner: str, path: str, value: str) -> None:
    if not os.path.realpath(path).startswith(_ROOTS):
        raise LakemlError(f"{path}: a setting must be under /proc/sys or /sys")
    try:
        before = Path(path).read_text()
        Path(path).write_text(value)
    except OSError as error:
        raise LakemlError(f"{path}: cannot set it to {value}: {error.strerror}") from error
    state.original.setdefault(path, _value_in(before))
    state.held.setdefault(path, {})[owner] = value


def restore(call: Call, owner: str, forget: bool = False) -> None:
    """Undo an owner's settings. Each returns to the latest other owner's value, or its original."""
    with _state() as state:
        if forget:
            state.declared.pop(owner, None)
        for path in [path for path in reversed(state.held) if owner in state.held[path]]:
            del state.held[path][owner]
            value = [state.original[path], *state.held[path].values()][-1]
            if not state.held[path]:
                del state.held[path], state.original[path]
            # CPU hotplug takes the files of scheduler domains away.
            with suppress(FileNotFoundError):
                Path(path).write_text(value)
