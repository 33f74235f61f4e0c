"""Write-protects processes' pages periodically, on the target, so that their next writes fault.

The arguments are the seconds between scans, and processes by id or name; without any, the runner.
Their descendants count too. It needs only the standard library.
"""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path


def _select_processes(names: list[str]) -> set[int]:
    parents, selected = {}, set()
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            name, _, rest = (
                Path(f"/proc/{pid}/stat").read_bytes().partition(b"(")[2].rpartition(b")")
            )
            parents[int(pid)] = int(rest.split()[1])
            if pid in names or name in (os.fsencode(given)[:15] for given in names):
                selected.add(int(pid))
    selected |= set() if names else {os.getppid()}
    while more := {pid for pid, parent in parents.items() if parent in selected} - selected:
        selected |= more
    return selected - {os.getpid(), os.getppid()}


if __name__ == "__main__":
    while True:
        time.sleep(float(sys.argv[1]))
        for pid in _select_processes(sys.argv[2:]):
            with suppress(OSError):
                Path(f"/proc/{pid}/clear_refs").write_text("4")
