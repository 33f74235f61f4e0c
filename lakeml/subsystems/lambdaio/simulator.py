"""A discrete-event simulator of a host and a drive, which runs the module's own dispatcher.

Requests in flight share the drive equally, and its media and link transfers never overlap. That
fits the paper, whose buffered reads run at 1.8 GB/s, which is near 1 / (1/3.52 + 1/3.22).
"""

import heapq
import itertools
import math
from collections import OrderedDict, deque
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from lakeml.subsystems.lambdaio.abi import Side
from lakeml.subsystems.lambdaio.dispatcher import Profile, Request
from lakeml.subsystems.lambdaio.drive import Drive
from lakeml.subsystems.lambdaio.params import Stream, StreamResult

# Takes the dispatcher's features and the cost model's side. Returns the side to use.
Decider = Callable[[list[int], Side], Side]


@dataclass(frozen=True)
class Cost:
    """Samples of an application's CPU seconds per byte: in each host mode, and for sBPF alone."""

    host: dict[str, list[float]]
    sbpf: list[float]
    # The bytes that cross the link for each byte of the file, if the device computes.
    link_ratio: float
    writes: bool
    # The time that the application then spends on the output, in any mode.
    postprocessing: float = 0


# A thread yields what it waits for: some seconds of a resource, or with None a core of the device.
_Thread = Generator[tuple["_Resource", float] | None, None, None]


@dataclass
class _Resource:
    """A processor-sharing resource: its users share ``units`` equally, and get at most one each."""

    units: float
    served: float = 0
    users: list[tuple[float, int, _Thread]] = field(default_factory=list)

    @property
    def rate(self) -> float:
        return min(1, self.units / len(self.users)) if self.users else 0

    @property
    def time_to_next_finish(self) -> float:
        return max(self.users[0][0] - self.served, 0) / self.rate if self.users else math.inf


@dataclass
class _File:
    stream: Stream
    cost: Cost
    profile: Profile
    requests: "itertools.count[int]" = field(default_factory=itertools.count)
    on_device: int = 0
    end: float = 0

    @property
    def count(self) -> int:
        return self.stream.size // self.stream.buffer


