"""Runs a command from a cold page cache of bounded size, and prints its counts as JSON.

    bounded.py CGROUP FOLDER CACHE_BYTES limit|trim STATISTICS_FILE COMMAND...

The command prints `paused` whenever its counts are to be read, and then waits for a line. The cache
is bounded from its first pause on, by when it has allocated its own memory.

This script runs as root under the target's Python, so it uses only the standard library.
"""

import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

_TICK_S = {"limit": 0.1, "trim": 0.01}


def _evict(folder: Path) -> None:
    """Drop the files' data from the page cache. Their metadata stays, so every read is of data."""
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


class _Bound(threading.Thread):
    """Keeps a cgroup's page cache to a size, whatever other memory the cgroup uses.

    With `limit`, memory.max stays that far above the other memory. That would squeeze the cache of
    a command whose memory grows in bursts, so `trim` sets no limit, and reclaims the excess.
    """

    def __init__(self, group: Path, cache_bytes: int, method: str) -> None:
        super().__init__(daemon=True)
        self._group, self._cache_bytes, self._method = group, cache_bytes, method
        self.held_bytes: list[int] = []
        self.done = threading.Event()

    def apply(self) -> None:
        words = (self._group / "memory.stat").read_bytes().split()
        used = {kind: int(words[words.index(kind) + 1]) for kind in (b"anon", b"file", b"kernel")}
        self.held_bytes.append(used[b"file"])
        if self._method == "limit":
            limit = used[b"anon"] + used[b"kernel"] + self._cache_bytes
            (self._group / "memory.max").write_text(str(limit))
        elif used[b"file"] > self._cache_bytes:
            # The kernel refuses if it has reclaimed less than this, and the next tick tries again.
            with suppress(BlockingIOError):
                (self._group / "memory.reclaim").write_text(str(used[b"file"] - self._cache_bytes))

    def run(self) -> None:
        try:
            while not self.done.wait(_TICK_S[self._method]):
                self.apply()
        except OSError:
            # Counts from a cache without a bound would be wrong.
            os.kill(os.getpid(), signal.SIGTERM)
            raise


def _counts(folder: Path, statistics: Path, pid: int, bound: _Bound) -> dict[str, object]:
    """Return the counts so far, and the cache's mean size since the last pause."""
    device = folder.stat().st_dev
    disk = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat").read_text().split()
    threads = [path.read_text().split() for path in Path(f"/proc/{pid}/task").glob("*/status")]
    held, bound.held_bytes = bound.held_bytes, []
    return {
        "statistics": [int(count) for count in statistics.read_text().split()],
        "device_requests": int(disk[0]),
        "device_bytes": int(disk[2]) * 512,
        "sleeps": sum(int(words[words.index("voluntary_ctxt_switches:") + 1]) for words in threads),
        "held_bytes": sum(held) // len(held),
    }


def main(cgroup: str, data: str, cache_bytes: str, method: str, stats: str, *argv: str) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    group, folder = Path(cgroup), Path(data)
    if (swap := group / "memory.swap.max").exists():
        swap.write_text("0")
    _evict(folder)
    bound = _Bound(group, int(cache_bytes), method)
    pauses: list[dict[str, object]] = []
    lines = []
    with subprocess.Popen(
        argv,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        preexec_fn=lambda: (group / "cgroup.procs").write_text("0"),
    ) as child:
        assert child.stdin and child.stdout
        try:
            for line in child.stdout:
                if line != b"paused\n":
                    lines.append(line.decode())
                    continue
                bound.apply()
                if not pauses:
                    bound.start()
                pauses.append(_counts(folder, Path(stats), child.pid, bound))
                os.write(child.stdin.fileno(), b"\n")
            if child.wait():
                sys.exit(f"{argv[0]} failed with status {child.returncode}")
        finally:
            bound.done.set()
            (group / "cgroup.kill").write_text("1")
    print(json.dumps({"pauses": pauses, "lines": lines}))


if __name__ == "__main__":
    main(*sys.argv[1:])
