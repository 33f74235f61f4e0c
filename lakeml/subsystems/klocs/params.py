"""The module's parameters and statistics, and the keys `kobjects.*` and `klocs.*`."""

from dataclasses import dataclass, field

from lakeml.config.schema import check_names, check_range
from lakeml.target.numa import NO_BALANCING, PAGES_PER_MIB
from lakeml.target.parameters import LINES, ModuleParameters, parameter, statistic

__all__ = ["POLICIES", "KlocsConfig", "KobjectsConfig"]

WORKLOADS = ("rocksdb", "redis", "fileserver")
# In the order of enum lives_policy.
POLICIES = (
    *("all-slow", "naive", "nimble", "nimble++", "autonuma"),
    *("klocs-nomigration", "klocs-paper", "klocs", "lakeml", "all-fast"),
)
# In the order of the module's `policy`.
LIVE_RULES = ("klocs", "klocs-nomigration", "naive", "klocs-paper")
SLOT = "klocs"
# The module's defaults.
MARGIN, AVERAGE_TICKS = 50, 160
# LAKEML_MOST_REUSE. No migration repays this cost.
MOST_REUSE = 1_000_000


def move_cost(ratio: float) -> int:
    """Return the uses of 100 pages that repay their migration, for a ratio of the bandwidths.

    A migration takes as long as one use of a slow page, of which a fast page saves 1 - 1 / ratio.
    """
    return min(round(100 * ratio / (ratio - 1)), MOST_REUSE) if ratio > 1 else MOST_REUSE


@dataclass(frozen=True)
class KlocsParameters(ModuleParameters):
    """The parameters and statistics of lakeml_klocs.ko."""

    module = "lakeml_klocs"
    kernel_settings = NO_BALANCING

    enabled: list[str] | None = parameter(
        "The processes (id or name) and cgroups (/path) to tier.", encoding=LINES, positional=True
    )
    policy: str | None = parameter("The placement rule.", choices=LIVE_RULES)
    fast_node: int | None = parameter("The NUMA node of the fast tier.", (-1, 1023))
    slow_node: int | None = parameter("The NUMA node of the slow tier.", (-1, 1023))
    fast_pages: int | None = parameter(
        "The limit on cached pages on the fast node, in MiB.",
        (0, 2**32 - PAGES_PER_MIB),
        option="fast_mib",
        option_scale=PAGES_PER_MIB,
    )
    pages_per_second: int | None = parameter("The most pages to migrate per second.", (0, 2**31))
    tick_ms: int | None = parameter(
        "The time between migration rounds, in ms.", (10, 60_000), provenance_key="tick_ms"
    )
    cold_ticks: int | None = parameter(
        "The ticks without use that make a knode cold.", (1, 1000), provenance_key="cold_ticks"
    )
    memory_kib: int | None = parameter("The limit on tracking memory, in KiB.", (64, 1 << 22))
    move_cost: int | None = parameter(
        "The uses of 100 fast pages that save as much time as their migration takes.",
        (0, MOST_REUSE),
    )
    margin: int | None = parameter(
        "The percentage by which a migration's expected gain must exceed its cost.",
        (0, 10_000),
        provenance_key="margin",
    )
    average_ticks: int | None = parameter(
        "The time constant of the moving average of reuse, in ticks.",
        (1, 1000),
        provenance_key="average_ticks",
    )

    knodes: int = statistic()
    fast: int = statistic()
    metadata_bytes: int = statistic()
    accesses: int = statistic()
    fast_accesses: int = statistic()
    promoted: int = statistic()
    demoted: int = statistic()
    failed: int = statistic()
    skipped: int = statistic()
    stale: int = statistic()
    tracked_bytes: int = statistic()
    attributed_bytes: int = statistic()
    inferences: int = statistic()

    def check(self) -> None:
        super().check()
        check_range("the number of processes and cgroups", len(self.enabled or ()), 0, 16)


@dataclass
class KobjectsConfig:
    """The keys ``kobjects.*``: the filter of ``probe=kobjects``, and its workloads' settings."""

    processes: list[str] = field(default_factory=list)
    scan_ms: int = 1000
    folder: str | None = None
    scale: float = 1
    port: int = 7380

    def __post_init__(self) -> None:
        check_range("kobjects.scan_ms", self.scan_ms, 10, 600_000)
        check_range("kobjects.scale", self.scale, 0.1, 1000)
        check_range("kobjects.port", self.port, 1, 65535)


@dataclass
class KlocsConfig:
    """The keys ``klocs.*`` of ``experiment=klocs``."""

    workloads: list[str] = field(default_factory=lambda: list(WORKLOADS))
    fast_share: float = 0.5
    fast_sweep: list[float] = field(default_factory=lambda: [0.125, 0.25, 1])
    ratio: float = 4
    ratio_sweep: list[float] = field(default_factory=lambda: [2, 8])
    slow_gb_per_s: float = 7.5
    inference_ns: int | None = None
    tick_ms: int = 100
    cold_ticks: int = 10
    scan_ms: int = 2000
    pages_per_second: int = 25600
    fast_node: int = 0
    slow_node: int = 1

    def __post_init__(self) -> None:
        check_names("klocs.workloads", self.workloads, WORKLOADS)
        check_range("the number of klocs.workloads", len(self.workloads), 1, len(WORKLOADS))
        for share in (self.fast_share, *self.fast_sweep):
            check_range("the fast tier's share", share, 0.001, 10)
        for ratio in (self.ratio, *self.ratio_sweep):
            check_range("the ratio of the bandwidths", ratio, 1, 1000)
        check_range("klocs.slow_gb_per_s", self.slow_gb_per_s, 0.001, 10_000)
        check_range("klocs.inference_ns", self.inference_ns, 0, 10**9)
        check_range("klocs.tick_ms", self.tick_ms, 10, 60_000)
        check_range("klocs.cold_ticks", self.cold_ticks, 1, 1000)
        check_range("klocs.scan_ms", self.scan_ms, self.tick_ms, 600_000)
        check_range("klocs.pages_per_second", self.pages_per_second, 0, 2**31)
        for key in ("fast_node", "slow_node"):
            check_range(f"klocs.{key}", getattr(self, key), 0, 1023)
