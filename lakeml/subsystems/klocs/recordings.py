"""Gets the recordings of kernel objects that experiment=klocs replays, and splits them by run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path

from lakeml import lab
from lakeml.config.schema import WorkloadConfig
from lakeml.errors import LakemlError
from lakeml.subsystems.klocs import analysis
from lakeml.subsystems.klocs.events import PAGE_BYTES
from lakeml.subsystems.klocs.params import KlocsConfig
from lakeml.subsystems.klocs.replay import replay
from lakeml.subsystems.klocs.simulator import Outcome, Policy, Simulator
from lakeml.system.files import bundled_trace

__all__ = ["Recording", "Scenario", "base_scenarios", "split_recordings"]

_BUNDLED_RUNS = 3
# One each for training, validation and scoring.
_FEWEST_RUNS = 3
_METRICS = (
    *("speedup_paid", "speedup", "fast_share", "cache_fast_share"),
    *("migrations", "born_slow", "inferences"),
)
_UNITS = {"objects": "objects", "mib": "MiB", "ms": "ms", "share": "fraction"}


@dataclass(frozen=True)
class Tiers:
    """Two simulated tiers of memory.

    Attributes:
        fast_share: The fast tier's size, as a share of the peak footprint of what is simulated.
        ratio: The fast tier's bandwidth divided by the slow tier's.
        all_objects: Whether to simulate the paper's kernel, in which every kind of object and the
            application's pages can move. A stock kernel can move only the page cache.
    """

    fast_share: float
    ratio: float
    all_objects: bool = False


class Recording:
    """A trace of one run of a workload, with the simulators that replay it."""

    def __init__(self, name: str, path: Path, options: KlocsConfig) -> None:
        self.name, self.trace, self.options = name, analysis.load(path), options
        self._outcomes: dict[tuple[Policy, Tiers], Outcome] = {}

    @cached_property
    def all_objects(self) -> Simulator:
        """The simulator in which every kind of object can move, as in the paper's kernel."""
        return Simulator(replay(self.trace), self.options)

    @cached_property
    def page_cache(self) -> Simulator:
        """The simulator of the page cache alone, which is all that a stock kernel can move."""
        return Simulator(self.all_objects.replay, self.options, ["page"])

    def fast_pages(self, tiers: Tiers) -> int:
        """Return the size of the fast tier, in pages."""
        simulator = self.all_objects if tiers.all_objects else self.page_cache
        return int(tiers.fast_share * simulator.peak) // PAGE_BYTES

    def simulate(self, policy: Policy, tiers: Tiers) -> Outcome:
        """Replay the recording under a policy, unless that has been done already."""
        if (policy, tiers) not in self._outcomes:
            simulator = self.all_objects if tiers.all_objects else self.page_cache
            capacity = self.fast_pages(tiers) * PAGE_BYTES
            self._outcomes[policy, tiers] = simulator.run(policy, capacity, tiers.ratio)
        return self._outcomes[policy, tiers]

    def characterise(self, results: lab.Results) -> None:
        """Add the footprint and the lifetimes of each kind of object to the results."""
        workload, source = f"{self.name}-objects", lab.source_of(self.trace.frame)
        for kind, row in analysis.characterise(self.trace).query("objects > 0").iterrows():
            for metric, value in row.dropna().to_dict().items():
                unit = _UNITS[str(metric).rpartition("_")[2]]
                results.add(workload, str(kind), {str(metric): value}, unit, source)
        share = {"attributed_share": analysis.attributed_share(self.trace)}
        results.add(workload, "recorded", share, "fraction", source)


@dataclass(frozen=True)
class Parts:
    """One seed's recordings of all workloads, by what they are used for."""

    training: Sequence[Recording]
    validation: Sequence[Recording]
    test: Sequence[Recording]


@dataclass(frozen=True)
class HeldOut:
    """The recording that a seed is scored on, and those that its policies are tuned on."""

    validation: Sequence[Recording]
    test: Recording


@dataclass(frozen=True)
class Scenario:
    """A workload of the results: its recordings for each seed, its tiers, and what to report."""

    name: str
    splits: Mapping[int, HeldOut]
    tiers: Tiers
    reported: Sequence[str] = _METRICS


def _get_trace(run: lab.Run, kernel: lab.Kernel | None, name: str, number: int) -> Path:
    if not kernel:
        return bundled_trace(f"kobjects-{name}-{number}")
    workload = WorkloadConfig(name, script="lakeml.subsystems.klocs.workloads.collected")
    config = replace(run.config, workload=workload, seed=run.config.seed + number)
    run.record(kernel, path := run.folder / f"traces/{name}-{number}.parquet", config)
    return path


def split_recordings(
    run: lab.Run, kernel: lab.Kernel | None, options: KlocsConfig
) -> dict[int, Parts]:
    """Record the workloads, or load bundled recordings, and split them by whole runs for each seed.

    A seed is scored on one run, validated on the next, and trained on the others. With ``trace=``,
    it is scored on that trace, which leaves one more run to train on.
    """
    given = Path(run.config.trace) if run.config.trace else None
    if not kernel and not given and len(run.seeds) > _BUNDLED_RUNS:
        raise LakemlError(f"{_BUNDLED_RUNS} runs are bundled: for more seeds, add target=guest")
    own = [Recording(given.stem, given, options)] if given else []
    names = dict.fromkeys(options.workloads)
    runs = [
        [Recording(name, _get_trace(run, kernel, name, number), options) for name in names]
        for number in range(max(len(run.seeds), _FEWEST_RUNS) if kernel else _BUNDLED_RUNS)
    ]
    parts = {}
    for index, seed in enumerate(run.seeds):
        test, validation, *training = (runs[(index + i) % len(runs)] for i in range(len(runs)))
        parts[seed] = Parts([*chain(*training), *(test if own else ())], validation, own or test)
    return parts


def base_scenarios(parts: Mapping[int, Parts], options: KlocsConfig) -> list[Scenario]:
    """Return a scenario for each workload that is scored, on the tiers that the keys describe.

    A workload is validated on its own run. The user's trace has none, and is validated on all.
    """
    splits: dict[str, dict[int, HeldOut]] = {}
    for seed, part in parts.items():
        for test in part.test:
            same = [recording for recording in part.validation if recording.name == test.name]
            splits.setdefault(test.name, {})[seed] = HeldOut(same or part.validation, test)
    tiers = Tiers(options.fast_share, options.ratio)
    return [Scenario(name, by_seed, tiers) for name, by_seed in splits.items()]
