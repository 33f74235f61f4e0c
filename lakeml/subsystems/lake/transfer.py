"""A script for the target that times direct I/O to a volume, and prints the results as JSON.

Its arguments are the volume, the worker's PID, whether the volume has been written before, and the
block sizes. Every read is compared with what was written.
"""

import json
import mmap
import os
import random
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from lakeml.offload import cuda

_SAMPLE_S = 0.1
_PATTERN = random.Random(0).randbytes(4 << 20)


def _transfer(volume: int, size: int, writes: bool) -> float:
    """Write or read the whole volume, and return the MB/s, counting only time in system calls."""
    total, buffer, spent = os.lseek(volume, 0, os.SEEK_END), mmap.mmap(-1, size), 0.0
    for offset in range(0, total, size):
        start = offset % len(_PATTERN)
        expected = _PATTERN[start : start + min(size, total - offset)]
        view = memoryview(buffer)[: len(expected)]
        view[:] = expected if writes else bytes(len(expected))
        began = time.perf_counter()
        (os.pwritev if writes else os.preadv)(volume, [view], offset)
        spent += time.perf_counter() - began
        if view.tobytes() != expected:
            sys.exit(f"the volume gave wrong data at {offset}")
    return total / spent / 1e6


def _usage(worker: int) -> list[float]:
    """Return the clock, the kernel's and the worker's user CPU seconds, and GPU 0's utilisation."""
    ticks = os.sysconf("SC_CLK_TCK")
    _, _, system, _, _, hard, soft = map(int, Path("/proc/stat").read_text().split()[1:8])
    own = int(Path(f"/proc/{worker}/stat").read_text().rpartition(")")[2].split()[11])
    gpu: object = "nan"
    with suppress(cuda.Failure):
        gpu = cuda.call("nvmlDeviceGetUtilizationRates", 0)[0] if cuda.exists() else gpu
    return [time.monotonic(), (system + hard + soft) / ticks, own / ticks, float(str(gpu)) / 100]


def main(path: str, worker: int, is_written: bool, sizes: list[int]) -> None:
    """Time each block size, then sample the CPU usage during one more read."""
    volume = os.open(path, os.O_RDWR | os.O_DIRECT)
    # Check what the previous cipher wrote, or else write once so that the disk allocates memory.
    _transfer(volume, max(sizes), writes=not is_written)
    speeds = [[_transfer(volume, size, writes) for writes in (True, False)] for size in sizes]
    samples, done = [_usage(worker)], threading.Event()

    def sample() -> None:
        while not done.wait(_SAMPLE_S):
            samples.append(_usage(worker))

    (sampler := threading.Thread(target=sample)).start()
    try:
        _transfer(volume, max(sizes), writes=False)
    finally:
        done.set()
        sampler.join()
    print(json.dumps({"speeds": speeds, "samples": [*samples, _usage(worker)]}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3] == "True", list(map(int, sys.argv[4:])))
