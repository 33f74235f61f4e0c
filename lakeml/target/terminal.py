"""Joins this process's standard streams to a command in a guest."""

import os
import sys
import termios
import tty

from lakeml.runner.wire import Frame
from lakeml.target.kernel import Kernel


def _show(frame: Frame) -> None:
    stream = sys.stdout if frame.kind == "stdout" else sys.stderr
    stream.buffer.write(frame.payload)
    stream.buffer.flush()


def run_attached(kernel: Kernel, argv: list[str]) -> int:
    """Run a command on this process's streams or terminal, and return its exit status."""
    if not all(os.isatty(descriptor) for descriptor in range(3)):
        return kernel.programs.execute(argv, _show, stdin=0)
    saved = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSANOW)
    try:
        return kernel.programs.execute(argv, _show, stdin=0, terminal=termios.tcgetwinsize(1))
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, saved)
