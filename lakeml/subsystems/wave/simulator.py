"""Requests through native/simulator.c."""

import errno
from dataclasses import asdict, dataclass

import numpy as np

from lakeml.engine.buffers import pointer
from lakeml.errors import LakemlError
from lakeml.subsystems.wave._native import ffi, lib
from lakeml.subsystems.wave.costs import Costs
from lakeml.subsystems.wave.policies import Scheduler

GET, RANGE = 0, 1
_HALVINGS = 10


@dataclass(frozen=True)
class Requests:
    """The gaps between them have a mean of 1, so the same ones serve every rate."""

    gaps: np.ndarray
    service_ns: np.ndarray
    tags: np.ndarray  # A row of policies.FEATURES for each.

    @property
    def is_get(self) -> np.ndarray:
        return np.asarray(self.tags[:, 1] == GET)


@dataclass(frozen=True)
class Machine:
    cpus: int
    costs: Costs
    workers: int = 200
    batch_threads: int = 0


@dataclass(frozen=True)
class Outcome:
    latency_us: np.ndarray
    is_get: np.ndarray
    batch_share: float
    # From one request's end to the next one's start, where there was no lack of them.
    switch_ns: float
    preemptions: int

    def p99_us(self, of_gets: bool = True) -> float:
        return float(np.percentile(self.latency_us[self.is_get == of_gets], 99))


def simulate(
    machine: Machine, scheduler: Scheduler, requests: Requests, rate: float, at_least_ns: int = 0
) -> Outcome:
    arrivals = np.cumsum(requests.gaps) * 1e9 / rate
    rows = np.column_stack([arrivals, requests.service_ns, requests.tags]).astype(np.uint64, "C")
    world = ffi.new("struct wave_world *", asdict(machine) | {"at_least_ns": at_least_ns})
    done = np.zeros(len(rows), np.uint64)
    given = ffi.from_buffer("struct wave_request[]", rows)
    result = lib.wave_simulate(world, scheduler.c, given, len(rows), pointer(done))
    scheduler.check()
    if result == -errno.ENOMEM:
        raise MemoryError
    if result:
        raise LakemlError("the policy leaves some requests unserved for ever: give them a turn")
    return Outcome(
        (done - rows[:, 0]) / 1000,
        requests.is_get,
        world.batch_ns / (machine.cpus * world.end_ns),
        world.switch_ns / max(world.switches, 1),
        world.preemptions,
    )


def saturation(machine: Machine, scheduler: Scheduler, requests: Requests, tail_us: float) -> float:
    """The most requests a second that can be kept up, with 99% of the GETs answered in time."""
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
