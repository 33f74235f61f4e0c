"""Runs requests through the event simulator in native/simulator.c."""

import errno
from dataclasses import asdict, dataclass

import numpy as np

from lakeml.engine.buffers import pointer
from lakeml.errors import LakemlError
from lakeml.report.results import Metric, metrics
from lakeml.subsystems.wave._native import ffi, lib
from lakeml.subsystems.wave.costs import Costs
from lakeml.subsystems.wave.policies import Scheduler

GET, RANGE = 0, 1
_HALVINGS = 10


@dataclass(frozen=True)
class Requests:
    """A stream of requests. The gaps between arrivals have a mean of 1, to be scaled to a rate."""

    gaps: np.ndarray
    service_ns: np.ndarray
    tags: np.ndarray  # A row of policies.FEATURES for each.

    @property
    def is_get(self) -> np.ndarray:
        return np.asarray(self.tags[:, 1] == GET)


@dataclass(frozen=True)
class Machine:
    """A simulated host. Its batch threads have no SLO, and use whatever CPU time is left."""

    cpus: int
    costs: Costs
    workers: int = 200
    batch_threads: int = 0


@dataclass(frozen=True)
class Outcome:
    """The latency of each request in a run, and what else the simulator has counted."""

    latency_us: np.ndarray
    is_get: np.ndarray
    batch_share: float = 0
    # The mean time from one request's end to the next one's start, while requests were waiting.
    switch_ns: float = 0
    preemptions: int = 0

    def p99_us(self, of_gets: bool = True) -> float:
        """Return the 99th percentile of the latency of GETs, or else of RANGEs."""
        return float(np.percentile(self.latency_us[self.is_get == of_gets], 99))

    def metrics(self) -> list[Metric]:
        tails = {"get_p99": self.p99_us(), "range_p99": self.p99_us(of_gets=False)}
        return metrics("us", **tails, mean=float(self.latency_us.mean()))


def simulate(
    machine: Machine, scheduler: Scheduler, requests: Requests, rate: float, at_least_ns: int = 0
) -> Outcome:
    """Serve requests that arrive at ``rate`` per second, and return their latencies."""
    arrivals = np.cumsum(requests.gaps) * 1e9 / rate
    rows = np.column_stack([arrivals, requests.service_ns, requests.tags]).astype(np.uint64, "C")
    world = ffi.new("struct wave_world *", asdict(machine) | {"at_least_ns": at_least_ns})
    done = np.zeros(len(rows), np.uint64)
    as_structs = ffi.from_buffer("struct wave_request[]", rows)
    result = lib.wave_simulate(world, scheduler.c, as_structs, len(rows), pointer(done))
    scheduler.check()
    if result == -errno.ENOMEM:
        raise MemoryError
    if result:
        raise LakemlError("the policy leaves some requests unserved for ever: serve every queue")
    return Outcome(
        (done - rows[:, 0]) / 1000,
        requests.is_get,
        world.batch_ns / (machine.cpus * world.end_ns),
        world.switch_ns / max(world.switches, 1),
        world.preemptions,
    )


def saturation(machine: Machine, scheduler: Scheduler, requests: Requests, tail_us: float) -> float:
    """Return the highest sustainable rate at which 99% of the GETs take at most ``tail_us``."""
    ideal = machine.cpus * 1e9 / requests.service_ns.mean()
    # A policy that puts GETs first keeps their tail short even while the rest pile up.
    ends = np.cumsum(requests.gaps) / ideal
    ends += simulate(machine, scheduler, requests, ideal).latency_us / 1e6
    low, high = 0.0, min(ideal, len(ends) / ends.max())
    for _ in range(_HALVINGS):
        rate = (low + high) / 2
        holds = simulate(machine, scheduler, requests, rate).p99_us() <= tail_us
        low, high = (rate, high) if holds else (low, rate)
    return low
