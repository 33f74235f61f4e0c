"""The module's cost model for one file and one program, in this process."""

from lakeml.subsystems.lambdaio import abi
from lakeml.subsystems.lambdaio._native import ffi, lib

FEATURES = ["host_io", "host_compute", "device_io", "device_compute"]
FEATURES += ["margin", "cached", "is_write", "load"]


class Profile:
    def __init__(self, period: int = abi.PERIOD, length: int = abi.LENGTH) -> None:
        self._profile = ffi.gc(lib.lakeml_profile_new(period, length), lib.lakeml_profile_free)
        self._features = ffi.new("long long[]", len(FEATURES))

    def choose(self, size: int, uncached: int, write: bool, load: float) -> tuple[abi.Side, bool]:
        """``load`` is the requests in flight for each core of the device.

        Returns the side, and whether to time the request and ``learn`` from it.
        """
        side = lib.lakeml_profile_choose(
            self._profile, size, uncached, write, int(16 * load), self._features
        )
        return abi.Side(abs(side)), side < 0

    @property
    def features(self) -> list[int]:
        """Of the last choice."""
        return list(self._features)

    def learn(self, side: abi.Side, size: int, uncached: int, io_ns: int, compute_ns: int) -> None:
        lib.lakeml_profile_learn(self._profile, side, size, uncached, max(io_ns, 0), compute_ns)
