"""The types of the Hydra configs. docs/reference/configuration.md says what each key means."""

import os
import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

from lakeml.errors import LakemlError, suggest

REQUIRED = "???"
# The first loss of each list is what model.loss=auto chooses.
CLASS_LOSSES = ("entropy", "hinge")
REGRESSION_LOSSES = ("squared", "poisson", "gamma")
PRECISIONS = ("auto", "int8", "int16", "mixed", "int32", "exact")


def _require(holds: bool, message: str) -> None:
    if not holds:
        raise LakemlError(message)


def check_names(key: str, names: Sequence[str], known: Collection[str]) -> None:
    if not names:
        raise LakemlError(f"{key} is empty: choose from {', '.join(known)}")
    for name in (name for name in names if name not in known):
        raise LakemlError(f"{key}: there is no {name!r}: {suggest(name, known)}")


def check_range(key: str, value: float | None, low: float, high: float) -> None:
    if value is not None and not low <= value <= high:
        raise LakemlError(f"{key} is {value}: choose {low:,} to {high:,}")


@dataclass
class TargetConfig:
    name: str = "guest"
    host: str | None = None

    def __post_init__(self) -> None:
        _require(self.name != "ssh" or bool(self.host), "target=ssh needs target.host=[USER@]HOST")
        _require(self.name == "ssh" or not self.host, "target.host is for ssh: add target=ssh")

    @property
    def address(self) -> str:
        """As --target takes it."""
        return f"ssh://{self.host}" if self.host else self.name


@dataclass
class GuestConfig:
    kernel: str | None = None
    cpus: int = 4
    memory_mib: int = 2048
    kvm: bool = True
    # A second NUMA node, and how many of the CPUs are its own.
    slow_mib: int = 0
    slow_cpus: int = 0

    def __post_init__(self) -> None:
        # A kept guest is used from other folders too.
        folder = os.path.expanduser(self.kernel or "")
        if folder.strip("0123456789.") and os.path.isdir(folder):
            self.kernel = os.path.abspath(folder)
        check_range("guest.cpus", self.cpus, 1, 255)
        _require(self.memory_mib >= 512, "guest.memory_mib must be at least 512")
        _require(
            self.slow_mib == 0 or self.slow_mib >= 128, "guest.slow_mib must be 0, or 128 or more"
        )
        _require(
            0 <= self.slow_cpus < (self.cpus if self.slow_mib else 1),
            "guest.slow_cpus needs guest.slow_mib, and must leave the first node a CPU",
        )


@dataclass
class ProbeConfig:
    name: str = REQUIRED
    function: str = ""
    fields: dict[str, str] = field(default_factory=dict)
    returned: dict[str, str] = field(default_factory=dict)
    decimals: dict[str, int] = field(default_factory=dict)
    categories: dict[str, list[str]] = field(default_factory=dict)
    label: str = ""
    scored: str = "1"
    settings: dict[str, str] = field(default_factory=dict)
    sample_rate: float = 1.0
    buffer_mib: int = 16
    # In place of a function and its fields: the dotted name of what makes a recorder.Source.
    script: str | None = None
    # The label is not the decision that the hook can override, so the hook must not enforce.
    watch_only: bool = False

    def __post_init__(self) -> None:
        _require(
            bool(self.script or (self.function and self.label)),
            f"probe {self.name} needs a function and a label",
        )
        _require(0 < self.sample_rate <= 1, "probe.sample_rate must be above 0 and at most 1")
        _require(
            self.buffer_mib in [2**i for i in range(11)],
            "probe.buffer_mib must be a power of two from 1 to 1024",
        )


@dataclass
class WorkloadConfig:
    name: str = REQUIRED
    loops: list[list[str]] = field(default_factory=list)
    command: str | None = None
    seconds: float | None = None
    root: bool = False
    # A shell command that does a fixed amount of the same work, to be timed.
    job: str | None = None
    # The dotted name of a context manager that sets the target up, and yields what to run.
    script: str | None = None
    # The keys, as SECTION.KEY, that may name a file for its script. Those must exist at the start.
    inputs: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        _require(self.seconds is None or self.seconds > 0, "workload.seconds must be above 0")
        _require(
            bool(self.command or self.script) or self.seconds is not None,
            f"workload {self.name} would never end: set workload.seconds or workload.command",
        )

    @classmethod
    def running(cls, name: str, argv: list[str]) -> "WorkloadConfig":
        """One program, run once, as root."""
        return cls(name, command=f"exec {shlex.join(argv)}", root=True)


@dataclass
class TuningConfig:
    name: str = REQUIRED
    settings: dict[str, str] = field(default_factory=dict)
    real_machine: bool = False


