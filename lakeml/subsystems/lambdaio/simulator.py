"""A host and a drive on a virtual clock, with the module's own dispatcher between them.

Requests that are under way share the drive equally, and it moves one thing at a time, from its
media or over its link: the paper's buffered reads run at 1.8 GB/s, near 1 / (1/3.52 + 1/3.22).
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
from lakeml.subsystems.lambdaio.params import Finished, Stream

# Takes the dispatcher's features and the cost model's side. Returns the side to use.
Decider = Callable[[list[int], Side], Side]


@dataclass(frozen=True)
class Cost:
    """Seconds for a byte of the file, in some samples: on the host by mode, and in sBPF alone."""

    host: dict[str, list[float]]
    sbpf: list[float]
    # What crosses the link for that byte if the device computes.
    moved: float
    writes: bool
    # What the application then does with the output, in any mode.
    after: float = 0


# A thread yields what it waits for: some seconds of a resource, or with None a core of the device.
_Thread = Generator[tuple["_Shared", float] | None, None, None]


@dataclass
class _Shared:
    """Its users share ``units`` equally, and none gets more than one."""

    units: float
    served: float = 0
    users: list[tuple[float, int, _Thread]] = field(default_factory=list)

    @property
    def rate(self) -> float:
        return min(1, self.units / len(self.users)) if self.users else 0

    @property
    def next_in(self) -> float:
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
    def __init__(self, drive: Drive, host_cores: int, decide: Decider | None = None) -> None:
        self._drive, self._decide = drive, decide
        self._bus, self._host, self._delay = _Shared(1), _Shared(host_cores), _Shared(math.inf)
        self._now, self._in_flight, self._order = 0.0, 0, itertools.count()
        self._free_cores = drive.cores
        self._waiting: deque[_Thread] = deque()
        self._ready: deque[_Thread] = deque()
        # The cached share of each request's range, the least recently used first.
        self._cache: OrderedDict[tuple[str, int], float] = OrderedDict()
        self._room = math.inf
        # Of the request that has just ended.
        self._computed = 0.0

    def _on_host(self, file: _File, index: int, uncached: float, mode: str) -> _Thread:
        """Reading and writing take the same steps, and their order changes no total."""
        stream, rates, drive = file.stream, file.cost.host[mode], self._drive
        if uncached:
            yield self._bus, uncached / 1e9 * (1 / drive.media_gbps + 1 / drive.link_gbps)
        started = self._now
        yield self._host, stream.buffer * rates[index % len(rates)]
        self._computed = self._now - started
        if mode != "direct":
            self._cache[stream.application, index] = 1
            self._cache.move_to_end((stream.application, index))
            if len(self._cache) > self._room:
                self._cache.popitem(last=False)

    def _on_device(self, file: _File, index: int) -> _Thread:
        size, cost, drive = file.stream.buffer, file.cost, self._drive
        computing = size * cost.sbpf[index % len(cost.sbpf)] / drive.speed
        steps = [(self._bus, size / 1e9 / drive.media_gbps), (self._delay, computing)]
        steps.append((self._bus, size * cost.moved / 1e9 / drive.link_gbps))
        yield from reversed(steps) if cost.writes else steps
        self._computed = computing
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
        size = max(int(stream.buffer * cost.moved), 1) if cost.writes else stream.buffer
        busy = [
            stream.buffer * (1 / drive.media_gbps + it / drive.link_gbps) for it in (1, cost.moved)
        ]
        yield self._delay, start
        while (index := next(file.requests)) < file.count:
            cached = self._cache.get((stream.application, index), 0)
            missing = 1 if cost.writes or mode == "direct" else 1 - cached
            self._in_flight += 1
            request = Request(size, int(missing * size), cost.writes, self._in_flight, drive.cores)
            side, profiled = self._choose(file, request)
            if side == Side.DEVICE:
                yield None
            started = self._now
            if side == Side.DEVICE:
                yield from self._on_device(file, index)
            else:
                yield from self._on_host(file, index, missing * stream.buffer, mode)
            self._in_flight -= 1
            if profiled:
                took = 1e9 * (self._now - started)
                file.profile.learn(request, side, took, 1e9 * self._computed, busy)
            if cost.after:
                yield self._host, stream.buffer * cost.after
        file.end = max(file.end, self._now)

    def _resume(self, thread: _Thread) -> None:
        for wanted in thread:
            if wanted:
                resource, seconds = wanted
                heapq.heappush(
                    resource.users, (resource.served + seconds, next(self._order), thread)
                )
                return
            if not self._free_cores:
                self._waiting.append(thread)
                return
            self._free_cores -= 1

    def _fill_cache(self, files: Sequence[_File], cache_bytes: float) -> None:
        """A warm file has been read through once, so its end is what is left of it."""
        for file in files:
            stream = file.stream
            first, share = 0, 0.0
            if stream.cache == "warm":
                self._room = cache_bytes // stream.buffer
                first, share = max(file.count - int(self._room) // len(files), 0), 1
            elif stream.cache == "half":
                first, share = file.count // 2, 1
            elif stream.cache != "cold":
                share = float(stream.cache)
            for index in range(first, file.count) if share else ():
                self._cache[stream.application, index] = share

    def run(
        self, streams: Sequence[Stream], costs: Mapping[str, Cost], cache_bytes: float, seed: int
    ) -> list[Finished]:
        """Once only. A stream's cache may also be a share, which every request then finds."""
        rng = np.random.default_rng(seed)
        files = [_File(it, costs[it.application], Profile(it.period, it.length)) for it in streams]
        self._fill_cache(files, cache_bytes)
        for file in files:
            # Threads that started at the same instant would stay in step for ever.
            spread = file.stream.threads * file.stream.buffer / 1e9 / self._drive.media_gbps
            starts = spread * rng.random(file.stream.threads)
            self._ready += [self._thread(file, start) for start in (starts - starts.min()).tolist()]
        resources = (self._bus, self._host, self._delay)
        while True:
            while self._ready:
                self._resume(self._ready.popleft())
            waits = [resource.next_in for resource in resources]
            if (wait := min(waits)) == math.inf:
                return [Finished(file.end, file.on_device / file.count) for file in files]
            self._now += wait
            for resource in resources:
                resource.served += wait * resource.rate
            self._ready.append(heapq.heappop(resources[waits.index(wait)].users)[2])
