"""System calls that Python does not wrap. Programs such as insmod start slowly under emulation."""

import ctypes
import os


def system_call(name: str, *arguments: object) -> None:
    """Call a function of libc, and raise OSError unless it returns 0."""
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
