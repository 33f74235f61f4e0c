"""What others have used of the worker's device since it was last asked, in millionths."""

import os
import time

from lakeml.offload import cuda

_MILLION = 10**6
_TICK_NS = 10**9 // os.sysconf("SC_CLK_TCK")
# Of a line of /proc/stat: idle, waiting for I/O, and stolen by a hypervisor.
_UNUSED = (4, 5, 8)


class Processors:
    """The time on the worker's CPUs that was neither unused nor its own."""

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
    """NVML cannot tell whose kernels ran. So its figure counts if another process is there."""

    def __init__(self, uuid: str) -> None:
        self._nvml = cuda.nvml()
        self._gpu = self._nvml.device_get_handle_by_uuid(uuid)

    def __call__(self) -> int:
        if len(self._nvml.device_get_compute_running_processes_v3(self._gpu)) < 2:
            return 0
        return int(self._nvml.device_get_utilization_rates(self._gpu).gpu) * _MILLION // 100
