"""What a comparison of prefetchers is made of: workloads, policies and outcomes."""

from collections.abc import Iterator
from dataclasses import astuple, dataclass
from typing import NamedTuple

from lakeml import lab
from lakeml.models.model import Model
from lakeml.subsystems.readahead.prefetch.reads import Reads

__all__ = ["Outcome", "Policy", "Workload"]


@dataclass(frozen=True)
class Workload:
    """A trace, and the size of the cache that it runs in."""

    reads: Reads
    cache_pages: int
    # If set, a live backend runs this real program. Otherwise it replays the reads.
    program: str | None = None


class Rule(NamedTuple):
    """The settings of a hand-written rule, as enum lakeml_rule_setting describes them."""

    sequential: int = 0
    run: int = 0
    seen: int = 100
    successor: int = 0
    repeats: int = 0
    support: int = 0
    depth: int = 100
    other_sources: int = 100


class Mithril(NamedTuple):
    """The members of struct lakeml_mithril_settings."""

    min_support: int = 2
    max_support: int = 8
    lookahead: int = 20
    records_misses_only: int = 1
    tolerance: int = 1
    list_length: int = 2
    mining_rows: int = 256
    recording_percent: int = 30
    depth: int = 1


@dataclass(frozen=True)
class Policy:
    """One way to decide what is fetched before it is read."""

    # `linux`, `none`, `rule` or `model`; or `mithril` or `oracle`, which only the simulator has.
    method: str
    # For `linux`: the device's read_ahead_kb. None leaves it as it is.
    readahead_kib: int | None = None
    rule: tuple[int, ...] = ()
    mithril: Mithril | None = None
    model: Model | None = None
    # The members of struct lakeml_prefetch_terms.
    price: int = 0
    allowance: int = 0
    # The memory of the policy's tables, which is taken off the cache's size.
    table_kib: int = 0


@dataclass(frozen=True)
class Outcome:
    """What has happened during a part of a workload."""

    reads: int
    stalls: int
    device_bytes: int
    device_requests: int
    used_pages: int = 0
    late_pages: int = 0
    wasted_pages: int = 0

    def __sub__(self, earlier: "Outcome") -> "Outcome":
        pairs = zip(astuple(self), astuple(earlier), strict=True)
        return Outcome(*(now - then for now, then in pairs))

    def metrics(self) -> Iterator[lab.Metric]:
        """Yield the counts. Those of prefetched pages are left out if there were none."""
        yield from lab.metrics("count", stalls=self.stalls, device_requests=self.device_requests)
        yield from lab.metrics("bytes", device_bytes=self.device_bytes)
        yield from lab.metrics("count", reads=self.reads)
        pages = {name: count for name, count in vars(self).items() if name.endswith("_pages")}
        if any(pages.values()):
            yield from lab.metrics("count", **pages)
