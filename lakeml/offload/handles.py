"""The numbers by which a kernel names a worker's objects."""

import errno
import itertools
import random
from collections.abc import Hashable

from lakeml.errors import LakemlError

_MOST = 1 << 16


class UnknownHandle(LakemlError):
    def __init__(self) -> None:
        super().__init__("this worker made no such handle", errno=errno.ESTALE)


class Handles:
    def __init__(self) -> None:
        # No handle of an earlier worker is to be one of this one's.
        self._numbers = itertools.count(random.SystemRandom().getrandbits(62) + 1)
        self._held: dict[int, tuple[object, Hashable]] = {}
        self._by_identity: dict[Hashable, int] = {}
        self._children: dict[int, list[int]] = {}

    def add(self, thing: object, identity: Hashable, parent: int) -> int:
        """The same thing gets the same handle, and it ends with its parent."""
        if identity not in self._by_identity:
            if len(self._held) >= _MOST:
                raise LakemlError(f"{_MOST:,} handles are in use", errno=errno.EMFILE)
            self._by_identity[identity] = handle = next(self._numbers)
            self._held[handle] = thing, identity
            if parent:
                self._children.setdefault(parent, []).append(handle)
        return self._by_identity[identity]

    def get(self, handle: int) -> object:
        if handle not in self._held:
            raise UnknownHandle
        return self._held[handle][0]

    def end(self, handle: int) -> object:
        thing = self.get(handle)
        del self._by_identity[self._held.pop(handle)[1]]
        for child in self._children.pop(handle, ()):
            if child in self._held:
                self.end(child)
        return thing
