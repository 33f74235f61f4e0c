"""The types of the Hydra configs. The comment above each field goes into the key reference."""

import os
import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

from lakeml.errors import ConfigError, LakemlError, suggest

REQUIRED = "???"
CLASS_LOSSES = ("entropy", "hinge")
REGRESSION_LOSSES = ("squared", "huber", "poisson", "gamma")
PRECISIONS = ("auto", "int8", "int16", "mixed", "int32", "exact")


def _require(holds: bool, message: str) -> None:
    if not holds:
        raise LakemlError(message)


def check_names(key: str, names: Sequence[str], known: Collection[str]) -> None:
    """Raise unless the key lists at least one name, and only known ones."""
    if not names:
        raise LakemlError(f"{key} is empty: choose from {', '.join(known)}")
    for name in (name for name in names if name not in known):
        raise LakemlError(f"{key}: there is no {name!r}: {suggest(name, known)}")


def check_range(key: str, value: float | None, low: float, high: float) -> None:
    """Raise if the key has a value outside this closed range."""
    if value is not None and not low <= value <= high:
        raise LakemlError(f"{key} is {value}: choose {low:,} to {high:,}")


@dataclass
class TargetConfig:
    """The machine whose kernel is probed and given models."""

    # `guest`, `local`, `ssh` or `none`. Choose it as `target=NAME`.
    name: str = "guest"
    # For `target=ssh`: `[USER@]HOST[:PORT]`, or a name from your ssh config.
    host: str | None = None

    def __post_init__(self) -> None:
        _require(self.name != "ssh" or bool(self.host), "target=ssh needs target.host=[USER@]HOST")
        _require(self.name == "ssh" or not self.host, "target.host is for ssh: add target=ssh")

    @property
    def address(self) -> str:
        """The target in the form that ``--target`` takes."""
        return f"ssh://{self.host}" if self.host else self.name


@dataclass
class GuestConfig:
    """The virtual machine of `target=guest`."""

    # `6.12`, `6.1`, `latest`, `host`, `debug`, or a folder with a kernel build or `.deb` files. If
    # null: the kernel of the guest that `lakeml guest up` keeps running, or else 6.12.
    kernel: str | None = None
    # The number of CPUs of a new guest.
    cpus: int = 4
    # The memory of a new guest, in MiB.
    memory_mib: int = 2048
    # Whether to use KVM where it works. `false` forces emulation.
    kvm: bool = True
    # The memory of a second NUMA node, in MiB. With 0 there is only one node.
    slow_mib: int = 0
    # How many of the CPUs belong to that second node.
    slow_cpus: int = 0

    def __post_init__(self) -> None:
        # A guest that keeps running is used from other working directories too.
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
class PointConfig:
    """One place at which a probe records events: an entry under the probe's `points`."""

    # The kernel function whose calls are recorded.
    function: str = ""
    # In place of a function: a tracepoint, as `CATEGORY:NAME`.
    tracepoint: str = ""
    # An expression that is not 0 for the events to keep. The kernel drops the others.
    filter: str = ""
    # Expressions that are read at the tracepoint or at the function's entry, by column name.
    fields: dict[str, str] = field(default_factory=dict)
    # Expressions that are read when the function returns, which is then an event too.
    returned: dict[str, str] = field(default_factory=dict)
    # The fields whose key dies at this point, so that a later one of the same value starts afresh.
    ends: list[str] = field(default_factory=list)


@contextmanager
def _about(*key: str) -> Iterator[None]:
    """Attribute the errors of a `with` block to one key of the probe's file."""
    try:
        yield
    except LakemlError as error:
        raise ConfigError(str(error), key) from error


def _check_point(name: str, point: "PointConfig | ProbeConfig", *key: str) -> None:
    function, tracepoint = point.function, point.tracepoint
    with _about(*key, "function"):
        _require(bool(function) != bool(tracepoint), f"{name} needs a function or a tracepoint")
        _require(":" not in function, f"{name}: {function} is no function: write `tracepoint:`")
    with _about(*key, "tracepoint"):
        _require(
            not tracepoint or bool(re.fullmatch(r"[\w-]+:\w+", tracepoint)),
            f"{name}: write its tracepoint as CATEGORY:NAME, such as sched:sched_switch: "
            f"`lakeml probe --search {shlex.quote(tracepoint)}` finds the category",
        )
    with _about(*key, "returned"):
        _require(
            not (tracepoint and point.returned), f"{name}: a tracepoint has no `returned` fields"
        )