class Simulation:
    """One simulated run.

    Under the policy lakeml, ``decide`` chooses the side of each request, and each such choice takes
    ``inference_s`` seconds of a core of the host.
    """

    def __init__(
        self, drive: Drive, host_cores: int, decide: Decider | None = None, inference_s: float = 0
    ) -> None:
        self._drive, self._decide, self._inference_s = drive, decide, inference_s
        self._bus, self._host, self._delay = map(_Resource, (1, host_cores, math.inf))
        self._now, self._in_flight, self._order = 0.0, 0, itertools.count()
        self._free_cores = drive.cores
        self._waiting: deque[_Thread] = deque()
        self._ready: deque[_Thread] = deque()
        # The cached share of each request's range, the least recently used first.
        self._cache: OrderedDict[tuple[str, int], float] = OrderedDict()
        self._cache_capacity = math.inf
        # The compute time of the request that has just ended, in seconds.
        self._compute_time = 0.0

    def _on_host(self, file: _File, index: int, uncached: float, mode: str) -> _Thread:
        """Serve a request on the host. A write takes the same steps as a read."""
        stream, rates, drive = file.stream, file.cost.host[mode], self._drive
        if uncached:
            yield self._bus, uncached / 1e9 * (1 / drive.media_gbps + 1 / drive.link_gbps)
        started = self._now
        yield self._host, stream.buffer * rates[index % len(rates)]
        self._compute_time = self._now - started
        if mode != "direct":
            self._cache[stream.application, index] = 1
            self._cache.move_to_end((stream.application, index))
            if len(self._cache) > self._cache_capacity:
                self._cache.popitem(last=False)

    def _on_device(self, file: _File, index: int) -> _Thread:
        size, cost, drive = file.stream.buffer, file.cost, self._drive
        computing = size * cost.sbpf[index % len(cost.sbpf)] / drive.speed
        steps = [(self._bus, size / 1e9 / drive.media_gbps), (self._delay, computing)]
        steps.append((self._bus, size * cost.link_ratio / 1e9 / drive.link_gbps))
        yield from reversed(steps) if cost.writes else steps
        self._compute_time = computing
        file.on_device += 1
        if self._waiting:
            self._ready.append(self._waiting.popleft())
        else:
            self._free_cores += 1

    def _choose(self, file: _File, request: Request) -> tuple[Side, bool]:
        policy = file.stream.policy
        if policy not in ("dispatched", "lakeml"):
            return Side.DEVICE if policy == "device" else Side.KERNEL, False
        side, profiled = file.profile.choose(request)
        if self._decide and policy == "lakeml" and not profiled:
            side = self._decide(file.profile.features, side)
        return side, profiled

    def _thread(self, file: _File, start: float) -> _Thread:
        stream, cost, drive = file.stream, file.cost, self._drive
        mode = stream.policy if stream.policy in cost.host else "kernel"
        # The dispatcher counts bytes of input, which for a write are not the file's.
        size = max(int(stream.buffer * cost.link_ratio), 1) if cost.writes else stream.buffer
        ns_per_byte = (1 / drive.media_gbps + n / drive.link_gbps for n in (1, cost.link_ratio))
        busy_ns = [stream.buffer * ns for ns in ns_per_byte]
        yield self._delay, start
        while (index := next(file.requests)) < file.count:
            cached = self._cache.get((stream.application, index), 0)
            missing = 1 if cost.writes or mode == "direct" else 1 - cached
            self._in_flight += 1
            request = Request(size, int(missing * size), cost.writes, self._in_flight, drive.cores)
            side, profiled = self._choose(file, request)
            if self._inference_s and stream.policy == "lakeml" and not profiled:
                yield self._host, self._inference_s
            if side == Side.DEVICE:
                yield None
            started = self._now
            if side == Side.DEVICE:
                yield from self._on_device(file, index)
            else:
                yield from self._on_host(file, index, missing * stream.buffer, mode)
            self._in_flight -= 1
            if profiled:
                total_ns = 1e9 * (self._now - started)
                file.profile.learn(request, side, total_ns, 1e9 * self._compute_time, busy_ns)
            if cost.postprocessing:
                yield self._host, stream.buffer * cost.postprocessing
        file.end = max(file.end, self._now)

    def _resume(self, thread: _Thread) -> None:
        for wait in thread:
            if wait:
                resource, seconds = wait
                finish = resource.served + seconds
                heapq.heappush(resource.users, (finish, next(self._order), thread))
                return
            if not self._free_cores:
                self._waiting.append(thread)
                return
            self._free_cores -= 1

    def _fill_cache(self, files: Sequence[_File], cache_bytes: float) -> None:
        """Set up the page cache. A warm file has been read once, so its end is what is cached."""
        for file in files:
            stream = file.stream
            first, share = 0, 0.0
            if stream.cache == "warm":
                self._cache_capacity = cache_bytes // stream.buffer
                first, share = max(file.count - int(self._cache_capacity) // len(files), 0), 1
            elif stream.cache == "half":
                first, share = file.count // 2, 1
            elif stream.cache != "cold":
                share = float(stream.cache)
            for index in range(first, file.count) if share else ():
                self._cache[stream.application, index] = share

    def run(
        self, streams: Sequence[Stream], costs: Mapping[str, Cost], cache_bytes: float, seed: int
    ) -> list[StreamResult]:
        """Simulate the streams; call it once. A stream's ``cache`` may be the fraction cached."""
        rng = np.random.default_rng(seed)
        files = [_File(s, costs[s.application], Profile(s.period, s.length)) for s in streams]
        self._fill_cache(files, cache_bytes)
        for file in files:
            # Stagger the starts, because threads that start together would stay in lockstep.
            spread = file.stream.threads * file.stream.buffer / 1e9 / self._drive.media_gbps
            starts = spread * rng.random(file.stream.threads)
            self._ready += [self._thread(file, start) for start in (starts - starts.min()).tolist()]
        resources = (self._bus, self._host, self._delay)
        while True:
            while self._ready:
                self._resume(self._ready.popleft())
            waits = [resource.time_to_next_finish for resource in resources]
            if (wait := min(waits)) == math.inf:
                return [StreamResult(file.end, file.on_device / file.count) for file in files]
            self._now += wait
            for resource in resources:
                resource.served += wait * resource.rate
            self._ready.append(heapq.heappop(resources[waits.index(wait)].users)[2])
