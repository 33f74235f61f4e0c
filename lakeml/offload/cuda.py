"""The low level: the CUDA driver's calls and NVML's, through NVIDIA's bindings."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

NO_DEVICE, INVALID_DEVICE, INVALID_HANDLE, NOT_SUPPORTED = 100, 101, 400, 801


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


_started = cache(lambda nvml: nvml.init_v2())


@contextmanager
def nvml() -> Iterator[Any]:
    """A container may lack the library, and under MIG it tells no utilisation."""
    from cuda.bindings import nvml

    try:
        _started(nvml)
        yield nvml
    except nvml.InvalidArgumentError as error:
        raise Failure(INVALID_DEVICE) from error
    except (nvml.NvmlError, RuntimeError) as error:
        raise Failure(NOT_SUPPORTED) from error


def call(name: str, *arguments: Any) -> tuple[object, ...]:
    if name == "nvmlDeviceGetUtilizationRates":
        with nvml() as it:
            rates = it.device_get_utilization_rates(it.device_get_handle_by_index_v2(*arguments))
        return rates.gpu, rates.memory
    if name == "cuModuleLoadData":  # It takes no length, and text must end in a NUL.
        arguments = (bytes(*arguments) + b"\0",)
    from cuda.bindings import driver

    code, *results = getattr(driver, name)(*arguments)
    if code:
        raise Failure(int(code))
    return tuple(results)
