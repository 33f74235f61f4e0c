"""A kernel's services and its worker: their status, their settings, and policies in eBPF."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from lakeml.debian import toolsets
from lakeml.errors import LakemlError, suggest
from lakeml.kernel.abi import Ioctl
from lakeml.kernel.build import KMOD
from lakeml.offload import abi
from lakeml.offload.options import Settings
from lakeml.system.files import run_tool, temporary_folder
from lakeml.target.kernel import Kernel

_MAX_OBJECT = 16 << 20


def _text(name: bytes) -> str:
    return name.partition(b"\0")[0].decode(errors="replace")


@dataclass(frozen=True)
class WorkerStatus:
    device: str  # Empty if there is none.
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
        device, pid, channel, region, used, flying, usage, *counts = abi.WORKER_INFO.unpack(data)
        name = abi.Channel(channel).name.lower()
        return cls(_text(device), pid, name, region, used, flying, usage / 1e6, *counts)


@dataclass(frozen=True)
class Service:
    name: str
    settings: Settings
    threshold: int | None  # None if the worker has won at no size.
    program: int | None
    uses_model: bool
    rows: dict[str, int]
    fallbacks: int


def status(kernel: Kernel) -> tuple[WorkerStatus, dict[str, Service]]:
    size, data = 1 << 14, b""
    while size > len(data):
        size, data = kernel.slots.ioctl(Ioctl.SERVICES, "scratch", out_size=size)
    found, start = {}, abi.WORKER_INFO.size
    for name, settings, least, program, uses, *rows, fallbacks in abi.SERVICE_INFO.iter_unpack(
        data[start:size]
    ):
        sides = dict(zip(("none", "engine", "worker"), rows, strict=True))
        facts = (None if least == abi.NEVER else least, program or None, bool(uses), sides)
        found[_text(name)] = Service(_text(name), Settings.unpack(settings), *facts, fallbacks)
    return WorkerStatus.unpack(data[:start]), found


def named(kernel: Kernel, name: str) -> Service:
    found = status(kernel)[1]
    if name not in found:
        raise LakemlError(f"there is no service {name!r}: {suggest(name, found)}")
    return found[name]


def configure(kernel: Kernel, name: str, settings: Settings) -> None:
    kernel.slots.ioctl(Ioctl.SERVICE, name, settings.pack())


@contextmanager
def configured(kernel: Kernel, name: str, settings: Settings) -> Iterator[None]:
    before = named(kernel, name).settings
    configure(kernel, name, settings)
    try:
        yield
    finally:
        if kernel.is_connected:
            configure(kernel, name, before)


def _object_of(path: Path) -> bytes:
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
    """C or an object file. None removes it."""
    if not program:
        kernel.slots.ioctl(Ioctl.PROGRAM, name, arg=abi.NEVER)
        return
    try:
        kernel.slots.install_policy(name, _object_of(program))
    except LakemlError as error:
        raise type(error)(f"{program}: {error}", log=error.log) from error
