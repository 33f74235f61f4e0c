"""Reads a file of any size, plain or compressed, a block of whole lines or records at a time."""

import bz2
import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from lakeml.errors import LakemlError
from lakeml.ui.progress import note

BLOCK = 2 << 20
SEPARATORS = {"tab": "\t", "semicolon": ";", "comma": ",", "bar": "|", "space": " "}
_MAX_LINE = 1 << 20
_OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: pa.input_stream(path.open("rb"), "zstd"),
}


@dataclass(frozen=True)
class Hints:
    """The options --separator and --header. An option that is None is detected from the file."""

    separator: str | None = None
    header: bool | None = None

    @classmethod
    def parse(cls, separator: str | None, header: bool | None) -> "Hints":
        """Make hints from the command line, where a separator is a name or a character."""
        if separator is None:
            return cls(None, header)
        mark = (SEPARATORS | {r"\t": "\t"}).get(separator.lower(), separator)
        if len(mark) != 1 or mark not in " \t!$%&*,/:;=@^|~":
            raise LakemlError(
                f"{separator!r} cannot be the separator: give {', '.join(SEPARATORS)}, "
                "or one punctuation mark such as :"
            )
        return cls(mark, header)


NO_HINTS = Hints()


class Text:
    """A text file, with the counts of its lines that did not become rows.

    A binary file of fixed-size records is read with ``records``. They then count as its lines.

    ``skip_malformed`` is None in commands without that option, so that no message suggests it.
    """

    def __init__(
        self, path: Path, skip_malformed: bool | None = False, hints: Hints = NO_HINTS
    ) -> None:
        self.path = path
        self.hints = hints
        self.item = "line"  # What messages call a part of the file.
        self.skipped = 0
        self.first_skipped = ""
        # The number of lines that are not data, by their kind, such as "header".
        self.left_out: dict[str, int] = {}
        self._first_left_out: dict[str, int] = {}
        self._skip = skip_malformed

    def malformed(
        self, number: int, reason: str, count: int = 1, may_be_header: bool = False
    ) -> None:
        """Raise for a malformed line or, with --skip-malformed, add ``count`` to the skipped."""
        if not self._skip:
            can_skip = self._skip is not None
            remedy = "check --format, " * (number <= 2 and can_skip)
            remedy += "pass --header if it names the columns, " * may_be_header
            remedy += "mend it" + ", or pass --skip-malformed" * can_skip
            raise LakemlError(f"{self.path}, {self.item} {number}: {reason}: {remedy}")
        self.skipped += count
        self.first_skipped = self.first_skipped or f"{self.item} {number}: {reason}"

    def leave_out(self, kind: str, number: int = 0, count: int = 1) -> None:
        """Count lines that are not data, such as headers. ``number`` is the first, if known."""
        if count:
            self.left_out[kind] = self.left_out.get(kind, 0) + count
            self._first_left_out.setdefault(kind, number)

    def report_left_out(self) -> None:
        """Print which lines were left out, if any."""
        parts = []
        for kind, count in self.left_out.items():
            number = self._first_left_out[kind]
            place = f" ({'first on ' * (count > 1)}{self.item} {number})" if number else ""
            parts.append(f"{count:,} {kind}{'s' * (count > 1)}{place}")
        if parts:
            note(f"{self.path}: not read as rows: {', '.join(parts)}")

    @contextmanager
    def _open(self) -> Iterator[Any]:
        opener = _OPENERS.get(self.path.suffix.lower(), lambda path: path.open("rb"))
        with opener(self.path) as file:
            try:
                yield file
            except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
                raise LakemlError(
                    f"{self.path}: is damaged, or is not what its name says ({error}): "
                    "copy it again, or rename it"
                ) from error

    def records(self, size: int) -> Iterator[tuple[int, bytes]]:
        """Yield each block's first record number, counted from 1, and its whole records."""
        self.item = "record"
        number, rest = 1, b""
        with self._open() as file:
            while block := file.read(BLOCK):
                block = rest + block
                count = len(block) // size
                rest = block[count * size :]
                if count:
                    yield number, block[: count * size]
                number += count
        if rest:
            self.malformed(number, f"the file ends after {len(rest)} of its {size} bytes")

    def blocks(self) -> Iterator[tuple[int, bytes]]:
        """Yield each block's first line number and its bytes, as UTF-8 with LF line ends."""
        with self._open() as binary, io.TextIOWrapper(binary, "utf-8-sig", "replace") as file:
            yield from self._blocks(file)

    def _blocks(self, file: io.TextIOWrapper) -> Iterator[tuple[int, bytes]]:
        number = 1
        while start := file.read(BLOCK):
            if number == 1 and "\0" in start[:512]:
                raise LakemlError(
                    f"{self.path}: is not UTF-8 text: save it as UTF-8, unpack its "
                    f"archive, or if it is compressed end its name with {', '.join(_OPENERS)}"
                )
            rest = file.readline(_MAX_LINE + 1)
            lines = (start + rest).removesuffix("\n") + "\n"
            # Files that were joined keep their byte order marks.
            block = lines.replace("\ufeff", "").encode()
            ends = np.flatnonzero(np.frombuffer(block, np.uint8) == 10)
            if (is_long := np.diff(ends, prepend=-1) > _MAX_LINE + 1).any():
                raise LakemlError(
                    f"{self.path}, line {number + is_long.argmax()}: is over 1 MiB long: "
                    "give a file with one row per line"
                )
            yield number, block
            number += len(ends)
