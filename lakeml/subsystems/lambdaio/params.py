"""The config keys `sbpf.*`, and the cases that experiment=sbpf runs."""

from dataclasses import dataclass, field
from typing import NamedTuple

from lakeml.config.schema import check_names, check_range
from lakeml.errors import LakemlError
from lakeml.subsystems.lambdaio import abi
from lakeml.subsystems.lambdaio.drive import Drive

__all__ = ["SbpfConfig"]

APPLICATIONS = ("stats64", "stats32", "knn", "grep", "bitmap")
MODES = ("buffered", "direct", "mmap", "kernel", "device", "dispatched")
PARTS = ("modes", "pairs", "sweeps", "checks", "tpch")
# The states of the page cache. Output checks use a fourth, "dirty": overwritten and not flushed.
CACHES = ("cold", "half", "warm")


@dataclass(frozen=True)
class Stream:
    """One application's pass over a file of ``size`` bytes, in requests of ``buffer`` bytes."""

    application: str
    policy: str
    cache: str
    size: int
    buffer: int
    threads: int
    period: int
    length: int


@dataclass(frozen=True)
class Case:
    """Streams that start together, and the speed of the drive's cores."""

    streams: tuple[Stream, ...]
    speed: float


class StreamResult(NamedTuple):
    """A stream's duration, its share of calls on the device, and its output's SHA-256 if known."""

    seconds: float
    device_share: float
    digest: str = ""


@dataclass
class SbpfConfig:
    """The config keys `sbpf.*`, which conf/experiment/sbpf.yaml explains."""

    applications: list[str] = field(default_factory=lambda: list(APPLICATIONS))
    parts: list[str] = field(default_factory=lambda: list(PARTS))
    data_mib: int | None = None
    buffer_kib: int | None = None
    threads: int = 8
    period: int = abi.PERIOD
    length: int = abi.LENGTH
    drive: Drive = field(default_factory=Drive)
    host_cores: int = 8
    cache_share: float = 0.875
    sample_mib: int = 64
    scenarios: int = 2000
    folder: str | None = None
    slowdown: int | None = None

    def __post_init__(self) -> None:
        check_names("sbpf.applications", self.applications, APPLICATIONS)
        check_names("sbpf.parts", self.parts, PARTS)
        if len(set(self.applications)) < len(self.applications):
            raise LakemlError("sbpf.applications lists an application twice")
        check_range("sbpf.data_mib", self.data_mib, 1, 1 << 20)
        check_range("sbpf.buffer_kib", self.buffer_kib, 16, 16 << 10)
        if self.buffer_kib and self.buffer_kib % 16:
            raise LakemlError("sbpf.buffer_kib must be a multiple of 16")
        check_range("sbpf.threads", self.threads, 1, 128)
        check_range("sbpf.period", self.period, 1, 1 << 26)
        check_range("sbpf.length", self.length, 1, 1000)
        check_range("sbpf.host_cores", self.host_cores, 1, 1024)
        check_range("sbpf.cache_share", self.cache_share, 0, 1000)
        check_range("sbpf.sample_mib", self.sample_mib, 2, 1024)
        check_range("sbpf.slowdown", self.slowdown, 1, 1000)
        check_range("sbpf.scenarios", self.scenarios, 40, 100_000)

    @property
    def programs(self) -> list[str]:
        """The applications, and TPC-H query 6 if it is among the parts."""
        return self.applications + ["q6"] * ("tpch" in self.parts)

    def sizes(self, live: bool) -> tuple[int, int]:
        """Return the sizes of a file and of a request in bytes, for a live run or a simulation."""
        size = (self.data_mib or (25 if live else 16 << 10)) << 20
        buffer = (self.buffer_kib or (128 if live else 8 << 10)) << 10
        if not 8 <= size // buffer <= 1 << 17:
            raise LakemlError("sbpf.data_mib must hold from 8 to 131,072 times sbpf.buffer_kib")
        return size // buffer * buffer, buffer
