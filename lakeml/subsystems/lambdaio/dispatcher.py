"""The kernel module's dispatcher, called in this process."""

from collections.abc import Sequence
from typing import NamedTuple

from lakeml.subsystems.lambdaio import abi
from lakeml.subsystems.lambdaio._native import ffi, lib

FEATURES = ["host_io", "host_compute", "device_io", "device_compute"]
FEATURES += ["margin", "cached", "is_write", "in_flight", "cores"]


class Request(NamedTuple):
    """A λ call as the dispatcher sees it. ``size`` and ``uncached`` are in bytes."""

    size: int
    uncached: int
    write: bool
    in_flight: int
    cores: int


class Profile:
    """The dispatcher's timings and cost model for one program on one file."""

    def __init__(self, period: int = abi.PERIOD, length: int = abi.LENGTH) -> None:
        self._profile = ffi.gc(lib.lakeml_profile_new(period, length), lib.lakeml_profile_free)
        self._features = ffi.new("long long[]", len(FEATURES))

    def choose(self, request: Request) -> tuple[abi.Side, bool]:
        """Return the side to run on, and whether to time the request and pass it to ``learn``."""
        side = lib.lakeml_profile_choose(self._profile, request, self._features)
        return abi.Side(abs(side)), side < 0

    @property
    def features(self) -> list[int]:
        """The feature vector of the last choice, in the order of ``FEATURES``."""
        return list(self._features)

    def learn(
        self,
        request: Request,
        side: abi.Side,
        ns: float,
        compute_ns: float,
        busy_ns: Sequence[float],
    ) -> None:
        """Record a request's times. ``busy_ns`` is the drive's busy time for it, on each side."""
        times = [max(int(time), 0) for time in (ns - compute_ns, compute_ns, *busy_ns)]
        lib.lakeml_profile_learn(self._profile, request, side, times)
