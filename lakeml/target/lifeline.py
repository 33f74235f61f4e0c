"""Ties QEMU's life to that of the command which started it, until the guest is to be kept."""

import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

# The shell forks a watcher and becomes QEMU. The watcher's input ends when the command does, by
# whatever signal. A guest that has booted first gets 30 s to tidy up after its client, whereupon
# it powers off. QEMU's process id cannot be reused meanwhile: it names the watcher's group.
_WATCHED = """\
exec 3<&0 </dev/null
(
    patience=0
    while read -r state; do
        [ "$state" != kept ] || exit
        patience=30
    done <&3
    while [ $((patience -= 1)) -ge 0 ] && grep -qs . /proc/$$/cmdline; do sleep 1; done
    kill -KILL $$
    rm -rf "$0"
) &
exec "$@" 3<&-
"""


class Lifeline:
    """Runs a program in its own session. If this process dies, ends it and removes ``folder``."""

    def __init__(self, command: Sequence[str], folder: Path, env: Mapping[str, str]) -> None:
        with (folder / "qemu.log").open("ab") as log:
            child = subprocess.Popen(
                ["/bin/sh", "-c", _WATCHED, folder, *command],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                cwd=folder,
                env=env,
                start_new_session=True,
            )
        child.returncode = 0  # Guest.stop reaps it, perhaps never, so Popen must not wait for it.
        assert child.stdin
        self.pid, self._watcher = child.pid, child.stdin

    def booted(self) -> None:
        """Mark the guest as booted, so that it gets time to clean up if this process dies."""
        self._send("booted")

    def cut(self) -> None:
        """Let the program outlive this process."""
        self._send("kept")

    def close(self) -> None:
        self._watcher.close()

    def _send(self, state: str) -> None:
        # The watcher is gone if somebody has killed the guest, which its session will report.
        with suppress(BrokenPipeError):
            self._watcher.write(f"{state}\n".encode())
