"""Progress and notes, on stderr: a live line on a terminal, plain lines in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_LOG_INTERVAL_S = 10


def note(message: str) -> None:
    """Print a message for the user on stderr."""
    print(message, file=sys.stderr, flush=True)


@contextmanager
def step(title: str) -> Iterator[Callable[[str], None]]:
    """Show a progress line during a `with` block, and yield a function that updates it."""
    started = shown = time.monotonic()
    if not sys.stderr.isatty():

        def log(state: str) -> None:
            nonlocal shown
            if time.monotonic() - shown >= _LOG_INTERVAL_S:
                shown = time.monotonic()
                note(f"  {state}")

        note(f"{title} ...")
        yield log
        return

    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status(Text(title)) as status:
        yield lambda state: status.update(Text(f"{title}: {state}"))
    note(f"{title} ({time.monotonic() - started:.0f} s)")
