"""The disks that a workload or a mirror runs on: the user's, or else stand-ins."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from lakeml.errors import LakemlError
from lakeml.subsystems.blockio import replayer
from lakeml.subsystems.blockio.params import DiskConfig
from lakeml.target.kernel import Kernel
from lakeml.target.parameters import Parameters

_PARAMETERS = Parameters("standin")
# An emulated CPU submits a few thousand requests a second, and LAKE's workloads have 30,000.
_EMULATED_SLOWDOWN = 100
_STANDIN_MIB = 256 << 10


@dataclass(frozen=True)
class Disks:
    paths: list[str]
    capacity: int  # The smallest one's, in bytes.
    writable: bool
    # How many times slower than a real drive they are. Workloads are slowed to match.
    slowdown: int
    source: str


def slowdown_on(kernel: Kernel, config: DiskConfig) -> int:
    emulated = kernel.machine.source == "emulated" and not config.paths
    return config.slowdown or (_EMULATED_SLOWDOWN if emulated else 1)


def standin_settings(
    count: int, slowdown: int, seed: int, mib: int | None, steady_mbps: tuple[int, int] = (0, 0)
) -> dict[str, str]:
    """With ``mib``, the disks are that large and keep their data. With the bandwidths of their
    media and their link, they never stall.
    """
    values = {"mib": mib or _STANDIN_MIB, "stores": int(bool(mib)), "slowdown": slowdown}
    values |= dict(zip(("media_mbps", "link_mbps"), steady_mbps, strict=True))
    values |= {"seed": seed % 2**32, "disks": count}
    return _PARAMETERS.settings(**values)


def standin_source(kernel: Kernel) -> str:
    return "emulated" if kernel.machine.source == "emulated" else "virtualized"


def standin_paths(kernel: Kernel, count: int) -> list[str]:
    """Loads the modules, and fails if stand-ins exist already."""
    kernel.load_modules("lakeml_standin")
    if int(_PARAMETERS.read(kernel, "disks")[0]):
        raise LakemlError("the stand-in disks are in use: end that command, or its mirror")
    return [f"/dev/standin{index}" for index in range(count)]


@contextmanager
def open_disks(
    kernel: Kernel, config: DiskConfig, count: int, seed: int, mib: int | None = None
) -> Iterator[Disks]:
    slowdown = slowdown_on(kernel, config)
    if config.paths:
        if len(config.paths) != count:
            raise LakemlError(f"disk.paths names {len(config.paths)} disks, and this takes {count}")
        capacity = min(replayer.capacity(kernel, path, config.write) for path in config.paths)
        yield Disks(config.paths, capacity, config.write, slowdown, kernel.machine.source)
        return
    paths = standin_paths(kernel, count)
    with kernel.settings(standin_settings(count, slowdown, seed, mib)):
        yield Disks(paths, (mib or _STANDIN_MIB) << 20, True, slowdown, standin_source(kernel))
