"""Writes and reads a whole volume directly, on the target, and prints how that went as JSON.

Its arguments are the volume, the worker's process, whether the volume has been written, and the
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


def _pass(volume: int, size: int, writes: bool) -> float:
    """MB/s, by the time in the calls alone."""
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


def _used(worker: int) -> list[float]:
    """The clock, the seconds of the kernel and of the worker in user space, and GPU 0's share."""
    ticks = os.sysconf("SC_CLK_TCK")
    _, _, system, _, _, hard, soft = map(int, Path("/proc/stat").read_text().split()[1:8])
    own = int(Path(f"/proc/{worker}/stat").read_text().rpartition(")")[2].split()[11])
    gpu: object = "nan"
    with suppress(cuda.Failure):
        gpu = cuda.call("nvmlDeviceGetUtilizationRates", 0)[0] if cuda.exists() else gpu
    return [time.monotonic(), (system + hard + soft) / ticks, own / ticks, float(str(gpu)) / 100]


def main(path: str, worker: int, is_written: bool, sizes: list[int]) -> None:
    volume = os.open(path, os.O_RDWR | os.O_DIRECT)
    # What another cipher wrote; or else a first pass, which gives the disk its memory.
    _pass(volume, max(sizes), writes=not is_written)
    speeds = [[_pass(volume, size, writes) for writes in (True, False)] for size in sizes]
    samples, done = [_used(worker)], threading.Event()

    def sample() -> None:
        while not done.wait(_SAMPLE_S):
            samples.append(_used(worker))

    (sampler := threading.Thread(target=sample)).start()
    try:
        _pass(volume, max(sizes), writes=False)
    finally:
        done.set()
        sampler.join()
    print(json.dumps({"speeds": speeds, "samples": [*samples, _used(worker)]}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3] == "True", list(map(int, sys.argv[4:])))
