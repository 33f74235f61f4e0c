"""The calls that kmod/uapi/lakeml_calls.h declares, as the C preprocessor expanded them."""

import re
from dataclasses import dataclass

from lakeml.engine._native import ffi, lib

BUFFERS = ("TEXT", "READS", "WRITES", "PARAMS")
OUTPUTS = ("RESULT", "NEW", "LENGTH")


@dataclass(frozen=True)
class Declaration:
    """One call that the worker serves."""

    number: int
    name: str
    # The kind and the name of each argument.
    arguments: list[tuple[str, str]]

    @property
    def needs_gpu(self) -> bool:
        """Whether the call is one of the CUDA driver's or NVML's."""
        return self.name.startswith(("cu", "nvml"))


def _parse(line: str) -> Declaration:
    number, name, rest = line.split(" ", 2)
    return Declaration(int(number), name, re.findall(r"(\w+)\((\w+)\)", rest))


_LINES = ffi.string(lib.lakeml_declarations()).decode().splitlines()
CALLS = {call.name: call for call in map(_parse, _LINES)}
