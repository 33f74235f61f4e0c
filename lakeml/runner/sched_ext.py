"""Tells whether the kernel has ejected a BPF scheduler, and why."""

import os
import re
import time
from pathlib import Path

from lakeml.errors import LakemlError
from lakeml.runner.klog import open_log, read_log

_SYSFS = Path("/sys/kernel/sched_ext")
# The kernel logs the kind of exit in this line, and an error's message in the next one.
_DISABLED = re.compile(r"sched_ext: BPF .*scheduler .* disabled \((.*)\)")
_UNLOADED = "unregistered from user space"
# The kernel logs the reason once it has moved every task back to its own scheduler.
_ATTEMPTS, _PAUSE_S = 200, 0.05


def _read(name: str) -> str:
    return (_SYSFS / name).read_text().strip()


def check_is_free() -> None:
    """Raise if a BPF scheduler is running, since the kernel takes only one."""
    if _read("state") != "disabled":
        raise LakemlError(f"the BPF scheduler {_read('root/ops')} is running: stop it first")


class SchedulerWatch:
    """Follows the next scheduler that is attached. It needs no help from that scheduler."""

    def __init__(self) -> None:
        self._log = open_log()
        self._lines: list[str] = []
        self._sequence = int(_read("enable_seq")) + 1

    def close(self) -> None:
        os.close(self._log)

    def _logged_reason(self) -> str | None:
        self._lines += [text for _, text in read_log(self._log) if text.startswith("sched_ext: ")]
        for index, line in enumerate(self._lines):
            if disabled := _DISABLED.match(line):
                following = "".join(self._lines[index + 1 : index + 2])
                message = re.match(r"sched_ext: [\w.]+: (.*)", following)
                return f"{disabled[1]}: {message[1]}" if message else disabled[1]
        return None

    def failure(self) -> str | None:
        """Return why the scheduler has ended, or None if it runs or was simply unloaded."""
        if _read("state") == "enabled" and int(_read("enable_seq")) == self._sequence:
            return None
        for _ in range(_ATTEMPTS):
            if _read("state") != "disabling":
                break
            time.sleep(_PAUSE_S)
        reason = self._logged_reason() or "the kernel's log does not say why"
        return None if reason == _UNLOADED else reason
