"""A competitor for the worker, which hashes pages on the same device in every other phase.

Its arguments are a log file, the phase in ns, and a CUDA device or the numbers of CPUs. As in LAKE,
each phase is a new process. It logs when each task began and ended.
"""

import hashlib
import os
import sys
import time
from collections.abc import Callable
from functools import partial

_PAGE_BYTES = 4096


def _cpu_task() -> Callable[[], object]:
    pages = [os.urandom(_PAGE_BYTES) for _ in range(256)]
    return lambda: [hashlib.sha256(page).digest() for page in pages]


def _gpu_task(device: str) -> Callable[[], object]:
    import torch

    pages = torch.randint(2**31, (1 << 16, _PAGE_BYTES // 8), device=device)

    def hash_pages() -> object:
        mixed = pages * 0x2545F4914F6CDD1D
        return ((mixed ^ mixed >> 29) * 0x1B873593).sum(1).max().item()

    hash_pages()
    return hash_pages


def _run_phase(log: str, end_ns: int, make_task: Callable[[], Callable[[], object]]) -> None:
    work, lines = make_task(), []
    while (began := time.monotonic_ns()) < end_ns:
        work()
        lines.append(f"{began} {time.monotonic_ns()}\n")
    with open(log, "a") as file:
        file.writelines(lines)


def main(log: str, phase_ns: int, devices: list[str]) -> None:
    """Work in every even phase of the monotonic clock, until the parent process ends."""
    parent = os.getppid()
    make_task: Callable[[], Callable[[], object]] = _cpu_task
    if devices[0].startswith("cuda"):
        import torch  # noqa: F401  # Imported now, so that no phase waits for it.

        make_task = partial(_gpu_task, devices[0])
    else:
        os.sched_setaffinity(0, map(int, devices))
    while os.getppid() == parent:
        start = (time.monotonic_ns() // (2 * phase_ns) + 1) * 2 * phase_ns
        time.sleep((start - time.monotonic_ns()) / 1e9)
        if not os.fork():
            _run_phase(log, start + phase_ns, make_task)
            os._exit(0)
        if os.wait()[1]:
            sys.exit(1)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3:])
