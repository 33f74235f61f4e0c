"""The names of the policies, and the config keys `disk.*`, `fio.*`, `loop.*` and `predict.*`."""

import math
from dataclasses import dataclass, field

from lakeml.config.schema import check_names, check_range
from lakeml.errors import LakemlError

__all__ = ["MODELS", "NETWORKS", "PUBLISHED_NETWORKS", "LoopConfig", "PredictConfig"]

REPLICAS = 3
# The fewest reads that a drive's model learns from.
MIN_ROWS = 50

# Where the module sends a read while no model decides, in the order of enum lakeml_heuristic.
HEURISTICS = ("home", "random", "least-pending", "least-reading", "least-stalled", "lowest-latency")

# The time that the simulator charges for waking a kernel worker, which sends a delayed hedge, and
# copies a large read's private pages.
WAKE_NS = 5000

RULES = ("baseline", "random", "hedge", "least-pending", "best-rule")
# Policies that know what no real one can. Only the simulator has them.
REFERENCES = ("clairvoyant", "oracle")
LINNOS = ("linnos", "linnos+1", "linnos+2")
# lakeml's predictor of slow reads under LinnOS's failover rule. It is not run by default.
CLASSIFIER = "lakeml-classifier"
# The policies of the experiment `linnos` that have a network.
NETWORKS = (*LINNOS, "lakeml")
# The policies of the experiment `linnos` that have a model of any kind.
MODELS = (*NETWORKS, CLASSIFIER)
DEFAULT_POLICIES = (*RULES, *NETWORKS, *REFERENCES)
# The policies of the experiment `linnos_predict` that are networks.
PUBLISHED_NETWORKS = (*LINNOS, "heimdall")
PREDICTORS = (*PUBLISHED_NETWORKS, "queue-threshold", "lakeml")
LABELS = ("percentile", "knee", "periods")


@dataclass(frozen=True)
class HedgeRule:
    """Hedges a read after ``after_us`` plus ``us_per_mib`` times its size in MiB."""

    after_us: int
    us_per_mib: int = 0

    def __str__(self) -> str:
        by_size = f" {self.us_per_mib:+} us per MiB" if self.us_per_mib else ""
        return f"hedged after {self.after_us} us{by_size}"


@dataclass
class DiskConfig:
    """The keys `disk.*`, which conf/disk.yaml explains."""

    paths: list[str] = field(default_factory=list)
    write: bool = False
    slowdown: int | None = None
    rerate: float = 1.0
    only: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        check_range("disk.slowdown", self.slowdown, 1, 10_000)
        check_range("disk.rerate", self.rerate, 0.001, 10**6)


@dataclass
class FioConfig:
    """The keys `fio.*`, which conf/workload/fio.yaml explains."""

    job: str | None = None
    rw: str = "randrw"
    bs: str = "16k"
    iodepth: int = 16


@dataclass
class LoopConfig:
    """The keys `loop.*` of the experiment `linnos`."""

    policies: list[str] = field(default_factory=lambda: list(DEFAULT_POLICIES))
    seconds: float | None = None
    rows: int = 16_000
    epochs: int = 4
    inference_ns: int | None = None
    copy_mbps: int = 10_000
    writes: str = "mirrored"

    def __post_init__(self) -> None:
        # The baseline always runs, so the list may be empty.
        check_names("loop.policies", ["baseline", *self.policies], [*DEFAULT_POLICIES, CLASSIFIER])
        check_range("loop.rows", self.rows, 2 * MIN_ROWS, math.inf)
        check_range("loop.epochs", self.epochs, 1, math.inf)
        check_range("loop.inference_ns", self.inference_ns, 0, 10**9)
        check_range("loop.copy_mbps", self.copy_mbps, 1, 10**9)
        check_names("loop.writes", [self.writes], ("mirrored", "home"))
        if self.seconds is not None and not self.seconds > 0:
            raise LakemlError("loop.seconds must be above 0")


@dataclass
class LabelConfig:
    """Which reads of a trace are used, and which count as slow. It is a task's `options` too."""

    label: str = "percentile"
    percentile: float = 90
    device: str | None = None
    max_reads: int = 100_000

    def __post_init__(self) -> None:
        check_names("label", [self.label], LABELS)
        check_range("max_reads", self.max_reads, 1000, math.inf)
        if not 0 < self.percentile < 100:
            raise LakemlError(f"the percentile is {self.percentile:g}: choose between 0 and 100")


@dataclass
class PredictConfig(LabelConfig):
    """The keys `predict.*` of the experiment `linnos_predict`."""

    policies: list[str] = field(default_factory=lambda: list(PREDICTORS))
    shuffled: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_names("predict.policies", self.policies, PREDICTORS)
