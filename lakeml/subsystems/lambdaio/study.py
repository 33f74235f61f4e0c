"""The cases of experiment=sbpf, and the figures that come of them."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from lakeml.report.results import Results
from lakeml.subsystems.lambdaio import tpch
from lakeml.subsystems.lambdaio.params import CACHES, MODES, Case, Finished, SbpfConfig, Stream

DISPATCHERS = ("dispatched", "lakeml")
POLICIES = (*MODES, "lakeml")
SHORT_LIST = ("buffered", "kernel", "device", *DISPATCHERS)
# What each sweep multiplies its setting by, and the state of the cache.
SWEEPS = {
    "size": ((0.25, 0.5, 1.5, 2), "warm"),
    "buffer": ((0.25, 0.5, 2, 4), "cold"),
    "threads": ((0.125, 0.25, 0.5, 2), "cold"),
    "period": ((0.1, 0.25, 0.5, 4), "cold"),
    "speed": ((1 / 16, 0.125, 0.25, 0.5), "cold"),
}


@dataclass(frozen=True)
class Planned:
    case: Case
    # For each stream.
    workloads: tuple[str, ...]
    suffix: str = ""


def workload_name(application: str, cache: str) -> str:
    return application if cache == "cold" else f"{application}-{cache}"


class Study:
    def __init__(self, options: SbpfConfig, live: bool) -> None:
        self.options, self.live = options, live
        self.size, self.buffer = options.sizes(live)
        self.swept = options.applications[0]
        parts = {"modes": self._modes, "pairs": self._pairs, "tpch": self._tpch}
        parts["sweeps"] = self._sweeps
        self.plan = [
            each for name, part in parts.items() if name in options.parts for each in part()
        ]

    @property
    def names(self) -> list[str]:
        return self.options.applications + [tpch.NAME] * ("tpch" in self.options.parts)

    @property
    def largest(self) -> int:
        return max((it.size for each in self.plan for it in each.case.streams), default=0)

    def _stream(self, name: str, policy: str, cache: str) -> Stream:
        options = self.options
        profiling = (options.period, options.length)
        return Stream(name, policy, cache, self.size, self.buffer, options.threads, *profiling)

    def _alone(self, name: str, policy: str, cache: str) -> Planned:
        case = Case((self._stream(name, policy, cache),), self.options.drive.speed)
        return Planned(case, (workload_name(name, cache),))

    def _modes(self) -> Iterator[Planned]:
        for name, cache, policy in itertools.product(self.options.applications, CACHES, POLICIES):
            yield self._alone(name, policy, cache)

    def _tpch(self) -> Iterator[Planned]:
        # Loading pandas would take an emulated guest minutes.
        for cache, policy in itertools.product(CACHES, SHORT_LIST + ("pandas",) * (not self.live)):
            yield self._alone(tpch.NAME, policy, cache)

    def _pairs(self) -> Iterator[Planned]:
        pairs, threads = itertools.combinations(self.options.applications, 2), self.options.threads
        for pair, cache, policy in itertools.product(pairs, ("cold", "warm"), SHORT_LIST):
            streams = (self._stream(name, policy, cache) for name in pair)
            halved = tuple(replace(it, threads=max(threads // 2, 1)) for it in streams)
            names = tuple(workload_name("+".join(it), cache) for it in (pair, pair[::-1]))
            yield Planned(Case(halved, self.options.drive.speed), names)

    def points(self, sweep: str) -> dict[str, float]:
        """By their suffixes, with the default's, in order."""
        stream = self._stream(self.swept, "", "")
        usual = self.options.drive.speed if sweep == "speed" else getattr(stream, sweep)
        step = {"size": self.buffer, "buffer": 4096, "speed": 0.001}.get(sweep, 1)
        values = {max(round(usual * factor / step), 1) * step for factor in SWEEPS[sweep][0]}
        unit = {"size": 2**20, "buffer": 2**10}.get(sweep, 1)
        named = {f"-{sweep}{value / unit:.6g}": value for value in values if value != usual}
        return dict(sorted((named | {"": usual}).items(), key=lambda item: item[1]))

    def _sweeps(self) -> Iterator[Planned]:
        for sweep, (_, cache) in SWEEPS.items():
            for suffix, value in self.points(sweep).items():
                if not suffix and ("modes" in self.options.parts or sweep not in ("size", "speed")):
                    continue
                for policy in SHORT_LIST if sweep in ("period", "speed") else POLICIES:
                    planned = self._alone(self.swept, policy, cache)
                    if sweep == "speed":
                        case = replace(planned.case, speed=value)
                    else:
                        stream = replace(planned.case.streams[0], **{sweep: value})  # type: ignore[arg-type]
                        whole = replace(stream, size=stream.size // stream.buffer * stream.buffer)
                        case = replace(planned.case, streams=(whole,))
                    yield replace(planned, case=case, suffix=suffix)

    def record(self, outcomes: Sequence[Sequence[Finished]], results: Results, source: str) -> None:
        groups: defaultdict[tuple[str, str], dict[str, Finished]] = defaultdict(dict)
        for planned, finished in zip(self.plan, outcomes, strict=True):
            for stream, name, one in zip(
                planned.case.streams, planned.workloads, finished, strict=True
            ):
                groups[name, planned.suffix][stream.policy] = one
        for (workload, suffix), group in groups.items():
            better = min(group["kernel"].seconds, group["device"].seconds)
            for policy, one in group.items():
                figures = [("seconds", one.seconds, "s")]
                figures += [("speedup", group["buffered"].seconds / one.seconds, "ratio")]
                figures += [("device_share", one.device_share, "fraction")]
                if policy in DISPATCHERS:
                    figures += [("dispatch_overhead", one.seconds / better - 1, "ratio")]
                for metric, value, unit in figures:
                    results.add(workload, policy + suffix, {metric: value}, unit, source)
