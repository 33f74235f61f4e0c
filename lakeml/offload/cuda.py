"""The low level: the CUDA driver's calls and NVML's, through NVIDIA's bindings."""

import ctypes
from functools import cache
from typing import Any

NO_DEVICE, INVALID_DEVICE, INVALID_HANDLE = 100, 101, 400


class Failure(Exception):
    def __init__(self, code: int) -> None:
        self.code = code


@cache
def exists() -> bool:
    """Whether there is a driver, and it has a GPU."""
    try:
        return bool(ctypes.CDLL("libcuda.so.1").cuInit(0) == 0)
    except OSError:
        return False


@cache
def nvml() -> Any:
    from cuda.bindings import nvml

    nvml.init_v2()
    return nvml


def call(name: str, *arguments: object) -> tuple[object, ...]:
    if name == "nvmlDeviceGetUtilizationRates":
        try:
            gpu = nvml().device_get_handle_by_index_v2(*arguments)
        except nvml().NvmlError:
            raise Failure(INVALID_DEVICE) from None
        rates = nvml().device_get_utilization_rates(gpu)
        return rates.gpu, rates.memory
    from cuda.bindings import driver

    code, *results = getattr(driver, name)(*arguments)
    if code:
        raise Failure(int(code))
    return tuple(results)
