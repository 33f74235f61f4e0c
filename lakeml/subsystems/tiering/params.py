"""The module's parameters and statistics, and the keys `pages.*`, `hotset.*` and `tiers.*`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from lakeml.config.schema import check_names, check_range
from lakeml.errors import LakemlError
from lakeml.target.numa import NO_BALANCING, PAGES_PER_MIB
from lakeml.target.parameters import TEXT, ModuleParameters, parameter, statistic

POLICIES = (
    *("first-touch", "lru", "history", "history-neighbours", "history-recurring", "moving-average"),
    *("sol", "kleio", "best-rule", "lakeml", "clairvoyant", "oracle"),
)
SLOT = "tiering"
MAX_MOVE_COST = 10**9
# A model that brings no settings only ranks the pages.
_RANKING_ONLY = {"move_cost": 0, "horizon": 1, "headroom": 0, "estimate_epochs": 0}

__all__ = ["HotsetConfig", "TiersConfig"]


@dataclass(frozen=True)
class TieringParameters(ModuleParameters):
    """The parameters and statistics of lakeml_tiering.ko."""

    module = "lakeml_tiering"
    kernel_settings = NO_BALANCING

    process: str | None = parameter(
        "The id or name of the process to manage.", encoding=TEXT, positional=True
    )
    fast_node: int | None = parameter("The NUMA node of the fast tier.", (0, 1023))
    slow_node: int | None = parameter("The NUMA node of the slow tier.", (0, 1023))
    fast_pages: int | None = parameter(
        "The memory that the process may have on the fast node.",
        (0, 1 << 24),
        option="fast_mib",
        option_scale=PAGES_PER_MIB,
    )
    pages_per_second: int | None = parameter(
        "The limit on page migrations, in both directions together.", (0, 2**31)
    )
    scan_ms: int | None = parameter(
        "The time between scans of the accessed bits, in ms.",
        (10, 60_000),
        provenance_key="scan_ms",
    )
    scans: int | None = parameter("The scans in an epoch.", (1, 1000), provenance_key="scans")
    move_cost: int | None = parameter(
        "The slow accesses that cost as much as one migration. With 0, scores only rank the pages.",
        (0, MAX_MOVE_COST),
        provenance_key="move_cost",
    )
    horizon: int | None = parameter(
        "The epochs in which a migration must pay for itself.", (1, 1000), provenance_key="horizon"
    )
    headroom: int | None = parameter(
        "The fast memory to keep free, as a multiple of the last epoch's new pages.",
        (0, 1000),
        provenance_key="headroom",
    )
    estimate_epochs: int | None = parameter(
        "The span of the moving average that stands in for the model between inferences. "
        "With 0, the model scores every page in every epoch.",
        (0, 1000),
        provenance_key="estimate_epochs",
    )

    pid: int = statistic()
    pages: int = statistic()
    fast: int = statistic()
    scans_done: int = statistic()
    seen: int = statistic()
    seen_fast: int = statistic()
    promoted: int = statistic()
    demoted: int = statistic()
    failed: int = statistic()

    @classmethod
    def sysfs_from(cls, provenance: Mapping[str, Any]) -> dict[str, str]:
        """Return a model's parameters. It never inherits the placement settings of another."""
        defaults = {cls.path(name): str(value) for name, value in _RANKING_ONLY.items()}
        return defaults | super().sysfs_from(provenance)


@dataclass
class PagesConfig:
    """The keys ``pages.*``: how a process's page accesses are recorded."""

    method: str = "bits"
    process: str | None = None
    scan_ms: int = 50

    def __post_init__(self) -> None:
        check_names("pages.method", [self.method], ("bits", "faults"))
        check_range("pages.scan_ms", self.scan_ms, 10, 60_000)


@dataclass
class HotsetConfig:
    """The keys ``hotset.*``: a workload whose set of hot pages moves."""

    pages: int = 4096
    fast_share: float = 0.2
    fast_node: int = 0
    slow_node: int = 1
    unruly: bool = False

    def __post_init__(self) -> None:
        check_range("hotset.pages", self.pages, 100, 1 << 24)
        check_range("hotset.fast_share", self.fast_share, 0, 1)
        check_range("hotset.fast_node", self.fast_node, 0, 63)
        check_range("hotset.slow_node", self.slow_node, 0, 63)

    @property
    def fast_pages(self) -> int:
        """The number of the workload's pages that fit on the fast node."""
        return int(self.pages * self.fast_share)


@dataclass
class TiersConfig:
    """The keys ``tiers.*``: the policies and the simulated memory of experiment=kleio."""

    epochs: int = 200
    train_share: float = 0.7
    fast_share: float = 0.2
    fast_sweep: list[float] = field(default_factory=lambda: [0.05, 0.1, 0.4])
    policies: list[str] = field(default_factory=lambda: list(POLICIES))
    custom: dict[str, Any] = field(default_factory=dict)
    learned_pages: int = 100
    learned_sweep: list[int] = field(default_factory=lambda: [10, 30, 200])
    lstm_width: int = 16
    lstm_on: str = "here"
    paper_protocol: bool = True
    promote_untouched: bool = False
    min_count: float = 0.1
    fast_ns: float = 50
    slow_ns: float = 150
    migration_ns: float = 1000
    epoch_ns: float = 3000
    scan_ns: float = 0
    inference_ns: float | None = None
    warm_up_seconds: float = 16
    live_seconds: float = 14
    pages_per_second: int = 8192

    def __post_init__(self) -> None:
        check_range("epochs", self.epochs, 20, 100_000)
        check_range("tiers.train_share", self.train_share, 0.5, 0.95)
        for share in (self.fast_share, *self.fast_sweep):
            check_range("the fast tier's share", share, 0.0001, 1)
        for count in (self.learned_pages, *self.learned_sweep):
            check_range("the number of learned pages", count, 1, 100_000)
        check_names("tiers.policies", self.policies, POLICIES)
        for name in (name for name in self.custom if name.startswith(POLICIES)):
            raise LakemlError(f"tiers.custom: {name!r} is named like a policy of ours: rename it")
        check_range("tiers.lstm_width", self.lstm_width, 1, 1024)
        check_names("tiers.lstm_on", [self.lstm_on], ("here", "worker"))
        check_range("tiers.min_count", self.min_count, 1e-6, 1e6)
        for key in ("fast_ns", "slow_ns", "migration_ns", "epoch_ns", "scan_ns"):
            check_range(f"tiers.{key}", getattr(self, key), 0, 1e9)
        check_range("tiers.inference_ns", self.inference_ns or 0, 0, 1e9)
        check_range("tiers.warm_up_seconds", self.warm_up_seconds, 0, 3600)
        check_range("tiers.live_seconds", self.live_seconds, 1, 3600)
        check_range("tiers.pages_per_second", self.pages_per_second, 0, 2**31)

    @property
    def training_epochs(self) -> int:
        """The number of epochs that policies may learn from."""
        return round(self.epochs * self.train_share)

    @property
    def names(self) -> list[str]:
        """The policies to run. These always include the references that others are judged by."""
        references = ["history", "best-rule", "clairvoyant", "oracle"]
        return list(dict.fromkeys([*self.policies, *self.custom, *references]))
