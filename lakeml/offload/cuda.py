"""The worker's low-level calls: the CUDA driver's, by NVIDIA's bindings 12 or 13, and NVML's.

The bindings are optional. NVML is called directly, because only their latest releases cover it and
the PyTorch calls need it too.
"""

import ctypes
import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

NO_DEVICE, INVALID_DEVICE, INVALID_HANDLE, NOT_SUPPORTED = 100, 101, 400, 801
_STUB_LIBRARY, _DRIVER_MISMATCH = 34, 803
_NVML_INVALID_ARGUMENT, _NVML_INSUFFICIENT_SIZE = 2, 7
_DRIVER, _NVML = "libcuda.so.1", "libnvidia-ml.so.1"
_PCI_DEVICES = Path("/sys/bus/pci/devices")
_NVIDIA_VENDOR, _DISPLAY_CLASS = "0x10de", "0x03"


class Failure(Exception):
    """A CUDA error: ``code`` goes to the calling module, and ``reason`` to the user."""

    def __init__(self, code: int, reason: str = "") -> None:
        super().__init__(reason)
        self.code = code
        self.reason = reason


@cache
def _init_result() -> int | None:
    """Return what cuInit returns, or None if there is no driver."""
    try:
        return int(ctypes.CDLL(_DRIVER).cuInit(0))
    except OSError:
        return None


def exists() -> bool:
    """Return whether there is a CUDA driver with a GPU."""
    return _init_result() == 0


def _has_card() -> bool:
    """Return whether an NVIDIA GPU is on the PCI bus, with a driver or without."""
    for device in _PCI_DEVICES.glob("*"):
        with suppress(OSError):
            vendor, kind = ((device / name).read_text().strip() for name in ("vendor", "class"))
            if vendor == _NVIDIA_VENDOR and kind.startswith(_DISPLAY_CLASS):
                return True
    return False


def driver_version() -> tuple[int, int]:
    """Return the newest CUDA release that the driver supports. There must be a driver."""
    version = ctypes.c_int()
    ctypes.CDLL(_DRIVER).cuDriverGetVersion(ctypes.byref(version))
    return version.value // 1000, version.value % 1000 // 10


@cache
def driver_problem() -> str | None:
    """Return why the driver offers no GPU, or None if it offers one or the machine has none."""
    result, visible = _init_result(), os.environ.get("CUDA_VISIBLE_DEVICES")
    if result in (NO_DEVICE, INVALID_DEVICE) and visible is not None:
        return f"CUDA_VISIBLE_DEVICES is {visible!r}, which selects no GPU: unset or correct it"
    if result == 0 or (result in (None, NO_DEVICE, _STUB_LIBRARY) and not _has_card()):
        return None
    if result is None:
        return (
            f"this machine has an NVIDIA GPU, but {_DRIVER} does not load: "
            "install NVIDIA's driver, or give this container the GPU"
        )
    name = ctypes.c_char_p()
    ctypes.CDLL(_DRIVER).cuGetErrorName(result, ctypes.byref(name))
    remedy = {
        _STUB_LIBRARY: "take the CUDA toolkit's stubs folder out of LD_LIBRARY_PATH",
        _DRIVER_MISMATCH: "the driver's library and its kernel module differ, so reboot",
    }.get(result, "see whether `nvidia-smi` works, and NVIDIA's modules are built for this kernel")
    return f"cuInit failed with error {result} ({(name.value or b'unknown').decode()}): {remedy}"


@cache
def _nvml_library() -> ctypes.CDLL:
    library = ctypes.CDLL(_NVML)
    library.nvmlErrorString.restype = ctypes.c_char_p
    if code := library.nvmlInit_v2():
        raise Failure(NOT_SUPPORTED, f"nvmlInit_v2: {library.nvmlErrorString(code).decode()}")
    return library


def _nvml(name: str, *arguments: object, allowed: int = 0) -> None:
    """Call NVML. A container may lack the library, and under MIG it reports no utilisation."""
    try:
        library = _nvml_library()
        function = getattr(library, name)
    except (OSError, AttributeError) as error:
        raise Failure(NOT_SUPPORTED, str(error)) from error
    if (code := function(*arguments)) not in (0, allowed):
        raise Failure(
            INVALID_DEVICE if code == _NVML_INVALID_ARGUMENT else NOT_SUPPORTED,
            f"{name}: {library.nvmlErrorString(code).decode()}",
        )


class NvmlDevice:
    """A GPU as NVML sees it, chosen by its index or its UUID."""

    def __init__(self, key: int | str) -> None:
        self._handle = ctypes.c_void_p()
        if isinstance(key, str):
            _nvml("nvmlDeviceGetHandleByUUID", key.encode(), ctypes.byref(self._handle))
        elif key >> 32:
            raise Failure(INVALID_DEVICE)
        else:
            _nvml("nvmlDeviceGetHandleByIndex_v2", ctypes.c_uint(key), ctypes.byref(self._handle))

    def utilization(self) -> tuple[int, int]:
        """Return the percentages of time in which kernels ran, and in which memory was accessed."""
        rates = (ctypes.c_uint * 2)()
        _nvml("nvmlDeviceGetUtilizationRates", self._handle, rates)
        return rates[0], rates[1]

    def process_count(self) -> int:
        """Count the processes that have a compute context on this GPU."""
        count, name = ctypes.c_uint(0), "nvmlDeviceGetComputeRunningProcesses_v3"
        _nvml(name, self._handle, ctypes.byref(count), None, allowed=_NVML_INSUFFICIENT_SIZE)
        return count.value


def _bindings_remedy() -> str:
    return f"run `pip install 'cuda-bindings=={driver_version()[0]}.*'` in lakeml's environment"


def call(name: str, *arguments: Any) -> tuple[object, ...]:
    """Call a function of the CUDA driver or NVML by name, and return its results."""
    if name == "nvmlDeviceGetUtilizationRates":
        return NvmlDevice(*arguments).utilization()
    if name == "cuModuleLoadData":  # It takes no length, and text must end in a NUL.
        arguments = (bytes(*arguments) + b"\0",)
    try:
        from cuda.bindings import driver
    except ImportError as error:
        reason = f"the CUDA driver's calls need NVIDIA's bindings ({error}): {_bindings_remedy()}"
        raise Failure(NOT_SUPPORTED, reason) from error
    try:
        code, *results = getattr(driver, name)(*arguments)
    except RuntimeError as error:  # The bindings did not find the function in this driver.
        reason = f"NVIDIA's bindings do not fit this driver ({error}): {_bindings_remedy()}"
        raise Failure(NOT_SUPPORTED, reason) from error
    if code:
        raise Failure(int(code))
    return tuple(results)
