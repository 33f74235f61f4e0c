"""Measures how much other processes use the worker's device.

Calling a meter returns their share since the previous call, in millionths.
"""

import os
import time
from contextlib import suppress

from lakeml.offload import cuda
from lakeml.ui.progress import note

_MILLION = 10**6
_TICK_NS = 10**9 // os.sysconf("SC_CLK_TCK")
# The columns of /proc/stat for idle time, I/O wait, and time stolen by a hypervisor.
_UNUSED = (4, 5, 8)


class Processors:
    """Meters the time on the worker's CPUs that was neither idle nor the worker's own."""

    def __init__(self) -> None:
        self._names = {b"cpu%d" % cpu for cpu in os.sched_getaffinity(0)}
        self._stat = os.open("/proc/stat", os.O_RDONLY)
        self._size = 256 * (1 + max(os.sched_getaffinity(0))) + 256
        self._then, self._used = self._read()

    def _read(self) -> tuple[int, int]:
        lines = (line.split() for line in os.pread(self._stat, self._size, 0).splitlines())
        unused = sum(int(line[at]) for line in lines if line[0] in self._names for at in _UNUSED)
        now = time.monotonic_ns() * len(self._names)
        return now, now - unused * _TICK_NS - time.process_time_ns()

    def __call__(self) -> int:
        now, used = self._read()
        # Unused time is rounded down to ticks, so `used` is a sawtooth. This follows its peaks.
        used = min(max(self._used, used), used + 2 * _TICK_NS * len(self._names))
        share = (used - self._used) * _MILLION // (now - self._then)
        self._then, self._used = now, used
        return max(share, 0)


class Gpu:
    """Meters a GPU. NVML cannot tell whose kernels ran, so without other processes this is 0."""

    def __init__(self, uuid: str) -> None:
        self._uuid, self._share = uuid, 0
        self._gpu: cuda.NvmlDevice | None = None
        try:
            self._read()
        except cuda.Failure as failure:
            note(f"NVML cannot tell who uses the GPU ({failure.reason}): it counts as free")

    def _read(self) -> int:
        gpu = self._gpu = self._gpu or cuda.NvmlDevice(self._uuid)
        if gpu.process_count() < 2:
            return 0
        return gpu.utilization()[0] * _MILLION // 100

    def __call__(self) -> int:
        with suppress(cuda.Failure):
            self._share = self._read()
        return self._share