@dataclass
class ProbeConfig:
    """What to record in the kernel."""

    # The kind of trace that it records, and the slot that it feeds.
    name: str = REQUIRED
    # The kernel function whose calls are recorded.
    function: str = ""
    # Expressions that are read when the function is entered, by column name. Only these can be a
    # model's inputs.
    fields: dict[str, str] = field(default_factory=dict)
    # Expressions that are read when it returns. `ret` is its result, and `duration_ns` the time
    # that it took.
    returned: dict[str, str] = field(default_factory=dict)
    # For each fixed-point field, its number of decimal places. The trace holds the fraction.
    decimals: dict[str, int] = field(default_factory=dict)
    # For each categorical field, the names of its values 0, 1, ...
    categories: dict[str, list[str]] = field(default_factory=dict)
    # The expression that a model learns, and that a hook compares its predictions with. It may
    # wait for a later event, as `inode.within(100ms)` does. Recording needs none.
    label: str = ""
    # An expression that is not 0 on the calls for which that comparison counts.
    scored: str = "1"
    # Values for files under `/proc/sys` or `/sys`, which are set while the probe or hook runs.
    settings: dict[str, str] = field(default_factory=dict)
    # The share of calls, chosen at random, that the probe records.
    sample_rate: float = 1.0
    # The size of the kernel's ring buffer, in MiB. A record that finds it full is counted as lost.
    buffer_mib: int = 16
    # In place of a function and its fields: the dotted name of a Python function that returns the
    # bcc program and its decoder.
    script: str | None = None
    # `true` if the label is not the decision that the hook can override. The hook then refuses to
    # enforce.
    watch_only: bool = False
    # In place of a function: a tracepoint, as `CATEGORY:NAME`.
    tracepoint: str = ""
    # An expression that is not 0 for the calls or events to keep. The kernel drops the others.
    filter: str = ""
    # In place of one function or tracepoint: several points, by name. Each has `function` or
    # `tracepoint`, and any of `filter`, `fields`, `returned` and `ends`.
    points: dict[str, PointConfig] = field(default_factory=dict)
    # Features that are computed from a key's earlier events, by column name.
    history: dict[str, str] = field(default_factory=dict)
    # The point at which a model predicts. By default, the first.
    predict_at: str = ""
    # The most values of each key that have a history at one time.
    table_size: int = 32768
    # `true` lets the load balancer's hook enforce a label other than its function's result, such as
    # a later outcome. A prediction of 1 then means "move the task".
    label_decides: bool = False

    @property
    def has_events(self) -> bool:
        """Whether a row of its trace is an event, and not a whole call of its one function."""
        texts = " ".join([*self.fields.values(), *self.returned.values(), self.filter, self.label])
        uses_counter = re.search(r"\bcounter\s*\(", texts)
        uses_key = re.search(r"\w\s*\.\s*\w+\s*\(", f"{self.label} {self.scored}")
        return bool(self.points or self.tracepoint or self.history or uses_counter or uses_key)

    def __post_init__(self) -> None:
        # A probe that was stored as JSON has its points as dicts.
        stored: dict[str, Any] = self.points
        self.points = {
            name: PointConfig(**point) if isinstance(point, dict) else point
            for name, point in stored.items()
        }
        for name, point in self.points.items():
            _check_point(f"probe {self.name}, point {name}", point, "points", name)
        if self.points:
            for key in ("function", "tracepoint", "filter", "fields", "returned"):
                with _about(key):
                    _require(
                        not getattr(self, key),
                        f"probe {self.name} has points, so `{key}` belongs under one of them",
                    )
        elif not self.script:
            _check_point(f"probe {self.name}", self)
        with _about("table_size"):
            check_range("probe.table_size", self.table_size, 1, 2**22)
        with _about("sample_rate"):
            _require(
                self.sample_rate == 1 or not self.has_events,
                "history and later labels need every event, so probe.sample_rate must be 1: "
                "to record fewer, use a filter that keeps some of the keys",
            )
        with _about("sample_rate"):
            _require(0 < self.sample_rate <= 1, "probe.sample_rate must be above 0 and at most 1")
        with _about("buffer_mib"):
            _require(
                self.buffer_mib in [2**i for i in range(11)],
                "probe.buffer_mib must be a power of two from 1 to 1024",
            )


