"""Handles: the numbers by which kernel code refers to objects in the worker."""

import errno
import itertools
import random
from collections.abc import Hashable

from lakeml.errors import LakemlError

_MAX_HANDLES = 1 << 16


class UnknownHandle(LakemlError):
    """A handle that this worker did not create, or has released."""

    def __init__(self) -> None:
        super().__init__("this worker made no such handle", errno=errno.ESTALE)


class Handles:
    """The worker's objects, by handle."""

    def __init__(self) -> None:
        # A random start keeps an earlier worker's handles from being valid in this one.
        self._numbers = itertools.count(random.SystemRandom().getrandbits(62) + 1)
        self._held: dict[int, tuple[object, Hashable]] = {}
        self._by_identity: dict[Hashable, int] = {}
        self._children: dict[int, list[int]] = {}

    def add(self, value: object, identity: Hashable, parent: int) -> int:
        """Return the handle for ``identity``, new if need be. It is released with ``parent``."""
        if identity not in self._by_identity:
            if len(self._held) >= _MAX_HANDLES:
                raise LakemlError(f"{_MAX_HANDLES:,} handles are in use", errno=errno.EMFILE)
            self._by_identity[identity] = handle = next(self._numbers)
            self._held[handle] = value, identity
            if parent:
                self._children.setdefault(parent, []).append(handle)
        return self._by_identity[identity]

    def get(self, handle: int) -> object:
        """Return a handle's object."""
        if handle not in self._held:
            raise UnknownHandle
        return self._held[handle][0]

    def end(self, handle: int) -> object:
        """Release a handle and its children, and return its object."""
        value = self.get(handle)
        del self._by_identity[self._held.pop(handle)[1]]
        for child in self._children.pop(handle, ()):
            if child in self._held:
                self.end(child)
        return value
