"""Runs a command on the target, and forwards its streams to the client."""

import fcntl
import os
import select
import struct
import subprocess
import termios
import threading
from contextlib import ExitStack, suppress

from lakeml.errors import LakemlError
from lakeml.runner import process
from lakeml.runner.call import Call


def tool(call: Call, argv: list[str], env: dict[str, str], cwd: str, on_leaving: bool) -> None:
    """Run a short program, now or when the client disconnects. A failure raises with its stderr."""
    if on_leaving:
        call.cleanup.callback(subprocess.run, argv, env=env, capture_output=True)
        return
    cwd = cwd if os.path.isdir(cwd) else "/tmp"
    process.check_installed(argv[0], env, cwd)
    done = subprocess.run(argv, env=env, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        errors = "; ".join(dict.fromkeys(done.stderr.decode(errors="replace").splitlines()))
        raise LakemlError(errors or f"{argv[0]} failed with status {done.returncode}")
    call.reply = done.stdout


def _feed(call: Call, descriptor: int) -> None:
    """Copy the client's input to a descriptor, a piece at a time so that none piles up here."""
    with suppress(OSError), open(descriptor, "wb") as stdin:
        call.emit("ready")
        while data := call.input.get():
            stdin.write(data)
            stdin.flush()
            call.emit("ready")


def execute(
    call: Call, argv: list[str], env: dict[str, str], cwd: str, terminal: list[int] | None
) -> int:
    """Run a command, and return its status. ``terminal`` is a pty's rows and columns."""
    cwd = cwd if os.path.isdir(cwd) else "/tmp"
    process.check_installed(argv[0], env, cwd)
    with ExitStack() as stack:
        if terminal:
            master, slave = os.openpty()
            fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", *terminal, 0, 0))
            stdin, outputs = os.dup(master), {master: "stdout"}
            streams = [slave] * 3
            # It makes the terminal the controlling one, so that Ctrl-C and job control work.
            argv = ["setsid", "--ctty", "--wait", *argv]
        else:
            (child_in, stdin), (out, child_out), (err, child_err) = (os.pipe() for _ in range(3))
            outputs = {out: "stdout", err: "stderr"}
            streams = [child_in, child_out, child_err]
        for descriptor in outputs:
            stack.callback(os.close, descriptor)
        threading.Thread(target=_feed, args=(call, stdin), daemon=True).start()
        stack.callback(call.input.put, b"")
        try:
            child = process.start(
                argv, env, cwd, stdin=streams[0], stdout=streams[1], stderr=streams[2]
            )
        finally:
            for descriptor in set(streams):
                os.close(descriptor)
        try:
            _forward(call, child, dict(outputs))
        finally:
            if child.poll() is None:
                process.stop(child)
    return child.returncode if child.returncode >= 0 else 128 - child.returncode


def _forward(call: Call, child: subprocess.Popen[bytes], outputs: dict[int, str]) -> None:
    # After the command ends, its pipes hold a few reads' worth. Jobs that it left in the
    # background may go on writing, and are not waited for.
    reads_left = 64
    while reads_left and not call.cancelled.is_set():
        ended = child.poll() is not None
        ready, _, _ = select.select(list(outputs), [], [], 0 if ended else 0.1)
        if ended:
            reads_left = reads_left - 1 if ready else 0
        for descriptor in ready:
            try:
                data = os.read(descriptor, 1 << 16)
            except OSError:  # A terminal reports its end as EIO.
                data = b""
            if data:
                call.emit(outputs[descriptor], data)
            else:
                del outputs[descriptor]
