"""Runs a command with an empty page cache of bounded size, and saves the device's reads as JSON.

This script runs as root under the target's Python, so it uses only the standard library.
"""

import json
import operator
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")
_TICK_S = 0.05


def _link_and_evict(data: Path, work: Path) -> None:
    # Links are as good as copies, because no workload modifies an existing file.
    work.mkdir(exist_ok=True)
    for file in work.iterdir():
        file.unlink()
    for file in data.iterdir():
        os.link(file, work / file.name)
        with file.open("rb") as opened:
            os.fsync(opened.fileno())
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _device_reads(folder: Path) -> tuple[int, int]:
    device = folder.stat().st_dev
    counts = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat").read_text().split()
    return int(counts[0]), int(counts[2]) * 512


def _limit_cache(group: Path, cache_bytes: int, done: threading.Event) -> None:
    """Keep the cgroup's memory limit at ``cache_bytes`` above its use of other memory."""
    while not done.wait(_TICK_S):
        used = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
        other = sum(int(used[kind]) for kind in ("anon", "shmem", "kernel"))
        (group / "memory.high").write_text(str(other + cache_bytes))


def _run(group: Path, cache_bytes: int, work: Path, argv: list[str]) -> list[tuple[int, str]]:
    """Run a command in the cgroup, and return each line of its output with a timestamp."""
    done = threading.Event()
    limiter = threading.Thread(target=_limit_cache, args=(group, cache_bytes, done))
    with subprocess.Popen(
        argv,
        cwd=work,
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: (group / "cgroup.procs").write_text("0"),
    ) as child:
        assert child.stdout
        limiter.start()
        try:
            lines = [(time.monotonic_ns(), line) for line in child.stdout]
            if child.wait():
                sys.exit(f"{argv[0]} failed with status {child.returncode}")
            return lines
        finally:
            child.kill()
            done.set()
            limiter.join()


def main(data: str, cache_bytes: str, out: str, *argv: str) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    work, group = Path(data).with_name("work"), _CGROUPS / f"lakeml-{os.getpid()}"
    if "memory" not in (_CGROUPS / "cgroup.subtree_control").read_text().split():
        (_CGROUPS / "cgroup.subtree_control").write_text("+memory")
    _link_and_evict(Path(data), work)
    group.mkdir()
    try:
        if (swap := group / "memory.swap.max").exists():
            swap.write_text("0")
        before = _device_reads(work)
        lines = _run(group, int(cache_bytes), work, list(argv))
        requests, size = map(operator.sub, _device_reads(work), before)
    finally:
        # fio's jobs have sessions of their own, and outlive it if it is killed.
        (group / "cgroup.kill").write_text("1")
        while "populated 1" in (group / "cgroup.events").read_text():
            time.sleep(_TICK_S)
        group.rmdir()
    Path(out).write_text(json.dumps({"requests": requests, "bytes": size, "lines": lines}))


if __name__ == "__main__":
    main(*sys.argv[1:])
