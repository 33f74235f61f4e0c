"""Starts and stops child processes. Each leads a process group, which is killed as a whole."""

import os
import shutil
import signal
import subprocess
from contextlib import suppress
from typing import Any

from lakeml.errors import LakemlError


def check_installed(program: str, env: dict[str, str], cwd: str) -> None:
    name = os.path.join(cwd, program) if os.sep in program else program
    if not shutil.which(name, path=env["PATH"]):
        raise LakemlError(
            f"{program}: there is no such program on the target: "
            "install it (`lakeml doctor` names the packages)"
        )


def start(
    argv: list[str], env: dict[str, str], cwd: str, **options: Any
) -> subprocess.Popen[bytes]:
    check_installed(argv[0], env, cwd)
    return subprocess.Popen(argv, env=env, cwd=cwd, start_new_session=True, **options)


def stop(child: subprocess.Popen[bytes]) -> None:
    """Send SIGTERM to a child's process group, and SIGKILL after at most five seconds."""
    with suppress(ProcessLookupError, subprocess.TimeoutExpired):
        os.killpg(child.pid, signal.SIGTERM)
        child.wait(5)
    with suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGKILL)
    child.wait()
