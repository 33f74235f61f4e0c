"""The context of one request to the runner."""

import queue
import threading
from contextlib import ExitStack, suppress
from typing import Any

from lakeml.runner.wire import Frame, Wire


class Call:
    """A request's binary payload and reply, its input, its events, and its client's state."""

    def __init__(
        self,
        wire: Wire | None,
        payload: bytes,
        cleanup: ExitStack,
        claims: dict[str, ExitStack] | None = None,
    ) -> None:
        self.payload = payload
        self.reply = b""
        # This is closed when the client disconnects, even if it has crashed.
        self.cleanup = cleanup
        # The slots that this client owns.
        self.claims = {} if claims is None else claims
        self.cancelled = threading.Event()
        self.input: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._wire = wire

    def emit(self, kind: str, payload: bytes = b"", **values: Any) -> None:
        # The server notices a lost client too, and cancels the call.
        with suppress(EOFError):
            if self._wire:
                self._wire.send(Frame(kind, values, payload))
