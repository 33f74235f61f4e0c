"""Runs a workload, and a probe beside it."""

import os
import pwd
import subprocess
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, TypedDict

from lakeml.errors import LakemlError
from lakeml.runner import process
from lakeml.runner.call import Call
from lakeml.runner.probe import Probe, ProbeProgram

_TICK_S = 0.25
_MAX_OUTPUT_MIB = 16
_background: dict[str, tuple[Call, Future[float | None]]] = {}


class Workload(TypedDict):
    """What to run, and in which environment, folder and user account."""

    # Commands that are started again whenever they end.
    loops: list[list[str]]
    # A shell command whose end ends the workload.
    command: str | None
    seconds: float | None
    env: dict[str, str]
    cwd: str
    uid: int


class _Job:
    """A process, the end of what it wrote to stderr, and on request its standard output."""

    def __init__(
        self, argv: list[str], env: dict[str, str], cwd: str, uid: int, keep_output: bool = False
    ) -> None:
        self.argv = argv
        self.tail, self._output = b"", bytearray()
        user: dict[str, Any] = {}
        if uid:
            account = pwd.getpwuid(uid)
            groups = os.getgrouplist(account.pw_name, account.pw_gid)
            user = {"user": uid, "group": account.pw_gid, "extra_groups": groups}
        stdout = subprocess.PIPE if keep_output else subprocess.DEVNULL
        streams = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": subprocess.PIPE}
        self.seconds: float | None = None
        self._started = time.monotonic()
        self.child = process.start(argv, env, cwd, **streams, **user)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        self._output_reader = threading.Thread(target=self._read_output, daemon=True)
        if keep_output:
            self._output_reader.start()
        threading.Thread(target=self._wait, daemon=True).start()

    def _wait(self) -> None:
        self.child.wait()
        self.seconds = time.monotonic() - self._started

    def _read(self) -> None:
        assert self.child.stderr
        with self.child.stderr as stderr:
            while data := os.read(stderr.fileno(), 1 << 16):
                self.tail = (self.tail + data)[-2000:]

    def _read_output(self) -> None:
        assert self.child.stdout
        with self.child.stdout as stdout:
            while data := os.read(stdout.fileno(), 1 << 16):
                if len(self._output) <= _MAX_OUTPUT_MIB << 20:
                    self._output += data

    def _check_output_size(self) -> None:
        if len(self._output) > _MAX_OUTPUT_MIB << 20:
            raise LakemlError(
                f"the workload printed over {_MAX_OUTPUT_MIB} MiB in one run: "
                "pipe its output through grep or tail, or lower ab.seconds"
            )

    def output(self) -> bytes:
        """Return the standard output of a process that has ended."""
        # A process that it has left behind may hold the pipe open for good.
        self._output_reader.join(2)
        self._check_output_size()
        return bytes(self._output)

    def finished(self) -> bool:
        """Return whether the process has ended. Raise if it has failed or printed too much."""
        self._check_output_size()
        if self.seconds is not None and self.child.returncode:
            self._reader.join(1)
            raise LakemlError(
                f"the workload `{' '.join(self.argv)}` failed with status {self.child.returncode}",
                log=self.tail.decode(errors="replace"),
            )
        return self.seconds is not None


def run(
    call: Call, workload: Workload, probe: ProbeProgram | None, keep_output: bool = False
) -> float | None:
    """Run a workload until its command ends, its time is up or the call is cancelled.

    Return the seconds that the command took, if it ended. With ``keep_output``, the reply's
    payload is the command's standard output.
    """
    loops, command, seconds = workload["loops"], workload["command"], workload["seconds"]
    env, uid = workload["env"], workload["uid"]
    cwd = workload["cwd"] if os.path.isdir(workload["cwd"]) else "/tmp"
    for argv in loops:
        process.check_installed(argv[0], env, cwd)
    with ExitStack() as stack:
        attached = stack.enter_context(Probe(call, **probe)) if probe else None
        jobs: list[_Job] = []
        started = time.monotonic()
        try:
            for argv in loops:
                jobs.append(_Job(argv, env, cwd, uid))
            if command:
                jobs.append(_Job(["sh", "-c", command], env, cwd, uid, keep_output))
            while not call.cancelled.wait(_TICK_S):
                elapsed = time.monotonic() - started
                if attached:
                    attached.drain()
                call.emit("progress", seconds=elapsed, lost=attached.dropped() if attached else 0)
                if (command and jobs[-1].finished()) or (seconds and elapsed >= seconds):
                    break
                for index, argv in enumerate(loops):
                    if jobs[index].finished():
                        jobs[index] = _Job(argv, env, cwd, uid)
            if command and keep_output:
                call.reply = jobs[-1].output()
            return jobs[-1].seconds if command else None
        finally:
            stack.callback(_stop, jobs)
            elapsed = time.monotonic() - started
            call.emit("progress", seconds=elapsed, lost=attached.finish() if attached else 0)


def _stop(jobs: list[_Job]) -> None:
    for job in jobs:
        process.stop(job.child)


def start(call: Call, owner: str, workload: Workload) -> None:
    """Run a workload beside the client's next calls, until ``stop``."""
    own, pool = Call(None, b"", call.cleanup), ThreadPoolExecutor(1)
    _background[owner] = own, pool.submit(run, own, workload, None)
    call.cleanup.callback(_background.pop, owner)
    call.cleanup.callback(pool.shutdown)
    call.cleanup.callback(own.cancelled.set)


def stop(call: Call, owner: str, only_if_ended: bool) -> bool:
    """Stop a background workload, and return whether it has ended. Raise if it has failed."""
    own, running = _background[owner]
    if only_if_ended and not running.done():
        return False
    own.cancelled.set()
    running.result()
    return True
