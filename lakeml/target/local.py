"""The `local` target: this machine's own kernel, through a runner started with sudo."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lakeml.errors import LakemlError
from lakeml.kernel.headers import running_headers
from lakeml.runner.wire import Wire
from lakeml.target.bundle import GUEST_COPY, runner_bundle, runner_command
from lakeml.target.kernel import Kernel
from lakeml.target.session import Session

_NEEDS_ROOT = "target=local needs CAP_SYS_ADMIN: run as root, or as a user who may use sudo"


@contextmanager
def connect(is_guest: bool, bundle: Path | None = None) -> Iterator[Kernel]:
    command = runner_command(bundle or (GUEST_COPY if is_guest else runner_bundle()), "stdio")
    if os.geteuid():
        if not shutil.which("sudo"):
            raise LakemlError(_NEEDS_ROOT)
        command = ["sudo", "--", *command]

    def lost(how: str) -> LakemlError:
        return LakemlError(f"the runner was lost: {how}; {_NEEDS_ROOT}")

    # Leaving the block closes the runner's input, on which it cleans up and exits.
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as runner:
        assert runner.stdin and runner.stdout
        session = Session(Wire(runner.stdout.fileno(), runner.stdin.fileno()), lost)
        with Kernel(session, running_headers(), is_guest) as kernel:
            yield kernel
