"""Estimates how much memory this process can still allocate."""

import os
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")


def _cgroup_limits() -> list[int]:
    """Return the memory limits of this process's cgroup and of those above it."""
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    groups = [Path(line.removeprefix("0::/")) for line in lines if line.startswith("0::/")]
    files = [_CGROUPS / path / "memory.max" for own in groups for path in (own, *own.parents)]
    limits = (file.read_text().strip() for file in files if file.exists())
    return [int(limit) for limit in limits if limit != "max"]


def spare_memory() -> int:
    """Return the bytes of the machine's memory, or of its container's, less this process's own."""
    page = os.sysconf("SC_PAGE_SIZE")
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * page
    return min([os.sysconf("SC_PHYS_PAGES") * page, *_cgroup_limits()]) - resident
