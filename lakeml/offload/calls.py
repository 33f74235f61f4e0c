"""The lines of kmod/uapi/lakeml_calls.h, as the C preprocessor read them."""

import re
from dataclasses import dataclass

from lakeml.engine._native import ffi, lib

BUFFERS = ("TEXT", "READS", "WRITES", "PARAMS")
OUTPUTS = ("RESULT", "NEW", "LENGTH")


@dataclass(frozen=True)
class Declared:
    number: int
    name: str
    # The kind and the name of each word.
    arguments: list[tuple[str, str]]

    @property
    def needs_gpu(self) -> bool:
        return self.name.startswith(("cu", "nvml"))


def _declared(line: str) -> Declared:
    number, name, rest = line.split(" ", 2)
    return Declared(int(number), name, re.findall(r"(\w+)\((\w+)\)", rest))


_LINES = ffi.string(lib.lakeml_declarations()).decode().splitlines()
CALLS = {call.name: call for call in map(_declared, _LINES)}
