"""The stream between lakeml and the runner: frames of a JSON header and a binary payload.

The client sends one call at a time, and may follow it with ``input`` and ``cancel`` frames.
The runner answers with any number of events, then one ``done``.
"""

import json
import os
import select
import struct
import threading
from dataclasses import dataclass
from typing import Any

from lakeml.errors import LakemlError

_LENGTHS = struct.Struct("<II")
_MAX_HEADER = 4 << 20
_MAX_PAYLOAD = 128 << 20


@dataclass
class Frame:
    """One message: its kind, its JSON values and its binary payload."""

    kind: str
    values: dict[str, Any]
    payload: bytes = b""

    def encode(self) -> bytes:
        header = json.dumps([self.kind, self.values]).encode()
        if len(header) > _MAX_HEADER or len(self.payload) > _MAX_PAYLOAD:
            raise LakemlError("the request is oversized: the runner takes up to 128 MiB at once")
        return _LENGTHS.pack(len(header), len(self.payload)) + header + self.payload


class Wire:
    """A stream of frames. It raises EOFError if the peer is gone, or stalls for ``patience`` s."""

    def __init__(self, reader: int, writer: int, patience: int | None = None) -> None:
        self.patience = patience
        self._is_stuck = False
        if patience:
            os.set_blocking(writer, False)
        self.reader = reader
        self._writer = writer
        self._buffer = bytearray()
        self._sending = threading.Lock()

    @property
    def has_room(self) -> bool:
        """Whether a small frame can be sent without waiting for the peer to read."""
        return bool(select.select([], [self._writer], [], 0)[1])

    def send(self, frame: Frame) -> None:
        data = memoryview(frame.encode())
        # A virtio port blocks a write, where a pipe would fail it, once the host has left.
        poller = select.poll()
        poller.register(self._writer, select.POLLOUT)
        wait_ms = self.patience and 1000 * self.patience
        with self._sending:
            while data:
                if self._is_stuck or not (ready := poller.poll(wait_ms)):
                    self._is_stuck = True
                    raise EOFError(f"it has taken nothing for {self.patience} s")
                if ready[0][1] != select.POLLOUT:
                    raise EOFError
                try:
                    data = data[os.write(self._writer, data[: 1 << 16]) :]
                except BlockingIOError:
                    continue
                except ConnectionError:
                    raise EOFError from None

    def fill(self) -> None:
        """Read what has arrived. Call it when the reader is ready."""
        try:
            data = os.read(self.reader, 1 << 16)
        except BlockingIOError:
            return
        except ConnectionError:
            raise EOFError from None
        if not data:
            raise EOFError
        self._buffer += data

    def skip_through(self, frame: Frame) -> bool:
        """Drop everything up to the end of ``frame``, if that has arrived."""
        _, match, rest = self._buffer.partition(frame.encode())
        if match:
            self._buffer = rest
        return bool(match)

    def take(self) -> Frame | None:
        """Return the next frame, or None if not all of it has arrived."""
        if len(self._buffer) < _LENGTHS.size:
            return None
        header, payload = _LENGTHS.unpack_from(self._buffer)
        if header > _MAX_HEADER or payload > _MAX_PAYLOAD:
            raise EOFError("the stream is garbled")
        split = _LENGTHS.size + header
        if len(self._buffer) < split + payload:
            return None
        try:
            kind, values = json.loads(self._buffer[_LENGTHS.size : split])
        except (ValueError, TypeError, RecursionError):
            kind = values = None
        if not isinstance(kind, str) or not isinstance(values, dict):
            raise EOFError("the stream is garbled")
        frame = Frame(kind, values, bytes(self._buffer[split : split + payload]))
        del self._buffer[: split + payload]
        return frame
