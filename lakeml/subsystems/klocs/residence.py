"""Runs on the target. It uses two files or, given their folder, prints their pages' NUMA nodes."""

import json
import mmap
import os
import random
import re
import sys
import time
from pathlib import Path

# In MiB. The active file needs all of the budget, so the closed one must leave.
SIZES = {"closed": 12, "active": 8}
BUDGET_MIB = 8


def _content(name: str) -> bytes:
    return random.Random(name).randbytes(SIZES[name] << 20)


def _use() -> None:
    """Write and close both files, leaving half of each dirty. Then read one of them forever."""
    for name in SIZES:
        with Path(name).open("wb", buffering=0) as file:
            content = _content(name)
            file.write(content[: len(content) // 2])
            os.fsync(file.fileno())
            file.write(content[len(content) // 2 :])
    time.sleep(1)
    active = os.open("active", os.O_RDONLY)
    Path("ready").touch()
    # Each page has to be read several times before its promotion is expected to pay.
    while True:
        os.pread(active, SIZES["active"] << 20, 0)
        time.sleep(0.05)


def _inspect(path: Path) -> tuple[dict[int, int], bool]:
    """Return a file's page count on each node, and whether its content is intact."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped:
        content, maps = mapped[:], Path("/proc/self/numa_maps").read_bytes()
    counts = re.findall(rb"file=\S*/%b (.*)" % re.escape(os.fsencode(path.name)), maps)[0]
    nodes = {int(node): int(pages) for node, pages in re.findall(rb"N(\d+)=(\d+)", counts)}
    return nodes, content == _content(path.name)


if __name__ == "__main__":
    if len(sys.argv) == 1:
        _use()
    print(json.dumps({name: _inspect(Path(sys.argv[1], name)) for name in SIZES}))
