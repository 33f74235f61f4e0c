"""The disks that a workload or a mirror runs on: the user's, or else stand-ins."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from lakeml.errors import LakemlError
from lakeml.subsystems.blockio import replayer
from lakeml.subsystems.blockio.params import DiskConfig
from lakeml.target.kernel import Kernel
from lakeml.target.standins import (
    DEFAULT_MIB,
    Standin,
    standin_paths,
    standin_slowdown,
    standin_source,
)


@dataclass(frozen=True)
class Disks:
    """The open disks of a run, and the `source` column of results that are measured on them."""

    paths: list[str]
    capacity: int  # The smallest one's, in bytes.
    writable: bool
    # How many times slower than a real drive they are. Workloads are slowed to match.
    slowdown: int
    source: str


def slowdown_on(kernel: Kernel, config: DiskConfig) -> int:
    """Return disk.slowdown, or its default for these disks on this machine."""
    return config.slowdown or (1 if config.paths else standin_slowdown(kernel))


@contextmanager
def open_disks(
    kernel: Kernel, config: DiskConfig, count: int, seed: int, mib: int | None = None
) -> Iterator[Disks]:
    """Yield the disks of disk.paths, or else ``count`` temporary stand-in disks."""
    slowdown = slowdown_on(kernel, config)
    if config.paths:
        if len(config.paths) != count:
            raise LakemlError(f"disk.paths names {len(config.paths)} disks, and this takes {count}")
        capacity = min(replayer.capacity(kernel, path, config.write) for path in config.paths)
        yield Disks(config.paths, capacity, config.write, slowdown, kernel.machine.source)
        return
    paths = standin_paths(kernel, count)
    with kernel.settings.applied(Standin(mib, seed, slowdown).settings(count)):
        yield Disks(
            paths, (mib or DEFAULT_MIB) << 20, True, slowdown, standin_source(kernel.machine.source)
        )
