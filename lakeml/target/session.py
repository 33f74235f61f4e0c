"""The client's side of the stream to a runner."""

import os
import select
import signal
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Concatenate

from lakeml.errors import KernelFailure, LakemlError
from lakeml.runner.call import Call
from lakeml.runner.requests import P, R, Request, request
from lakeml.runner.wire import Frame, Wire

# The runner sends a heartbeat every two seconds while it works.
_SILENCE_S = 120
_BOOT_S = 600
_GREETING_S = 1


class Session:
    """A connection to a runner. ``lost`` makes the error for when it breaks, given the cause."""

    def __init__(self, wire: Wire, lost: Callable[[str], LakemlError]) -> None:
        self._wire = wire
        self._lost = lost
        self._wants_input = False
        self.is_usable = False
        self.raises_on_warnings = True
        hello = Frame("hello", {"nonce": uuid.uuid4().hex})
        deadline = time.monotonic() + _BOOT_S
        with self._eof_as_lost():
            wire.send(hello)
            # A port may still hold what was meant for its last client.
            while not wire.skip_through(hello):
                if select.select([wire.reader], [], [], _GREETING_S)[0]:
                    wire.fill()
                elif time.monotonic() > deadline:
                    raise lost(f"it has not answered for {_BOOT_S} s")
                elif wire.has_room:
                    # A guest cannot answer a greeting that it reads before it sees the connection.
                    # One that hangs reads none, and waiting for room would outlast the deadline.
                    wire.send(hello)
        self.is_usable = True

    def call(
        self, function: Callable[Concatenate[Call, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R:
        """Have the runner call one of its functions, and return the result."""
        return self.send(request(function, *args, **kwargs))[0]

    def send(
        self,
        call: Request[R],
        payload: bytes = b"",
        *,
        on_event: Callable[[Frame], None] | None = None,
        stdin: int | None = None,
    ) -> tuple[R, bytes]:
        """Run a call that carries binary data or events, and return its result and its data.

        After Ctrl-C, the call's last events still reach ``on_event``.
        """
        frame = Frame(call.name, call.arguments, payload)
        frame.encode()  # This refuses an oversized frame before any of it is sent.
        self.is_usable = self._wants_input = False
        with self._eof_as_lost():
            self._wire.send(frame)
            with self._deferred_interrupt() as interrupted:
                done = self._await_done(on_event, stdin, interrupted)
        self.is_usable = True

        if self.raises_on_warnings and (trouble := done.values["trouble"]):
            first = next((line for line in trouble if "cut here" not in line), trouble[0])
            raise KernelFailure(f"the kernel logged a warning: {first}", log="\n".join(trouble))
        if interrupted:
            raise KeyboardInterrupt
        if "error" in done.values:
            failure = done.values
            raise LakemlError(failure["error"], log=failure["log"], errno=failure["errno"])
        return done.values["result"], done.payload

    def _await_done(
        self, on_event: Callable[[Frame], None] | None, stdin: int | None, interrupted: list[int]
    ) -> Frame:
        cancelled = False
        while True:
            while frame := self._wire.take():
                if frame.kind == "done":
                    return frame
                if frame.kind == "ready":
                    self._wants_input = True
                elif on_event and frame.kind not in ("heartbeat", "hello"):
                    on_event(frame)
            if interrupted and not cancelled:
                self._wire.send(Frame("cancel", {}))
                cancelled = True
            self._wait(stdin if self._wants_input else None)

    def _wait(self, stdin: int | None) -> None:
        watched = [self._wire.reader, *([] if stdin is None else [stdin])]
        ready, _, _ = select.select(watched, [], [], _SILENCE_S)
        if not ready:
            raise self._lost(f"it has not answered for {_SILENCE_S} s")
        if stdin in ready and stdin is not None:
            self._wants_input = False
            self._wire.send(Frame("input", {}, os.read(stdin, 1 << 16)))
        if self._wire.reader in ready:
            self._wire.fill()

    @contextmanager
    def _eof_as_lost(self) -> Iterator[None]:
        try:
            yield
        except EOFError as error:
            raise self._lost(str(error) or "it stopped") from None

    @staticmethod
    @contextmanager
    def _deferred_interrupt() -> Iterator[list[int]]:
        """Put a `with` block's first Ctrl-C in the yielded list, and let a second one raise."""
        interrupted: list[int] = []

        def handle(number: int, frame: object) -> None:
            if interrupted:
                raise KeyboardInterrupt
            interrupted.append(number)

        numbers = [
            number
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
            if threading.current_thread() is threading.main_thread()
            and signal.getsignal(number) is signal.default_int_handler
        ]
        for number in numbers:
            signal.signal(number, handle)
        try:
            yield interrupted
        finally:
            for number in numbers:
                signal.signal(number, signal.default_int_handler)
