"""The keys `disk.*`, `fio.*` and `loop.*`. Those of `predict.*` are in predictors.py."""

from dataclasses import dataclass, field

from lakeml.config.schema import check_names
from lakeml.errors import LakemlError
from lakeml.subsystems.blockio.rig import CLASSIFIER, POLICIES

# The fewest reads that a drive's model learns from.
MIN_ROWS = 50


@dataclass
class DiskConfig:
    paths: list[str] = field(default_factory=list)
    write: bool = False
    slowdown: int | None = None
    rerate: float = 1.0
    only: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.slowdown is not None and not 1 <= self.slowdown <= 10_000:
            raise LakemlError("disk.slowdown must be from 1 to 10000")
        if not 0.001 <= self.rerate <= 1e6:
            raise LakemlError("disk.rerate must be from 0.001 to 1,000,000")


@dataclass
class FioConfig:
    job: str | None = None
    rw: str = "randrw"
    bs: str = "16k"
    iodepth: int = 16


@dataclass
class LoopConfig:
    policies: list[str] = field(default_factory=lambda: list(POLICIES))
    seconds: float | None = None
    rows: int = 16_000
    epochs: int = 4
    inference_ns: int | None = None

    def __post_init__(self) -> None:
        # The baseline always runs, so the list may be empty.
        check_names("loop.policies", ["baseline", *self.policies], [*POLICIES, CLASSIFIER])
        rules = {
            "seconds must be above 0": self.seconds is None or self.seconds > 0,
            f"rows must be at least {2 * MIN_ROWS}": self.rows >= 2 * MIN_ROWS,
            "epochs must be at least 1": self.epochs >= 1,
            "inference_ns must be from 0 to a second": 0 <= (self.inference_ns or 0) <= 10**9,
        }
        for rule, holds in rules.items():
            if not holds:
                raise LakemlError(f"loop.{rule}")
