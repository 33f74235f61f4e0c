"""Reads Universal Binary JSON, in which XGBoost saves models."""

from typing import Any

import numpy as np

_NUMBERS = {
    ord(marker): np.dtype(f">{code}")
    for marker, code in zip("iUIlLdD", ("i1", "u1", "i2", "i4", "i8", "f4", "f8"), strict=True)
}
_CONSTANTS = {ord("Z"): None, ord("T"): True, ord("F"): False}


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._data, self.offset = data, 0

    def _take(self, size: int) -> bytes:
        if not 0 <= size <= len(self._data) - self.offset:
            raise ValueError("it ends inside a value")
        self.offset += size
        return self._data[self.offset - size : self.offset]

    def _skips(self, marker: bytes) -> bool:
        is_next = self._data.startswith(marker, self.offset)
        self.offset += is_next
        return is_next

    def _numbers(self, marker: int, count: int) -> list[Any]:
        if marker not in _NUMBERS:
            raise ValueError(f"byte {self.offset:,} is not the type of a number")
        dtype = _NUMBERS[marker]
        return list(np.frombuffer(self._take(count * dtype.itemsize), dtype).tolist())

    def _count(self) -> int:
        count = self._numbers(self._take(1)[0], 1)[0]
        if not isinstance(count, int) or not 0 <= count <= len(self._data):
            raise ValueError(f"there is a wrong length before byte {self.offset:,}")
        return count

    def _text(self) -> str:
        return self._take(self._count()).decode()

    def _array(self) -> list[Any]:
        marker = self._take(1)[0] if self._skips(b"$") else None
        if self._skips(b"#"):
            count = self._count()
            return self._numbers(marker, count) if marker else [self.value() for _ in range(count)]
        items = []
        while not self._skips(b"]"):
            items.append(self.value())
        return items

    def value(self) -> Any:
        marker = self._take(1)[0]
        if marker == ord("{"):
            members = {}
            while not self._skips(b"}"):
                key = self._text()
                members[key] = self.value()
            return members
        if marker == ord("["):
            return self._array()
        if marker == ord("S"):
            return self._text()
        return _CONSTANTS[marker] if marker in _CONSTANTS else self._numbers(marker, 1)[0]


def loads(data: bytes) -> Any:
    """Return what ``json.loads`` would for the same document. Raise ValueError if it is damaged."""
    reader = _Reader(data)
    document = reader.value()
    if reader.offset < len(data):
        raise ValueError("there are bytes after its end")
    return document
