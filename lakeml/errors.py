"""Failures that a user can act on, and how a command reports them."""

import difflib
import os
import signal
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

_MAX_NEIGHBOURS = 10_000


class LakemlError(Exception):
    """A failure that the user can act on, such as bad input.

    Its message is one line with the cause and the remedy. ``log`` holds any program output that
    explains the failure.
    """

    def __init__(self, message: str, *, log: str = "", errno: int = 0) -> None:
        super().__init__(message)
        self.log = log
        self.errno = errno


class KernelFailure(LakemlError):
    """The target's kernel warned, crashed or stopped answering."""


class ConfigError(LakemlError):
    """A fault in a config. ``key`` is the path of the YAML key that has it, within its file."""

    def __init__(self, message: str, key: tuple[str, ...]) -> None:
        super().__init__(message)
        self.key = key


def suggest(name: str, known: Iterable[str], limit: int = 12) -> str:
    """Return the end of a message about an unknown name: similar names, or else the choices."""
    names = sorted(known)
    near = difflib.get_close_matches(name, names)
    if near:
        return f"did you mean {' or '.join(near)}?"
    return f"choose from {', '.join(names[:limit])}{', ...' if len(names) > limit else ''}"


def check_known(what: str, name: str, known: Collection[str]) -> None:
    """Raise unless the name is a known one. ``what`` is the kind of thing, such as "target"."""
    if name not in known:
        raise LakemlError(f"there is no {what} {name!r}: {suggest(name, known)}")


def _near_paths(name: str | bytes) -> list[str]:
    """Return existing paths that differ from this one by a typo in its first missing part."""
    path = Path(os.fsdecode(name))
    missing = [part for part in (path, *path.parents) if not os.path.exists(part)]
    for part in missing[-1:]:
        with suppress(OSError):
            names = (entry.name for entry in islice(os.scandir(part.parent), _MAX_NEIGHBOURS))
            near = difflib.get_close_matches(part.name, list(names), cutoff=0.75)
            guesses = (part.with_name(other) / path.relative_to(part) for other in near)
            return [str(guess) for guess in guesses if os.path.exists(guess)]
    return []


def describe(error: BaseException) -> str:
    """Return an error as one line for the user."""
    if isinstance(error, LakemlError):
        text = str(error)
    elif isinstance(error, OSError) and error.filename:
        text = f"{error.filename}: {error.strerror}"
        if isinstance(error, FileNotFoundError) and (near := _near_paths(error.filename)):
            text += f": did you mean {' or '.join(near)}?"
    else:
        text = f"{type(error).__name__}: {error} (--debug shows the traceback)"
    return " ".join(text.split("\n"))


@contextmanager
def reported(debug: bool) -> Iterator[None]:
    """End the process with one line on stderr if the `with` block fails or is interrupted."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        print("lakeml: interrupted", file=sys.stderr)
        sys.exit(130)
    except Exception as error:
        if isinstance(error, LakemlError) and error.log:
            print(error.log.rstrip(), file=sys.stderr)
        if debug:
            raise
        print(f"lakeml: {describe(error)}", file=sys.stderr)
        sys.exit(1)
