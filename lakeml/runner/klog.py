"""Watches the kernel log for anything that should fail a run."""

import os
import re
import threading

_WARNING = 4
_MAX_LINES = 1000
_SPLAT = re.compile(r"WARNING|BUG:|Oops|Call Trace|detected stall|blocked for more than|^lakeml")
# Warnings that any out-of-tree module, device-mapper, hotplug or a starved CPU brings about.
_HARMLESS = re.compile(
    r"taints kernel|tainting kernel|Disabling lock debugging|hrtimer: interrupt took"
    r"|^hpet: Lost|no longer affine to cpu"
    r"|^clocksource: |TSC found unstable|tsc: Marking TSC unstable|hogged CPU for"
    r"|sched: RT throttling activated|sched: DL replenish lagged"
    r"|^device-mapper: core: CONFIG_IMA_DISABLE_HTABLE"
)


class KernelLog:
    """A guest is ours alone, so ``strict`` takes every warning there.

    A real machine logs warnings of its own (a firewall, a driver), so there only the kernel's
    reports of a bug count, and our modules' messages.
    """

    def __init__(self, strict: bool) -> None:
        self._strict = strict
        self._lock = threading.Lock()
        self._trouble: list[str] = []
        self.reported = 0
        self._log = os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)
        os.lseek(self._log, 0, os.SEEK_END)

    def trouble_since(self, position: int) -> list[str]:
        with self._lock:
            lines = self._read_warnings()
            if self._strict or any(_SPLAT.search(line) for line in lines):
                self._trouble += lines[:_MAX_LINES]
            self.reported = len(self._trouble)
            return self._trouble[position:]

    def _read_warnings(self) -> list[str]:
        lines: list[str] = []
        while True:
            try:
                record = os.read(self._log, 8192).decode(errors="replace")
            except BlockingIOError:
                return lines
            except BrokenPipeError:  # Records were overwritten; reading goes on at the oldest.
                continue
            prefix, _, text = record.partition(";")
            text = text.partition("\n")[0]
            if int(prefix.split(",")[0]) & 7 <= _WARNING and not _HARMLESS.search(text):
                lines.append(text)
