"""Reads the list of knodes from lakeml_klocs.ko."""

import re

from lakeml.target.kernel import Kernel


def knodes(kernel: Kernel, count: int) -> list[dict[str, int | str]]:
    """The coldest. A name is its first 23 bytes."""
    listed = kernel.programs.run("head", f"-n{count + 1}", "/proc/lakeml_knodes")
    header, *lines = (line.split(b" ") for line in listed.splitlines())

    def value(key: bytes, word: bytes) -> int | str:
        if key not in (b"device", b"type", b"name"):
            return int(word)
        return re.sub(rb"\\(\d{3})", lambda it: bytes([int(it[1], 8)]), word).decode(
            errors="replace"
        )

    return [{k.decode(): value(k, v) for k, v in zip(header, line, strict=True)} for line in lines]
