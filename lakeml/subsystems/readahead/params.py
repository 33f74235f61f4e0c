"""The module's parameters and statistics, and the keys `pagecache.*` and `kml.*`."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from lakeml.config.schema import check_names, check_range
from lakeml.errors import LakemlError

# A push looks for a module's declaration only in a subsystem's params.py.
from lakeml.subsystems.readahead.prefetch.params import PrefetchParameters  # noqa: F401
from lakeml.target.parameters import NUMBERS, TEXT, ModuleParameters, parameter, statistic

__all__ = ["CLASSIFIERS", "KmlConfig", "PagecacheConfig"]

PAGE_KIB = 4
# The slot of each scope. Its feature registry has the same name.
SLOTS = {"device": "readahead", "file": "readahead.file"}
# In the order of enum lakeml_page_event. The first three are the application's own.
EVENTS = ("read", "fault", "dirty", "add", "readahead")
CLASSES = ("readrandom", "readrandomwriterandom", "readseq", "readreverse")
SCANS = CLASSES[2:]
CHANGING = "changing"
FIO = ("fio-sequential", "fio-strided", "fio-random", "mix")
SQLITE = "sqlite-oltp"
# Real programs on which no model is trained and no rule is tuned.
HELD_OUT = ("updaterandom", "mixgraph", "fwdrange", "revrange", "longrange", SQLITE)
# These have no bundled recording, so they run only on a kernel.
LIVE_ONLY = ("fwdrange", "revrange", "longrange")
WORKLOADS = (*CLASSES, *HELD_OUT, *FIO, CHANGING)
ROCKSDB = tuple(name for name in WORKLOADS if name not in (*FIO, SQLITE))
# The workload in results.csv under which the classifiers' accuracy is listed.
UNSEEN = "unseen runs"
# KML's method: these policies classify the workload of a whole device.
CLASSIFIERS = ("threshold", "kml", "kml-tree")
POLICIES = (
    *("default", "best-fixed", *CLASSIFIERS, "jumps", "lakeml", "best-rule", "hindsight"),
    *("advised", "lakeml-advised"),
)
MAX_KIB = 16384


def _check_sizes(key: str, sizes: Sequence[int]) -> None:
    if not 1 <= len(sizes) <= 16 or any(kib % PAGE_KIB or not 0 < kib <= MAX_KIB for kib in sizes):
        raise LakemlError(f"{key} takes 1 to 16 multiples of {PAGE_KIB} KiB, up to {MAX_KIB}")


@dataclass(frozen=True)
class ReadaheadParameters(ModuleParameters):
    """The parameters and statistics of lakeml_readahead.ko."""

    module = "lakeml_readahead"
    statistics_file = "held"

    window_ms: int | None = parameter(
        "The length of a feature window, in ms.", (10, 60_000), provenance_key="window_ms"
    )
    class_kib: list[int] | None = parameter(
        "The readahead size of each class that a model predicts, in KiB.",
        encoding=NUMBERS,
        provenance_key="kib",
        option="kib",
        positional=True,
    )
    device: str | None = parameter(
        "Limit the hooks to a block device, a path on one, or MAJOR:MINOR; or `all`.", encoding=TEXT
    )

    devices: int = statistic()
    files: int = statistic()
    overridden_files: int = statistic("overridden open files")
    crowded_out: int = statistic("crowded out")

    def check(self) -> None:
        super().check()
        if self.class_kib:
            _check_sizes("readahead", self.class_kib)


@dataclass
class PagecacheConfig:
    """The keys ``pagecache.*``: the workloads' files, and the filters of ``probe=pagecache``."""

    folder: str | None = None
    filesystem: str = "ext4"
    data_mib: int = 64
    cache_mib: int = 8
    operations: int = 2000
    readahead_kib: int | None = None
    engine: str = "psync"
    devices: list[str] = field(default_factory=list)
    processes: list[str] = field(default_factory=list)
    events: list[str] = field(default_factory=lambda: list(EVENTS))

    def __post_init__(self) -> None:
        check_names("pagecache.filesystem", [self.filesystem], ("ext4", "xfs"))
        check_names("pagecache.engine", [self.engine], ("psync", "mmap"))
        check_names("pagecache.events", self.events, EVENTS)
        check_range("pagecache.data_mib", self.data_mib, 2, 1 << 20)
        check_range("pagecache.cache_mib", self.cache_mib, 1, 1 << 20)
        check_range("pagecache.operations", self.operations, 1, 10**9)
        check_range("pagecache.readahead_kib", self.readahead_kib, 0, MAX_KIB)
        if max(len(self.devices), len(self.processes)) > 64:
            raise LakemlError("pagecache.devices and pagecache.processes may each list up to 64")

    @property
    def matches_bundled_traces(self) -> bool:
        """Whether the bundled recordings were made with these settings of the workloads."""
        keys = ("data_mib", "operations", "engine")
        return all(getattr(self, key) == getattr(PagecacheConfig, key) for key in keys)


@dataclass
class KmlConfig:
    """The keys ``kml.*`` of ``experiment=kml``."""

    workloads: list[str] = field(default_factory=lambda: list(WORKLOADS))
    policies: list[str] = field(default_factory=lambda: list(POLICIES))
    sizes_kib: list[int] = field(default_factory=lambda: [4, 8, 16, 32, 64, 128, 256, 512, 1024])
    patterns: int = 400
    window_ms: int | None = None
    request_us: float = 100
    byte_ns: float = 2
    inference_us: float = 2
    folds: int = 5
    linux: str = "6.12"

    def __post_init__(self) -> None:
        check_names("kml.workloads", self.workloads, WORKLOADS)
        check_names("kml.policies", self.policies, POLICIES)
        _check_sizes("kml.sizes_kib", self.sizes_kib)
        if len(set(self.sizes_kib)) < 2:
            raise LakemlError("kml.sizes_kib has one size, so there is nothing to choose: add more")
        check_range("kml.patterns", self.patterns, 8, 10_000)
        check_range("kml.inference_us", self.inference_us, 0, 1000)
        check_range("kml.window_ms", self.window_ms, 10, 60_000)
        check_range("kml.request_us", self.request_us, 0, 100_000)
        check_range("kml.byte_ns", self.byte_ns, 0, 1000)
        if not self.request_us and not self.byte_ns:
            raise LakemlError("kml.request_us and kml.byte_ns are both 0: give the device a cost")
        check_range("kml.folds", self.folds, 2, 20)
        check_names("kml.linux", [self.linux], ("6.12", "7.3"))

    @property
    def chosen_policies(self) -> list[str]:
        """The policies to run, with ``default`` always, and ``best-rule`` beside ``lakeml``."""
        implied = ["default", "best-rule"] if "lakeml" in self.policies else ["default"]
        return [name for name in POLICIES if name in (*implied, *self.policies)]

    def cost_seconds(self, requests: int, size_bytes: int) -> float:
        """Return the modelled time that the device needs for these reads."""
        return requests * self.request_us / 1e6 + size_bytes * self.byte_ns / 1e9

    def window_on(self, source: str) -> int:
        """Return the window length in ms. Its default is longer under emulation, as runs are."""
        return self.window_ms or (200 if source == "emulated" else 20)