@dataclass
class WorkloadConfig:
    """What runs on the target while a probe records or a hook is measured."""

    # The workload's name in traces and results.
    name: str = REQUIRED
    # Argument lists of programs that run side by side. Each is restarted when it ends.
    loops: list[list[str]] = field(default_factory=list)
    # A shell command that runs once. The workload ends when it does.
    command: str | None = None
    # The time after which the workload is stopped, in seconds.
    seconds: float | None = None
    # Whether to run as root on a real machine. In a guest it always does.
    root: bool = False
    # A shell command that does a fixed amount of the same work, for A/B comparisons.
    job: str | None = None
    # The dotted name of a Python context manager that sets up the target, and yields the workload
    # to run.
    script: str | None = None
    # The keys, as `SECTION.KEY`, that may name an input file of the script. Those files must exist
    # at the start.
    inputs: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        _require(self.seconds is None or self.seconds > 0, "workload.seconds must be above 0")
        _require(
            bool(self.command or self.script) or self.seconds is not None,
            f"workload {self.name} would never end: set workload.seconds or workload.command",
        )

    @classmethod
    def running(cls, name: str, argv: list[str]) -> "WorkloadConfig":
        """Return a workload that runs one program once, as root."""
        return cls(name, command=f"exec {shlex.join(argv)}", root=True)


@dataclass
class TuningConfig:
    """Kernel settings for the length of a run. By default, the tuning named like the probe."""

    # The tuning's name. `tuning=none` leaves the kernel's settings alone.
    name: str = REQUIRED
    # Values for files under `/proc/sys` or `/sys`. A path may hold `*`.
    settings: dict[str, str] = field(default_factory=dict)
    # Whether to apply the settings outside a guest too.
    real_machine: bool = False


@dataclass
class TaskConfig:
    """What to learn from a trace: features, a label, and how to split the rows."""

    # The task's name, which its models record.
    name: str = REQUIRED
    # The columns that make up the feature vector, in order.
    features: list[str] = field(default_factory=list)
    # The column to predict: classes 0, 1, ..., or any number in a regression. If empty, the label
    # of the probe that recorded the trace.
    label: str = REQUIRED
    # A column that selects the rows to use: those in which it is not 0.
    where: str | None = None
    # The column that orders the rows. Training rows come first, then validation, then test.
    time: str = "ts_ns"
    # The share of the rows that is used for early stopping and for choosing among models.
    validation_share: float = 0.15
    # The share of the rows that is held out for the reported scores.
    test_share: float = 0.25
    # The dotted name of a Python function that computes the task's columns from the trace.
    derive: str | None = None
    # Parameters for the `derive` function.
    options: dict[str, Any] = field(default_factory=dict)
    # With an empty `label`: the percentile at which a numeric label is split into two classes. If
    # null, a label that must be split is split at the median.
    percentile: float | None = None
    # Whether to predict the label as a number, and not as a class. If null: only if it is the label
    # of a probe of events, holds numbers that are no classes, and `percentile` is not set.
    regression: bool | None = None
    # A column of sample weights, which must not be negative.
    weight: str | None = None
    # The label as a probe expression, for scoring in the kernel if `label` is not a field of the
    # probe.
    live_label: str | None = None
    # `where` as a probe expression, for the same purpose.
    live_where: str | None = None
    # `true` if the label is a later event, which no hook can know when the call returns.
    foresees: bool = False
    # Patterns of the kernel settings that the label does not depend on, given the features.
    independent_of: list[str] = field(default_factory=list)
    # A column whose values each stay within one split, such as a peer or a link. An off-policy
    # interval counts each value as one independent sample.
    group: str | None = None
    # A column with each row's split, in place of the time: `train`, `validation` or `test`.
    split: str | None = None
    # `true` learns the action with the highest reward from a log of decisions. `label` is then the
    # reward.
    bandit: bool = False
    # What a bandit counts for a reward that never came: a number, `low` for the 1st percentile of
    # the other rewards, or `drop` to leave the decision out.
    missing_reward: str = "low"
    # The features that may be missing. Their rows are kept, and the model learns to predict without
    # them. Rows that lack any other feature are left out, as a hook skips such calls.
    may_be_missing: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        _require(
            bool(re.fullmatch(r"low|drop|-?\d+(\.\d*)?(e[-+]?\d\d?)?", str(self.missing_reward))),
            "task.missing_reward must be a number, low or drop",
        )
        if self.percentile is not None:
            _require(0 < self.percentile < 100, "task.percentile must be between 0 and 100")
        shares = (self.validation_share, self.test_share)
        _require(
            min(shares) > 0 and sum(shares) < 1,
            "task.validation_share and task.test_share must be above 0 and sum to less than 1",
        )


