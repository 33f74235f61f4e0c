"""Watches the kernel log for anything that should fail a run."""

import os
import re
import threading
from collections.abc import Iterator

_WARNING = 4
_MAX_LINES = 1000
_SPLAT = re.compile(r"WARNING|BUG:|Oops|Call Trace|detected stall|blocked for more than|^lakeml")
# Warnings that any out-of-tree module, device-mapper, hotplug or a starved CPU causes.
_HARMLESS = re.compile(
    r"taints kernel|tainting kernel|Disabling lock debugging|hrtimer: interrupt took"
    r"|^hpet: Lost|no longer affine to cpu"
    r"|^clocksource: |TSC found unstable|tsc: Marking TSC unstable|hogged CPU for"
    r"|sched: RT throttling activated|sched: DL replenish lagged"
    r"|^device-mapper: core: CONFIG_IMA_DISABLE_HTABLE"
    # A mirror refuses to start when its replicas differ.
    r"|^device-mapper: table: .*: lakeml: preresume failed"
    # Linux 6.1 says this of a feature that newer versions of mkfs.xfs turn on.
    r"|^XFS .*EXPERIMENTAL Large extent counts"
    # bcc looks for tracefs under debugfs when it is imported.
    r"|^NOTICE: Automounting of tracing to debugfs"
    # A module that the kernel refuses is reported as missing, with this line as the reason.
    r"|^lakeml_\w+: (Unknown symbol|disagrees about|no symbol version|version magic|exports dup)"
)
# What the kernel logs about a BPF scheduler is that scheduler's fault, and the kernel is unharmed.
# The reason for an ejection is followed by a backtrace.
_OF_SCHEDULER = "sched_ext: "
_FRAME = re.compile(r" +(\S+\+0x[0-9a-f]+/0x[0-9a-f]+|0x[0-9a-f]+)")


def open_log() -> int:
    """Return a descriptor that reads what the kernel logs from now on."""
    log = os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)
    os.lseek(log, 0, os.SEEK_END)
    return log


def read_log(log: int) -> Iterator[tuple[int, str]]:
    """Yield the level and the text of each message that is waiting."""
    while True:
        try:
            record = os.read(log, 8192).decode(errors="replace")
        except BlockingIOError:
            return
        except BrokenPipeError:  # Records were overwritten; reading goes on at the oldest.
            continue
        prefix, _, text = record.partition(";")
        yield int(prefix.split(",")[0]) & 7, text.partition("\n")[0]


class KernelLog:
    """The kernel's warnings since the runner started. With ``strict``, as in a guest, all count.

    A real machine logs warnings of its own, such as a firewall's or a driver's. There, only the
    kernel's bug reports and lakeml's messages count.
    """

    def __init__(self, strict: bool) -> None:
        self._strict = strict
        self._lock = threading.Lock()
        self._trouble: list[str] = []
        self._is_of_scheduler = False
        self.reported = 0
        self._log = open_log()

    def trouble_since(self, position: int) -> list[str]:
        """Read the log, and return the warnings from this index on."""
        with self._lock:
            lines = self._read_warnings()
            if self._strict or any(_SPLAT.search(line) for line in lines):
                self._trouble += lines[:_MAX_LINES]
            self.reported = len(self._trouble)
            return self._trouble[position:]

    def _read_warnings(self) -> list[str]:
        warnings = []
        for level, text in read_log(self._log):
            if level > _WARNING:
                continue
            if not _FRAME.match(text):
                self._is_of_scheduler = text.startswith(_OF_SCHEDULER)
            if not self._is_of_scheduler and not _HARMLESS.search(text):
                warnings.append(text)
        return warnings
