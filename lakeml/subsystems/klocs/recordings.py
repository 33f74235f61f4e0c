"""Gets the recordings of kernel objects that experiment=klocs replays, and describes them."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

from lakeml import lab
from lakeml.config.schema import WorkloadConfig
from lakeml.errors import LakemlError
from lakeml.subsystems.klocs import analysis
from lakeml.subsystems.klocs.events import PAGE_BYTES
from lakeml.subsystems.klocs.params import KlocsConfig
from lakeml.subsystems.klocs.replay import replay
from lakeml.subsystems.klocs.simulator import Simulator
from lakeml.system.files import bundled_trace

__all__ = ["Recording", "split_recordings"]

_BUNDLED_RUNS = 3
_UNITS = {"objects": "objects", "mib": "MiB", "ms": "ms", "share": "fraction"}


class Recording:
    """A trace of one run of a workload, with the simulators that replay it."""

    def __init__(self, name: str, path: Path, options: KlocsConfig) -> None:
        self.name, self.trace, self.options = name, analysis.load(path), options

    @cached_property
    def all_objects(self) -> Simulator:
        """The simulator in which every kind of object can move, as in the paper's kernel."""
        return Simulator(replay(self.trace), self.options)

    @cached_property
    def page_cache(self) -> Simulator:
        """The simulator of the page cache alone, which is all that a stock kernel can move."""
        return Simulator(self.all_objects.replay, self.options, ["page"])

    @property
    def page_cache_budget(self) -> int:
        """The size of the fast tier for the page cache alone, in pages."""
        return int(self.options.fast_share * self.page_cache.peak) // PAGE_BYTES

    def characterise(self, results: lab.Results) -> None:
        """Add the footprint and the lifetimes of each kind of object to the results."""
        workload, source = f"{self.name}-objects", lab.source_of(self.trace.frame)
        for kind, row in analysis.characterise(self.trace).query("objects > 0").iterrows():
            for metric, value in row.dropna().to_dict().items():
                unit = _UNITS[str(metric).rpartition("_")[2]]
                results.add(workload, str(kind), {str(metric): value}, unit, source)
        share = {"attributed_share": analysis.attributed_share(self.trace)}
        results.add(workload, "recorded", share, "fraction", source)


def _get_trace(run: lab.Run, kernel: lab.Kernel | None, name: str, number: int) -> Path:
    if not kernel:
        return bundled_trace(f"kobjects-{name}-{number}")
    workload = WorkloadConfig(name, script="lakeml.subsystems.klocs.workloads.collected")
    config = replace(run.config, workload=workload, seed=run.config.seed + number)
    run.record(kernel, path := run.folder / f"traces/{name}-{number}.parquet", config)
    return path


def split_recordings(
    run: lab.Run, kernel: lab.Kernel | None, options: KlocsConfig
) -> tuple[dict[int, list[Recording]], dict[str, dict[int, Recording]]]:
    """Record the workloads, or load bundled recordings, and hold out one run for each seed.

    Return the training recordings by seed, and the held-out ones by workload and seed. With
    ``trace=``, that trace is the one held out.
    """
    given = Path(run.config.trace) if run.config.trace else None
    if not kernel and not given and len(run.seeds) > _BUNDLED_RUNS:
        raise LakemlError(f"{_BUNDLED_RUNS} runs are bundled: for more seeds, add target=guest")
    own = [Recording(given.stem, given, options)] if given else []
    names = dict.fromkeys(options.workloads)
    runs = [
        [Recording(name, _get_trace(run, kernel, name, number), options) for name in names]
        for number in range(max(len(run.seeds), 2) if kernel else _BUNDLED_RUNS)
    ]
    training: dict[int, list[Recording]] = {}
    held_out: dict[str, dict[int, Recording]] = {}
    for index, seed in enumerate(run.seeds):
        unseen = own or runs[index]
        training[seed] = [recording for other in runs if other is not unseen for recording in other]
        for recording in unseen:
            held_out.setdefault(recording.name, {})[seed] = recording
    return training, held_out
