"""The comparisons that experiment=sbpf makes, and the metrics that each one yields."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from lakeml.report.results import Metric, Results, Variant, metrics
from lakeml.subsystems.lambdaio import tpch
from lakeml.subsystems.lambdaio.params import CACHES, MODES, Case, SbpfConfig, Stream, StreamResult

__all__ = ["plan_comparisons"]

DISPATCHERS = ("dispatched", "lakeml")
POLICIES = (*MODES, "lakeml")
MAIN_POLICIES = ("buffered", "kernel", "device", *DISPATCHERS)
# By swept setting: its column in results.csv, the state of the page cache, the policies, and the
# factors that multiply its configured value.
SWEEPS = {
    "size": ("data_mib", "warm", POLICIES, (0.25, 0.5, 1.5, 2)),
    "buffer": ("buffer_kib", "cold", POLICIES, (0.25, 0.5, 2, 4)),
    "threads": ("threads", "cold", POLICIES, (0.125, 0.25, 0.5, 2)),
    "period": ("period", "cold", MAIN_POLICIES, (0.1, 0.25, 0.5, 4)),
    "speed": ("speed", "cold", MAIN_POLICIES, (1 / 16, 0.125, 0.25, 0.5)),
}

Outcomes = Mapping[Case, Sequence[StreamResult]]


def workload_name(application: str, cache: str) -> str:
    """Return the name in results.csv of an application with a given state of the page cache."""
    return application if cache == "cold" else f"{application}-{cache}"


@dataclass(frozen=True)
class Comparison:
    """One application, or two at once, to be run under each of several policies."""

    streams: tuple[Stream, ...]
    speed: float
    policies: tuple[str, ...]
    # At a point of a sweep: the end of the policies' names, and the values of the sweep columns.
    suffix: str = ""
    point: dict[str, float] = field(default_factory=dict, compare=False)

    def cases(self) -> Iterator[Case]:
        """Yield the case to run for each policy."""
        for policy in self.policies:
            yield Case(tuple(replace(stream, policy=policy) for stream in self.streams), self.speed)

    def add_metrics(self, results: Results, outcomes: Outcomes, source: str) -> None:
        """Add each policy's time, speed-up and share of calls on the device to the results."""
        names = [stream.application for stream in self.streams]
        for index, stream in enumerate(self.streams):
            workload = workload_name("+".join(names[index:] + names[:index]), stream.cache)
            runs = {case.streams[0].policy: outcomes[case][index] for case in self.cases()}
            faster_side = min(runs["kernel"].seconds, runs["device"].seconds)
            for policy, (seconds, device_share, _) in runs.items():
                values = [
                    Metric("seconds", seconds, "s"),
                    Metric("speedup", runs["buffered"].seconds / seconds, "ratio"),
                    Metric("device_share", device_share, "fraction"),
                ]
                if policy in DISPATCHERS:
                    values += metrics("ratio", dispatch_overhead=seconds / faster_side - 1)
                name = Variant(policy + self.suffix, policy, **self.point) if self.point else policy
                results.add_metrics(workload, name, values, source)


def _sweep(setting: str, default: Comparison) -> Iterator[Comparison]:
    """Yield a comparison for each other value of a swept setting. Add ``default`` to the sweep."""
    (column, _, policies, factors), (stream,) = SWEEPS[setting], default.streams
    usual = default.speed if setting == "speed" else getattr(stream, setting)
    step = {"size": stream.buffer, "buffer": 4096, "speed": 0.001}.get(setting, 1)
    unit = {"size": 2**20, "buffer": 2**10}.get(setting, 1)
    default.point[column] = usual / unit
    for value in sorted({max(round(usual * f / step), 1) * step for f in factors} - {usual}):
        change: dict[str, Any] = {} if setting == "speed" else {setting: value}
        varied = replace(stream, **change)
        streams = (replace(varied, size=varied.size // varied.buffer * varied.buffer),)
        speed, shown = value if setting == "speed" else default.speed, value / unit
        yield Comparison(streams, speed, policies, f"-{setting}{shown:.6g}", {column: shown})


def plan_comparisons(options: SbpfConfig, live: bool) -> list[Comparison]:
    """List the comparisons that ``sbpf.parts`` asks for, sized for a live run or a simulation."""
    names, sizes, plan = options.applications, options.sizes(live), []

    def comparison(together: Sequence[str], cache: str, policies: tuple[str, ...]) -> Comparison:
        settings = (max(options.threads // len(together), 1), options.period, options.length)
        streams = tuple(Stream(name, "", cache, *sizes, *settings) for name in together)
        return Comparison(streams, options.drive.speed, policies)

    if "modes" in options.parts:
        plan += [comparison([name], cache, POLICIES) for name in names for cache in CACHES]
    if "pairs" in options.parts:
        for pair, cache in itertools.product(itertools.combinations(names, 2), ("cold", "warm")):
            plan.append(comparison(pair, cache, MAIN_POLICIES))
    if "tpch" in options.parts:
        # Importing pandas would take minutes in an emulated guest.
        policies = MAIN_POLICIES if live else (*MAIN_POLICIES, "pandas")
        plan += [comparison([tpch.NAME], cache, policies) for cache in CACHES]
    for setting, (_, cache, *_) in SWEEPS.items() if "sweeps" in options.parts else ():
        if (default := comparison(names[:1], cache, POLICIES)) not in plan:
            plan.append(default)
        plan += _sweep(setting, plan[plan.index(default)])
    return plan
