"""The `ssh` target: another machine's kernel, through a runner that is sent there."""

import os
import re
import shlex
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from lakeml.errors import LakemlError
from lakeml.runner.wire import Frame, Wire
from lakeml.system.files import REMOTE_CACHE, SYSTEM_PYTHON
from lakeml.target.bundle import runner_bundle
from lakeml.target.kernel import Kernel
from lakeml.target.remote import RemoteKernel
from lakeml.target.session import Session

SCHEME = "ssh://"
_ADDRESS = re.compile(r"(?:(\w[\w.@-]*)@)?(?:(\w[\w.-]*)|\[([\w:.]+)\])(?::(\d{1,5}))?", re.ASCII)
_AS_ROOT = '[ "$(id -u)" = 0 ] || set -- sudo -n -- "$@"; exec "$@"'
# This script reads the runner's zip file from stdin, unless that is cached, and then executes it.
_START = """\
import fcntl, os, sys
if sys.version_info < (3, 10):
    sys.exit("lakeml needs Python 3.10 or later at " + sys.executable)
path, size, patience = sys.argv[1:]
os.umask(0o022)
if not os.path.exists(path):
    print("", "lakeml wants", sep=os.linesep, flush=True)
    data, draft = sys.stdin.buffer.read(int(size)), os.path.join(os.path.dirname(path), "draft")
    if len(data) < int(size):
        sys.exit(1)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    lock = os.open(os.path.dirname(path), os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    with open(draft, "wb") as file:
        file.write(data)
    os.rename(draft, path)
    os.close(lock)
print("", "lakeml starts", sep=os.linesep, flush=True)
os.execv(sys.executable, [sys.executable, "-I", path, "remote", patience])
"""
_NEEDS = f"it needs {SYSTEM_PYTHON}, and root or sudo without a password"


def destination(address: str) -> list[str]:
    """Return ssh's arguments for [USER@]HOST[:PORT]. No part can be read as an option."""
    if not (parts := _ADDRESS.fullmatch(address)) or int(parts[4] or 1) not in range(1, 1 << 16):
        raise LakemlError(
            f"{address!r} is not a host: give [USER@]HOST[:PORT], "
            f"as in target.host=root@box or --target {SCHEME}root@box"
        )
    user, name, literal, port = parts.groups()
    return [*(["-l", user] if user else []), *(["-p", port] if port else []), "--", name or literal]


def _patience() -> int:
    seconds = os.environ.get("LAKEML_SSH_PATIENCE") or "30"
    if not re.fullmatch(r"[0-9]{1,4}", seconds) or int(seconds) < 4:
        raise LakemlError(f"LAKEML_SSH_PATIENCE is {seconds!r}: give 4 to 9999 seconds")
    return int(seconds)


@contextmanager
def _sending_heartbeats(wire: Wire) -> Iterator[None]:
    """Send a heartbeat every second of a `with` block, so the runner can detect a dead link."""
    over = threading.Event()

    def beat() -> None:
        with suppress(EOFError):
            while not over.wait(1):
                wire.send(Frame("heartbeat", {}))

    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


@contextmanager
def connect(address: str) -> Iterator[Kernel]:
    """Start a runner as root on another machine, uploading it if need be, and connect to it."""
    bundle, patience = runner_bundle(), _patience()
    there = REMOTE_CACHE / "runner" / f"{bundle.parent.name}.zip"
    start = [SYSTEM_PYTHON, "-I", "-c", f"exec({_START!r})", str(there)]
    start += [str(bundle.stat().st_size), str(patience)]
    command = [*shlex.split(os.environ.get("LAKEML_SSH") or "ssh"), "-T"]
    command += [f"-oConnectTimeout={patience}", f"-oServerAliveInterval={patience // 3}"]
    command += [*destination(address), shlex.join(["sh", "-c", _AS_ROOT, "sh", *start])]

    def lost(how: str) -> LakemlError:
        return LakemlError(
            f"the connection to {address} was lost: {how}; "
            f"within {patience} s it undoes what was not to be kept"
        )

    # ssh leaves an ignored signal ignored. This process handles Ctrl-C, and cancels the call.
    shielded = ["sh", "-c", 'trap "" INT; exec "$@"', "sh", *command]
    with subprocess.Popen(shielded, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as ssh:
        assert ssh.stdin and ssh.stdout
        try:
            # A login script may print first.
            while (line := ssh.stdout.readline()) != b"lakeml starts\n":
                if not line:
                    why = "ssh's message is above" if ssh.wait() == 255 else _NEEDS
                    raise LakemlError(f"cannot start on {address}: {why}")
                if line == b"lakeml wants\n":
                    with suppress(BrokenPipeError), open(os.dup(ssh.stdin.fileno()), "wb") as pipe:
                        pipe.write(bundle.read_bytes())
            wire = Wire(ssh.stdout.fileno(), ssh.stdin.fileno(), patience)
            session = Session(wire, lost)
            with _sending_heartbeats(wire), RemoteKernel(session, address) as kernel:
                yield kernel
        finally:
            # If no goodbye was sent, the closed connection makes the runner clean up.
            ssh.terminate()
