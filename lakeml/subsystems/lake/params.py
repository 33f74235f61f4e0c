"""The config sections of LAKE's experiments. Their files in conf/ explain each key."""

import re
from dataclasses import dataclass, field

from lakeml.config.schema import check_names, check_range
from lakeml.errors import LakemlError
from lakeml.offload import abi
from lakeml.offload.options import ServiceSettings, WorkerConfig

__all__ = [
    "CIPHERS",
    "ChannelsConfig",
    "ContentionConfig",
    "CrossoverConfig",
    "EncryptionConfig",
    "MalwareConfig",
    "WorkerConfig",
]

APPLICATIONS = ("mllb", "kml", "linnos", "linnos+1", "linnos+2", "kleio", "knn", "aes-gcm")
CHANNELS = ("ring", "device", "signal", "netlink")
CIPHERS = ("kernel", "generic", "worker", "worker+kernel")


def width_of(application: str) -> int | None:
    """Return the N of an application `wideN`, which is LinnOS+2 with N units in each layer."""
    match = re.fullmatch(r"wide(\d{1,9})", application, re.ASCII)
    return int(match[1]) if match else None


def _check_applications(key: str, names: list[str]) -> None:
    known = [*APPLICATIONS, "wide512", *(name for name in names if width_of(name) is not None)]
    check_names(key, names, known)
    for name in names:
        check_range(f"{key}: the width of {name}", width_of(name), 1, 2800)


@dataclass
class CrossoverConfig:
    """The keys ``crossover.*``."""

    applications: list[str] = field(default_factory=lambda: list(APPLICATIONS))
    features: list[int] = field(default_factory=list)
    max_batch: int | None = None
    references: int | None = None
    queries: int | None = None
    samples: int | None = None
    busy_percent: int = 101

    def __post_init__(self) -> None:
        _check_applications("crossover.applications", self.applications)
        for count in self.features:
            check_range("crossover.features", count, 1, 4096)
        check_range("crossover.max_batch", self.max_batch, 1, abi.MAX_BATCH)
        check_range("crossover.references", self.references, 16, 1 << 18)
        check_range("crossover.queries", self.queries, 1, 1 << 16)
        check_range("crossover.samples", self.samples, 1, 1000)
        check_range("crossover.busy_percent", self.busy_percent, 1, 101)


@dataclass
class ChannelsConfig:
    """The keys ``channels.*``."""

    names: list[str] = field(default_factory=lambda: list(CHANNELS))
    calls: int | None = None
    samples: int = 9

    def __post_init__(self) -> None:
        check_names("channels.names", self.names, CHANNELS)
        check_range("channels.calls", self.calls, 1, 100_000)
        check_range("channels.samples", self.samples, 1, 1000)


@dataclass
class ContentionConfig:
    """The keys ``contention.*``."""

    application: str = "knn"
    batch: int = 16
    references: int = 4096
    threshold: int = 0
    busy_percent: int = 25
    phase_seconds: float = 2
    cycles: int = 2

    def __post_init__(self) -> None:
        _check_applications("contention.application", [self.application])
        check_range("contention.batch", self.batch, 1, abi.MAX_BATCH)
        check_range("contention.references", self.references, 16, 1 << 18)
        check_range("contention.phase_seconds", self.phase_seconds, 0.2, 15)
        check_range("contention.cycles", self.cycles, 1, 10)
        ServiceSettings(
            threshold=self.threshold, busy_percent=self.busy_percent
        )  # Checks their ranges.

    @property
    def phase_ns(self) -> int:
        """The length of a phase in nanoseconds."""
        return round(self.phase_seconds * 1e9)


@dataclass
class EncryptionConfig:
    """The keys ``encryption.*``."""

    policies: list[str] = field(default_factory=lambda: list(CIPHERS))
    block_kib: list[int] = field(default_factory=lambda: [4, 64, 2048])
    mib: int | None = None
    batch: int = 64

    def __post_init__(self) -> None:
        check_names("encryption.policies", self.policies, CIPHERS)
        if not self.block_kib or not set(self.block_kib) <= {4 << shift for shift in range(11)}:
            raise LakemlError("encryption.block_kib takes powers of two from 4 to 4,096")
        check_range("encryption.mib", self.mib, 1, 16 << 10)
        check_range("encryption.batch", self.batch, 1, abi.MAX_BATCH)


@dataclass
class MalwareConfig:
    """The keys ``malware.*``."""

    neighbours: int = 16
    windows: int = 8
    folds: int = 4

    def __post_init__(self) -> None:
        check_range("malware.neighbours", self.neighbours, 1, 64)
        check_range("malware.windows", self.windows, 1, 10_000)
        check_range("malware.folds", self.folds, 2, 100)


@dataclass
class SyscallsConfig:
    """The keys ``syscalls.*``."""

    window: int = 256
    prefixes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        check_range("syscalls.window", self.window, 8, 60_000)
        if len(self.prefixes) > 16 or not all(
            0 < len(text.encode()) < 16 for text in self.prefixes
        ):
            raise LakemlError("syscalls.prefixes takes up to 16 prefixes of 1 to 15 bytes")


@dataclass
class ProgramsConfig:
    """The keys ``programs.*``."""

    rounds: int = 6

    def __post_init__(self) -> None:
        check_range("programs.rounds", self.rounds, 1, 1000)
