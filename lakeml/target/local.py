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
from lakeml.system import packages
from lakeml.system.files import SYSTEM_PYTHON
from lakeml.target.bundle import GUEST_COPY, GUEST_PYTHON, runner_bundle, runner_command
from lakeml.target.kernel import Kernel
from lakeml.target.session import Session

_NEEDS_ROOT = "target=local needs CAP_SYS_ADMIN: run as root, or as a user who may use sudo"


@contextmanager
def connect(is_guest: bool, bundle: Path | None = None) -> Iterator[Kernel]:
    """Start a runner as root on this machine, from ``bundle`` if given, and connect to it."""
    if is_guest:
        command = runner_command(GUEST_PYTHON, GUEST_COPY, "stdio")
    else:
        packages.require("python")
        command = runner_command(SYSTEM_PYTHON, bundle or runner_bundle(SYSTEM_PYTHON), "stdio")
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
