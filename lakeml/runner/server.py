"""Serves one client until it leaves, then undoes whatever that client did not ask to keep."""

import select
import sys
import threading
import time
import traceback
from contextlib import ExitStack
from typing import Any

from lakeml.errors import LakemlError, describe
from lakeml.runner.call import Call
from lakeml.runner.klog import KernelLog
from lakeml.runner.requests import CALLS
from lakeml.runner.wire import Frame, Wire

_HEARTBEAT_S = 2
# Frames that belong to the running call, or that only show that the client is alive.
_NOT_CALLS = ("input", "cancel", "heartbeat")


class Server:
    """Runs one client's calls, each in a thread, and sends heartbeats while one is running."""

    def __init__(self, wire: Wire, log: KernelLog) -> None:
        self._wire = wire
        self._log = log
        self._log_position = log.reported
        self._cleanup = ExitStack()
        self._claims: dict[str, ExitStack] = {}
        self._running: tuple[Call, threading.Thread] | None = None

    def serve(self) -> None:
        silent_s, next_heartbeat = 0, time.monotonic() + _HEARTBEAT_S
        try:
            while not self._wire.patience or silent_s < self._wire.patience:
                while frame := self._wire.take():
                    self._handle(frame)
                if select.select([self._wire.reader], [], [], _HEARTBEAT_S)[0]:
                    self._wire.fill()
                    silent_s = 0
                else:
                    silent_s += _HEARTBEAT_S
                if time.monotonic() < next_heartbeat:
                    continue
                next_heartbeat = time.monotonic() + _HEARTBEAT_S
                if self._running and self._running[1].is_alive():
                    self._wire.send(Frame("heartbeat", {}))
        except EOFError:
            pass
        finally:
            self._reset()

    def _stop(self) -> None:
        if self._running:
            self._running[0].cancelled.set()
            self._running[1].join()
            self._running = None

    def _reset(self) -> None:
        if self._running:
            # A client that was only stopped must not take the call's early end for its success.
            self._running[0].wire = None
        self._stop()
        try:
            self._cleanup.close()
        except (LakemlError, OSError) as error:
            print(f"lakeml: while cleaning up: {describe(error)}", file=sys.stderr)

    def _handle(self, frame: Frame) -> None:
        if frame.kind == "hello":
            # A port can pass to the next client before we have seen the last one leave.
            self._reset()
            self._log_position = self._log.reported
            self._wire.send(frame)
        elif frame.kind not in _NOT_CALLS:
            self._stop()
            call = Call(self._wire, frame.payload, self._cleanup, self._claims)
            self._running = call, threading.Thread(target=self._run, args=(call, frame))
            self._running[1].start()
        elif self._running and frame.kind == "input":
            self._running[0].input.put(frame.payload)
        elif self._running and frame.kind == "cancel":
            self._running[0].cancelled.set()

    def _run(self, call: Call, frame: Frame) -> None:
        outcome: dict[str, Any]
        try:
            if frame.kind not in CALLS:
                raise LakemlError(
                    f"the target's runner has no call {frame.kind!r}, so it is from another "
                    "version of lakeml: if a guest is up, run `lakeml guest down`"
                )
            outcome = {"result": CALLS[frame.kind](call, **frame.values)}
        except LakemlError as error:
            outcome = {"error": str(error), "log": error.log, "errno": error.errno}
        except Exception as error:
            outcome = {"error": describe(error), "log": traceback.format_exc(), "errno": 0}
        trouble = self._log.trouble_since(self._log_position)
        self._log_position += len(trouble)
        try:
            call.emit("done", call.reply, trouble=trouble, **outcome)
        except LakemlError:
            call.emit("done", trouble=trouble, error="the answer is over 128 MiB", log="", errno=0)