@dataclass
class TaskConfig:
    name: str = REQUIRED
    features: list[str] = field(default_factory=list)
    label: str = REQUIRED
    where: str | None = None
    time: str = "ts_ns"
    validation_share: float = 0.15
    test_share: float = 0.25
    derive: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    percentile: float = 50
    regression: bool = False
    weight: str | None = None
    live_label: str | None = None
    live_where: str | None = None
    foresees: bool = False
    # Patterns of the kernel settings that the right answer does not depend on, given the features.
    independent_of: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        _require(0 < self.percentile < 100, "task.percentile must be between 0 and 100")
        shares = (self.validation_share, self.test_share)
        _require(
            min(shares) > 0 and sum(shares) < 1,
            "task.validation_share and task.test_share must be above 0 and sum to less than 1",
        )


@dataclass
class ModelConfig:
    kind: str = "network"
    hidden: list[int] = field(default_factory=list)
    activation: str = "relu"
    outputs: int | None = None
    log_features: list[str] = field(default_factory=list)
    scaling: str = "standard"
    loss: str = "auto"
    positive_weight: float = 1.0
    balanced: bool = False
    weight_decay: float = 0.0
    learning_rate: float = 1e-3
    batch_size: int = 64
    max_epochs: int = 60
    patience: int = 5
    device: str = "cpu"
    tensorboard: str | None = None
    max_depth: int = 8
    min_samples_leaf: int = 5
    trees: int = 16
    bootstrap: bool = True

    def __post_init__(self) -> None:
        check_names("model.kind", [self.kind], ("network", "tree", "forest"))
        _require(
            len(self.hidden) < 16 and all(1 <= width <= 4096 for width in self.hidden),
            "model.hidden may list up to 15 layers, each 1 to 4096 wide",
        )
        _require(
            self.activation in ("relu", "sigmoid", "tanh"),
            "model.activation must be relu, sigmoid or tanh",
        )
        _require(self.scaling in ("standard", "range"), "model.scaling must be standard or range")
        check_names("model.loss", [self.loss], ("auto", *CLASS_LOSSES, *REGRESSION_LOSSES))
        _require(
            not self.tensorboard or bool(find_spec("tensorboard")),
            "model.tensorboard needs that package: run `pip install tensorboard`",
        )
        _require(self.weight_decay >= 0, "model.weight_decay must not be negative")
        positive = ("positive_weight", "learning_rate", "batch_size", "max_epochs", "patience")
        for key in (*positive, "max_depth", "min_samples_leaf", "trees"):
            _require(getattr(self, key) > 0, f"model.{key} must be above 0")

    @property
    def used_keys(self) -> list[str]:
        """The keys that have an effect on this kind of model."""
        tree, forest = ["max_depth", "min_samples_leaf"], ["trees", "bootstrap"]
        if self.kind == "network":
            return [key for key in vars(self) if key not in tree + forest]
        shared = ["kind", "balanced", "positive_weight"]
        return shared + tree + (forest if self.kind == "forest" else [])


@dataclass
class QuantizeConfig:
    precision: str = "auto"
    aware_epochs: int = 0

    def __post_init__(self) -> None:
        check_names("quantize.precision", [self.precision], PRECISIONS)


@dataclass
class ExperimentConfig:
    name: str = REQUIRED
    script: str = REQUIRED
    bundled_trace: str | None = None
    # The config keys that the script reads. With this list, overrides of other keys are refused.
    uses: list[str] | None = None
    # The keys that it reads only when the target has a kernel.
    uses_with_kernel: list[str] = field(default_factory=list)


@dataclass
class Config:
    experiment: ExperimentConfig | None = None
    target: TargetConfig = field(default_factory=TargetConfig)
    guest: GuestConfig = field(default_factory=GuestConfig)
    probe: ProbeConfig | None = None
    workload: WorkloadConfig | None = None
    tuning: TuningConfig | None = None
    task: TaskConfig | None = None
    model: ModelConfig = field(default_factory=ModelConfig)
    quantize: QuantizeConfig = field(default_factory=QuantizeConfig)
    trace: str | None = None
    test_trace: str | None = None
    init: str | None = None
    out: str | None = None
    seed: int = 0
    seeds: int = 3
    # The top-level keys that are a subsystem's or an experiment's own: see config.section.
    sections: dict[str, Any] = field(default_factory=dict)
    # The keys that the command line has set, such as model.hidden.
    overridden: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        _require(0 <= self.seed < 2**31, "seed must be between 0 and 2147483647")
        _require(self.seeds >= 1, "seeds must be at least 1")
