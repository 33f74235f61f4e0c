"""Stand-in disks: block devices of lakeml_standin.ko that imitate an SSD's latency."""

from dataclasses import dataclass

from lakeml.errors import LakemlError
from lakeml.target.kernel import Kernel
from lakeml.target.parameters import ModuleParameters, parameter

# The size of a stand-in that keeps no data.
DEFAULT_MIB = 256 << 10
# An emulated CPU submits a few thousand requests per second, and LAKE's workloads have 30,000.
_EMULATED_SLOWDOWN = 100


@dataclass(frozen=True)
class _Parameters(ModuleParameters):
    module = "lakeml_standin"

    mib: int | None = parameter("The size of each disk.")
    stores: int | None = parameter("1 if the disks keep what is written to them.")
    slowdown: int | None = parameter("How many times slower than a real drive they are.")
    media_mbps: int | None = parameter("The steady bandwidth of their media, or 0.")
    link_mbps: int | None = parameter("The steady bandwidth of their link, or 0.")
    seed: int | None = parameter("The seed of their stalls.")
    # Last, because writing it creates the disks.
    disks: int | None = parameter("How many there are.")


@dataclass(frozen=True)
class Standin:
    """A kind of stand-in disk.

    Attributes:
        mib: Its size. With None, it is large and keeps no data.
        seed: The seed of its stalls.
        slowdown: How many times slower than a real drive it is.
        steady_mbps: The bandwidths of its media and its link. With these, it never stalls.
    """

    mib: int | None
    seed: int = 0
    slowdown: int = 1
    steady_mbps: tuple[int, int] = (0, 0)

    def settings(self, count: int) -> dict[str, str]:
        """Return the module parameters that create ``count`` disks of this kind."""
        size, stores = self.mib or DEFAULT_MIB, int(bool(self.mib))
        timing = (self.slowdown, *self.steady_mbps, self.seed % 2**32)
        return _Parameters(size, stores, *timing, count).sysfs()


def standin_slowdown(kernel: Kernel) -> int:
    """Return how many times slower than a real drive a stand-in must be for this machine's CPU."""
    return _EMULATED_SLOWDOWN if kernel.machine.source == "emulated" else 1


def standin_source(source: str) -> str:
    """Return the `source` of results from a stand-in disk, given that of the machine."""
    return "virtualized" if source == "measured" else source


def standin_paths(kernel: Kernel, count: int) -> list[str]:
    """Load the module, and return the paths that new stand-ins will have. Raise if any exist."""
    kernel.modules.load(_Parameters.module)
    if int(kernel.programs.run("cat", _Parameters.path("disks"))):
        raise LakemlError("the stand-in disks are in use: end that command, or its mirror")
    return [f"/dev/standin{index}" for index in range(count)]
