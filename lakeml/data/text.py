"""Reads a text file of any size, plain or compressed, a block of whole lines at a time."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from lakeml.errors import LakemlError

BLOCK = 2 << 20
_MAX_LINE = 1 << 20
_OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: pa.input_stream(path.open("rb"), "zstd"),
}


def unquoted(line: str) -> str:
    """A spreadsheet takes numbers with spaces between them for one cell, and may quote that."""
    whole = re.fullmatch(r'\s*"([-+\d.eE ]+)"\s*', line)
    return whole[1] if whole else line


class Text:
    """A file, and the count of its malformed lines. With None, none could be skipped."""

    def __init__(self, path: Path, skip_malformed: bool | None = False) -> None:
        self.path = path
        self.skipped = 0
        self.first_skipped = ""
        self._skip = skip_malformed

    def malformed(self, number: int, reason: str, count: int = 1) -> None:
        """Stop at line ``number``, or skip ``count`` lines of which that is the first."""
        if not self._skip:
            remedy = "check --format, " * (number <= 2) + "mend it"
            remedy += ", or pass --skip-malformed" * (self._skip is not None)
            raise LakemlError(f"{self.path}, line {number}: {reason}: {remedy}")
        self.skipped += count
        self.first_skipped = self.first_skipped or f"line {number}: {reason}"

    def blocks(self) -> Iterator[tuple[int, bytes]]:
        """UTF-8 in which every line ends with LF, and the number of its first line."""
        opener = _OPENERS.get(self.path.suffix.lower(), lambda path: path.open("rb"))
        with io.TextIOWrapper(opener(self.path), "utf-8-sig", "replace") as file:
            try:
                yield from self._blocks(file)
            except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
                raise LakemlError(
                    f"{self.path}: is damaged, or is not what its name says ({error}): "
                    "copy it again, or rename it"
                ) from error

    def _blocks(self, file: io.TextIOWrapper) -> Iterator[tuple[int, bytes]]:
        number = 1
        while start := file.read(BLOCK):
            if number == 1 and "\0" in start[:512]:
                raise LakemlError(
                    f"{self.path}: is not UTF-8 text: save it as that, take it out of its "
                    f"archive, or if it is compressed end its name with {', '.join(_OPENERS)}"
                )
            rest = file.readline(_MAX_LINE + 1)
            block = (start + rest if rest.endswith("\n") else f"{start}{rest}\n").encode()
            ends = np.flatnonzero(np.frombuffer(block, np.uint8) == 10)
            if (is_long := np.diff(ends, prepend=-1) > _MAX_LINE + 1).any():
                raise LakemlError(
                    f"{self.path}, line {number + is_long.argmax()}: is over 1 MiB long: "
                    "give a file with one row a line"
                )
            yield number, block
            number += len(ends)
