"""The keys `prefetch.*`, and the workloads that they name."""

from dataclasses import dataclass, field
from pathlib import Path

from lakeml import lab
from lakeml.config.schema import check_names, check_range
from lakeml.errors import LakemlError
from lakeml.subsystems.readahead.params import PAGE_KIB
from lakeml.subsystems.readahead.prefetch.params import MIN_TABLE_KIB
from lakeml.subsystems.readahead.prefetch.policies import Workload
from lakeml.subsystems.readahead.prefetch.programs import PROGRAMS
from lakeml.subsystems.readahead.prefetch.reads import Reads
from lakeml.subsystems.readahead.prefetch.simulator import Device
from lakeml.system.files import bundled_trace

__all__ = ["PrefetchConfig", "choose_workloads"]

POLICIES = (
    *("none", "default", "sequential", "successor", "mithril", "confidence", "lakeml"),
    *("best-rule", "pretrained", "oracle"),
)
_MIN_CACHE_PAGES = 4 * MIN_TABLE_KIB // PAGE_KIB


@dataclass
class PrefetchConfig:
    """The keys ``prefetch.*`` of ``experiment=prefetch``."""

    workloads: list[str] = field(default_factory=lambda: list(PROGRAMS))
    traces: list[str] = field(default_factory=list)
    policies: list[str] = field(default_factory=lambda: list(POLICIES))
    cache_share: float = 0.1
    budget: float = 1.25
    samples: int = 100_000
    across: bool = False
    think_us: float | None = None
    request_us: float = Device.request_us
    byte_ns: float = Device.byte_ns
    wake_us: float = Device.wake_us
    inference_us: float = Device.inference_us

    def __post_init__(self) -> None:
        check_names("prefetch.workloads", self.workloads, PROGRAMS)
        check_names("prefetch.policies", self.policies, POLICIES)
        check_range("prefetch.cache_share", self.cache_share, 0.0001, 1)
        check_range("prefetch.budget", self.budget, 1.01, 10)
        check_range("prefetch.samples", self.samples, 1000, 10**7)
        for key in ("think_us", "request_us", "wake_us", "inference_us"):
            check_range(f"prefetch.{key}", getattr(self, key), 0, 10**6)
        check_range("prefetch.byte_ns", self.byte_ns, 0, 1000)
        if not self.workloads:
            raise LakemlError(f"prefetch.workloads is empty: choose from {', '.join(PROGRAMS)}")

    @property
    def chosen_policies(self) -> list[str]:
        """The policies to run, with ``default`` always, and ``best-rule`` beside ``lakeml``."""
        implied = ["default", lab.BEST_RULE] if "lakeml" in self.policies else ["default"]
        return [name for name in POLICIES if name in (*implied, *self.policies)]

    @property
    def device(self) -> Device:
        """The simulator's times."""
        return Device(self.request_us, self.byte_ns, self.wake_us, self.inference_us)


def _workload(path: Path, name: str, options: PrefetchConfig, is_program: bool) -> Workload:
    with lab.step(f"Reading {name}"):
        reads = Reads.of(path, name, options.think_us)
    cache_pages = int(reads.footprint_pages * options.cache_share)
    if cache_pages < _MIN_CACHE_PAGES:
        raise LakemlError(
            f"{path}: touches {reads.footprint_pages:,} pages, so its cache would hold only "
            f"{cache_pages}, and the least is {_MIN_CACHE_PAGES}: raise prefetch.cache_share, or "
            "use a larger trace"
        )
    return Workload(reads, cache_pages, name if is_program else None)


def choose_workloads(run: lab.Run, options: PrefetchConfig) -> dict[str, Workload]:
    """Return the user's traces by name, or else the programs with their bundled recordings."""
    paths = [Path(path) for path in (run.config.trace, *options.traces) if path]
    if paths:
        run.refuse("workload", "prefetch.workloads", because="the traces are the workloads")
        named = {path.stem: path for path in paths}
        if len(named) < len(paths):
            raise LakemlError("two traces have the same file name, which names their results")
    else:
        names = options.workloads
        if workload := run.config.workload:
            unused = [f"workload.{key}" for key in vars(workload) if key != "name"]
            run.refuse("prefetch.workloads", *unused, because="workload= names the one to run")
            check_names("workload", names := [workload.name], PROGRAMS)
        named = {name: bundled_trace(f"prefetch-{name}") for name in names}
    if options.across and len(named) < 2:
        raise LakemlError("prefetch.across trains on the other workloads: give at least two")
    if options.across and (path := named.get("general")):
        raise LakemlError(f"prefetch.across names its own model `general`: rename {path}")
    return {name: _workload(path, name, options, not paths) for name, path in named.items()}
