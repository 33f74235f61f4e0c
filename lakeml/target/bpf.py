"""Loads and unloads BPF object files on a target."""

from lakeml.runner import bpf
from lakeml.runner.requests import request
from lakeml.target.session import Session


class Bpf:
    """A client's BPF objects in a kernel. They are unloaded when the client disconnects."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def load(self, image: bytes, cgroup: str | None, is_scheduler: bool) -> int:
        """Load an object file and attach its programs. Return a handle for the other methods."""
        return self._session.send(request(bpf.load, cgroup, is_scheduler), image)[0]

    def failure(self, handle: int) -> str | None:
        """Return why the kernel has ejected the object's scheduler, if it has."""
        return self._session.call(bpf.failure, handle)

    def read(self, handle: int, section: str, offset: int, size: int) -> bytes:
        """Return the bytes of a global variable."""
        return self._session.send(request(bpf.read, handle, section, offset, size))[1]

    def unload(self, handle: int) -> str | None:
        """Detach and unload an object. Return why its scheduler had been ejected, if it had."""
        return self._session.call(bpf.unload, handle)
