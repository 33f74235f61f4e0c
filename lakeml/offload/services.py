"""A kernel's services and its worker: their status, their settings, and policies in eBPF."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from lakeml.debian import toolsets
from lakeml.errors import LakemlError, check_known
from lakeml.kernel.abi import Ioctl, decode_name
from lakeml.kernel.build import KMOD
from lakeml.offload import abi
from lakeml.offload.options import ServiceSettings
from lakeml.system.files import run_tool, temporary_folder
from lakeml.target.kernel import Kernel

_MAX_OBJECT = 16 << 20


@dataclass(frozen=True)
class WorkerStatus:
    """The kernel's worker, and the counters of its channel."""

    device: str  # Empty if there is no worker.
    pid: int
    channel: str
    region: int
    used: int
    in_flight: int
    utilization: float
    calls: int
    timeouts: int
    dropped: int

    @classmethod
    def unpack(cls, data: bytes) -> "WorkerStatus":
        """Parse a ``struct lakeml_worker_info``."""
        device, pid, channel, region, used, in_flight, usage, *counts = abi.WORKER_INFO.unpack(data)
        name = abi.Channel(channel).name.lower()
        return cls(decode_name(device), pid, name, region, used, in_flight, usage / 1e6, *counts)


@dataclass(frozen=True)
class Service:
    """A service's settings, and how many rows each side has handled."""

    name: str
    settings: ServiceSettings
    threshold: int | None  # None if the worker was faster at no batch size.
    program: int | None
    uses_model: bool
    rows: dict[str, int]
    fallbacks: int


def status(kernel: Kernel) -> tuple[WorkerStatus, dict[str, Service]]:
    """Return the worker's status, and each service by name."""
    size, data = 1 << 14, b""
    while size > len(data):
        size, data = kernel.slots.ioctl(Ioctl.SERVICES, "scratch", out_size=size)
    by_name, start = {}, abi.WORKER_INFO.size
    for name, settings, threshold, program, uses, *rows, fallbacks in abi.SERVICE_INFO.iter_unpack(
        data[start:size]
    ):
        sides = dict(zip(("none", "engine", "worker"), rows, strict=True))
        state = (None if threshold == abi.NEVER else threshold, program or None, bool(uses), sides)
        service = Service(decode_name(name), ServiceSettings.unpack(settings), *state, fallbacks)
        by_name[service.name] = service
    return WorkerStatus.unpack(data[:start]), by_name


def find(kernel: Kernel, name: str) -> Service:
    """Return the service with this name, or raise with a suggestion."""
    by_name = status(kernel)[1]
    check_known("service", name, by_name)
    return by_name[name]


def configure(kernel: Kernel, name: str, settings: ServiceSettings) -> None:
    """Replace a service's settings."""
    kernel.slots.ioctl(Ioctl.SERVICE, name, settings.pack())


@contextmanager
def configured(kernel: Kernel, name: str, settings: ServiceSettings) -> Iterator[None]:
    """Apply a service's settings for a `with` block, and then restore the previous ones."""
    before = find(kernel, name).settings
    configure(kernel, name, settings)
    with kernel.finally_calling(lambda: configure(kernel, name, before)):
        yield


def _read_or_compile(path: Path) -> bytes:
    if path.stat().st_size > _MAX_OBJECT:
        raise LakemlError(f"it is oversized: the limit is {_MAX_OBJECT >> 20} MiB")
    if path.suffix != ".c":
        return path.read_bytes()
    with temporary_folder() as folder:
        built = folder / "policy.o"
        run_tool(
            *(toolsets.clang(), "-target", "bpf", "-O2", "-g", f"-I{KMOD}/uapi", "-include"),
            *("lakeml_policy.h", "-c", path.absolute(), "-o", built),
            failure="clang does not compile it: see its output above",
        )
        return built.read_bytes()


def install(kernel: Kernel, name: str, program: Path | None) -> None:
    """Give a service an eBPF policy from a C or object file. None removes the policy."""
    if not program:
        kernel.slots.ioctl(Ioctl.PROGRAM, name, arg=abi.NEVER)
        return
    try:
        kernel.slots.install_policy(name, _read_or_compile(program))
    except LakemlError as error:
        raise type(error)(f"{program}: {error}", log=error.log) from error
