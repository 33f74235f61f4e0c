"""Failures that a user can act on, and how a command reports them."""

import difflib
import os
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

_MAX_NEIGHBOURS = 10_000


class LakemlError(Exception):
    """One line with the cause and the remedy. ``log`` is any output that is worth showing too."""

    def __init__(self, message: str, *, log: str = "", errno: int = 0) -> None:
        super().__init__(message)
        self.log = log
        self.errno = errno


class KernelFailure(LakemlError):
    """The target's kernel warned, crashed or stopped answering."""


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name."""
    names = sorted(known)
    near = difflib.get_close_matches(name, names)
    if near:
        return f"did you mean {' or '.join(near)}?"
    return f"choose from {', '.join(names[:12])}{', ...' if len(names) > 12 else ''}"


def _near_paths(name: str | bytes) -> list[str]:
    """The same path, with a neighbour in place of its first part that does not exist."""
    path = Path(os.fsdecode(name))
    wrong = [each for each in (path, *path.parents) if not os.path.exists(each)][-1:]
    for part in wrong:
        with suppress(OSError):
            names = (each.name for each in islice(os.scandir(part.parent), _MAX_NEIGHBOURS))
            near = difflib.get_close_matches(part.name, list(names), cutoff=0.75)
            meant = (part.with_name(each) / path.relative_to(part) for each in near)
            return [str(each) for each in meant if os.path.exists(each)]
    return []


def describe(error: BaseException) -> str:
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
    """End the process with one line on stderr if the block fails or is interrupted."""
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
