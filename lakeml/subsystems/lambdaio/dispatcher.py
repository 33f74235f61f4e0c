"""The module's cost model for one file and one program, in this process."""

from collections.abc import Sequence
from typing import NamedTuple

from lakeml.subsystems.lambdaio import abi
from lakeml.subsystems.lambdaio._native import ffi, lib

FEATURES = ["host_io", "host_compute", "device_io", "device_compute"]
FEATURES += ["margin", "cached", "is_write", "in_flight", "cores"]


class Request(NamedTuple):
    size: int
    uncached: int
    write: bool
    in_flight: int
    cores: int


class Profile:
    def __init__(self, period: int = abi.PERIOD, length: int = abi.LENGTH) -> None:
        self._profile = ffi.gc(lib.lakeml_profile_new(period, length), lib.lakeml_profile_free)
        self._features = ffi.new("long long[]", len(FEATURES))

    def choose(self, request: Request) -> tuple[abi.Side, bool]:
        """The side, and whether to time the request and ``learn`` from it."""
        side = lib.lakeml_profile_choose(self._profile, request, self._features)
        return abi.Side(abs(side)), side < 0

    @property
    def features(self) -> list[int]:
        """Of the last choice."""
        return list(self._features)

    def learn(
        self,
        request: Request,
        side: abi.Side,
        ns: float,
        compute_ns: float,
        busy_ns: Sequence[float],
    ) -> None:
        """``busy_ns`` is the drive's account of itself, for the host's side and for its own."""
        times = [max(int(each), 0) for each in (ns - compute_ns, compute_ns, *busy_ns)]
        lib.lakeml_profile_learn(self._profile, request, side, times)
