"""The context of one request to the runner."""

import queue
import threading
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any

from lakeml.runner.wire import Frame, Wire


@dataclass
class Call:
    """The context of one request from a client: its data in both directions, and its cleanup."""

    wire: Wire | None
    payload: bytes
    # This is closed when the client disconnects, even if it has crashed.
    cleanup: ExitStack
    # The slots that this client owns.
    claims: dict[str, ExitStack] = field(default_factory=dict)
    reply: bytes = b""
    cancelled: threading.Event = field(default_factory=threading.Event)
    input: "queue.SimpleQueue[bytes]" = field(default_factory=queue.SimpleQueue)

    def emit(self, kind: str, payload: bytes = b"", **values: Any) -> None:
        """Send an event to the client, if it is still connected."""
        # The server notices a lost client too, and cancels the call.
        with suppress(EOFError):
            if wire := self.wire:
                wire.send(Frame(kind, values, payload))