@dataclass
class ModelConfig:
    """The model to train, and its hyperparameters. By default the task's model, or `general`."""

    # `network`, `tree` or `forest`.
    kind: str = "network"
    # The width of each hidden layer of a network.
    hidden: list[int] = field(default_factory=list)
    # The hidden layers' activation: `relu`, `sigmoid` or `tanh`.
    activation: str = "relu"
    # The width of the last layer. If null: one for each class, or 1 for two classes or a
    # regression.
    outputs: int | None = None
    # The features whose logarithm the network takes. `"*"` stands for all, and `auto` for those
    # that are heavy-tailed in the training rows.
    log_features: list[str] = field(default_factory=list)
    # Above 1, the calibrated range of each feature under a logarithm reaches from 0 or below to
    # this many times its largest training value.
    headroom: float = 1.0
    # Input scaling: `standard` (mean 0, variance 1) or `range` (0 to 1).
    scaling: str = "standard"
    # `entropy` or `hinge` for classes, and `squared`, `huber`, `poisson` or `gamma` for a
    # regression. `auto` takes `entropy` or `squared`, and `huber` for a network whose label is
    # heavy-tailed.
    loss: str = "auto"
    # The weight of class 1 in the loss.
    positive_weight: float = 1.0
    # Whether to weight each class by how rare it is. If null: yes, except in a regression.
    balanced: bool | None = False
    # Adam's weight decay.
    weight_decay: float = 0.0
    # Adam's learning rate.
    learning_rate: float = 1e-3
    # The number of rows in a training step.
    batch_size: int = 64
    # The largest number of passes over the training rows.
    max_epochs: int = 60
    # Training stops this many epochs after the one with the lowest validation loss.
    patience: int = 5
    # The PyTorch device to train on, such as `cpu` or `cuda`.
    device: str = "cpu"
    # A folder for each dense network's training and validation loss. It needs the extra
    # `[tensorboard]`.
    tensorboard: str | None = None
    # The greatest depth of a tree.
    max_depth: int = 8
    # The smallest number of training rows in a tree's leaf.
    min_samples_leaf: int = 5
    # The number of trees in a forest.
    trees: int = 16
    # Whether each tree of a forest is trained on a bootstrap sample of the rows.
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
        check_range("model.headroom", self.headroom, 1, 10**9)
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
    """How a trained network is turned into integers."""

    # `auto`, `int8`, `int16`, `mixed` or `int32`. Choose it as `quantize=NAME`.
    precision: str = "auto"
    # The number of epochs of quantization-aware training.
    aware_epochs: int = 0

    def __post_init__(self) -> None:
        check_names("quantize.precision", [self.precision], PRECISIONS)


@dataclass
class ExperimentConfig:
    """The experiment that `lakeml run` starts."""

    # The experiment's name in results and in the run folder's path.
    name: str = REQUIRED
    # The dotted name of the Python module whose function `run` is the experiment.
    script: str = REQUIRED
    # The bundled trace to learn from when there is neither a kernel nor `trace=`.
    bundled_trace: str | None = None
    # The config keys that the script reads. With this list, an override of any other key is
    # refused.
    uses: list[str] | None = None
    # The keys that it reads only when the target has a kernel.
    uses_with_kernel: list[str] = field(default_factory=list)


@dataclass
class Config:
    """A whole config: one choice from each group, and the top-level keys."""

    experiment: ExperimentConfig | None = None
    target: TargetConfig = field(default_factory=TargetConfig)
    guest: GuestConfig = field(default_factory=GuestConfig)
    probe: ProbeConfig | None = None
    workload: WorkloadConfig | None = None
    tuning: TuningConfig | None = None
    task: TaskConfig | None = None
    model: ModelConfig = field(default_factory=ModelConfig)
    quantize: QuantizeConfig = field(default_factory=QuantizeConfig)
    # A trace file to learn from, instead of recording one.
    trace: str | None = None
    # A trace of a separate run to score on, in the experiment `forced_migrations`.
    test_trace: str | None = None
    # A model file whose weights and input scaling training starts from.
    init: str | None = None
    # The file that `collect` or `train` writes, or the folder of `adapt`.
    out: str | None = None
    # The first random seed.
    seed: int = 0
    # How many seeds an experiment runs, counting up from `seed`.
    seeds: int = 3
    # The top-level keys that belong to a subsystem or an experiment. `loading.section` reads them.
    sections: dict[str, Any] = field(default_factory=dict)
    # The file that the probe was read from, for error messages.
    probe_file: str | None = None
    # The keys that the command line has set, such as `model.hidden`.
    overridden: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        _require(0 <= self.seed < 2**31, "seed must be between 0 and 2147483647")
        _require(self.seeds >= 1, "seeds must be at least 1")
