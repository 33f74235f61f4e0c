"""The live backend: real programs and replayed traces on a kernel, under lakeml_prefetch.ko."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import median

from lakeml import lab
from lakeml.config.schema import WorkloadConfig
from lakeml.errors import LakemlError
from lakeml.subsystems.readahead.control import device_of
from lakeml.subsystems.readahead.prefetch import programs, testbed
from lakeml.subsystems.readahead.prefetch.params import SLOT, PrefetchParameters
from lakeml.subsystems.readahead.prefetch.policies import Outcome, Policy, Rule, Workload
from lakeml.subsystems.readahead.prefetch.reads import PAGE_BYTES, Reads
from lakeml.subsystems.readahead.prefetch.replay import Plan
from lakeml.subsystems.readahead.prefetch.simulator import Device
from lakeml.subsystems.readahead.prefetch.testbed import Job, Measurement
from lakeml.subsystems.readahead.workloads import readahead_path
from lakeml.system.files import cache_dir, temporary_folder
from lakeml.target.folders import open_folder
from lakeml.target.kernel import Kernel
from lakeml.target.standins import Standin, standin_source
from lakeml.ui.progress import step

__all__ = ["LiveBackend", "open_live"]

# An emulated CPU is so slow that a stand-in at its full speed would seem to take no time.
_EMULATED_SLOWDOWN = 10
# These suit calibrate.c.
_CALIBRATION_MIB, _CALIBRATION_CACHE_PAGES, _LONG_READ_PAGES = 32, 1024, 64
_FETCH_NEXT = Policy("rule", rule=Rule(sequential=1000), allowance=10_000, table_kib=64)


class LiveBackend:
    """Runs workloads on a kernel. It keeps the files of one workload at a time.

    Attributes:
        source: The `source` of its results.
        last: The latest run's outcome, with the kernel's own count of stalls and the cache's size.
    """

    def __init__(
        self, kernel: Kernel, parent: str | None, filesystem: str, seed: int, files: ExitStack
    ) -> None:
        self._kernel, self._parent, self._filesystem, self._seed = kernel, parent, filesystem, seed
        self._is_emulated = kernel.machine.source == "emulated"
        self._files = files
        self._prepared: dict[str | Reads, Job] = {}
        self._device: Device | None = None
        self.source = kernel.machine.source if parent else standin_source(kernel.machine.source)
        self.last: Measurement | None = None

    def _check_has_memory(self, name: str, disk_mib: int) -> None:
        """Raise unless a stand-in of this size fits in the half of free memory that it may take."""
        words = self._kernel.programs.run("cat", "/proc/meminfo").split()
        lacking_mib = 2 * disk_mib - (int(words[words.index(b"MemAvailable:") + 1]) >> 10)
        if lacking_mib > 0:
            raise LakemlError(
                f"{name} needs a stand-in disk of {disk_mib:,} MiB, for which the target lacks "
                f"{lacking_mib:,} MiB of memory: raise guest.memory_mib, give pagecache.folder on "
                "a real disk, or use a part of the trace"
            )

    def _new_folder(self, name: str, data_mib: int = 0) -> str:
        """Remove the last workload's files, and return the path for a folder of new ones."""
        self._prepared.clear()
        self._files.close()
        # A file system keeps some of its disk for itself.
        disk_mib = max(programs.DISK_MIB, data_mib + data_mib // 16 + 80)
        if not self._parent:
            self._check_has_memory(name, disk_mib)
        disk = Standin(disk_mib, self._seed, _EMULATED_SLOWDOWN if self._is_emulated else 1)
        opened = open_folder(self._kernel, self._parent, disk, self._filesystem)
        return f"{self._files.enter_context(opened)[0]}/data"

    def _compile(self, name: str) -> str:
        return self._kernel.files.compile(Path(__file__).with_name(name))

    def _calibrate(self) -> Device:
        folder = self._new_folder("the calibration")
        fill = f'mkdir "$0"; dd if=/dev/zero of="$0/file" bs=1M count={_CALIBRATION_MIB}'
        self._kernel.programs.run("sh", "-ec", fill, folder)
        command = [self._compile("calibrate.c"), f"{folder}/file"]

        def median_ns(pages: int, policy: Policy) -> float:
            job = Job("calibration", [*command, str(pages)], folder)
            printed = testbed.run_job(self._kernel, job, policy, _CALIBRATION_CACHE_PAGES)
            return median(map(int, printed["lines"]))

        short_ns, long_ns = (median_ns(pages, Policy("none")) for pages in (1, _LONG_READ_PAGES))
        page_ns = max(long_ns - short_ns, 0) / (_LONG_READ_PAGES - 1)
        # The rule fetches two pages, and its decision is a part of this time.
        wake_ns = max(median_ns(0, _FETCH_NEXT) - page_ns, 0)
        return Device(max(short_ns - page_ns, 0) / 1000, page_ns / PAGE_BYTES, wake_ns / 1000)

    def measured_device(self) -> Device:
        """Return the times of this kernel's disk and worker, measured once on a file of its own."""
        if not self._device:
            with step("Timing the disk and the prefetcher's worker"):
                self._device = self._calibrate()
        return self._device

    @property
    def think_scale(self) -> float:
        """The factor on a replay's think times, which is 1 except under emulation.

        There it gives them the same ratio to a request's latency as in the default simulator.
        """
        if not self._is_emulated:
            return 1
        return max(1, self.measured_device().request_us / Device.request_us)

    def _prepare_program(self, name: str) -> Job:
        folder = self._new_folder(name)
        command = programs.install(self._kernel, name, folder)
        return Job(name, command, folder, has_steady_memory=name != "startups")

    def _prepare_replay(self, reads: Reads) -> Job:
        kernel, plan, scale = self._kernel, Plan.of(reads), self.think_scale
        folder = self._new_folder(reads.name, plan.mib + len(plan.file_pages) // 64)
        # The plan goes into the cache folder, which a guest can read.
        path = self._files.enter_context(temporary_folder(cache_dir())) / "plan"
        plan.write(path)
        command = [self._compile("replayer.c"), folder, kernel.files.upload(path)]
        with step(f"Writing the {plan.mib:,} MiB that {reads.name} reads"):
            kernel.programs.run_workload(WorkloadConfig.running(reads.name, [*command, "fill"]))
        return Job(reads.name, [*command, str(reads.scored_from), str(scale)], folder)

    def _job(self, workload: Workload, seed: int) -> Job:
        name, reads = workload.program, workload.reads
        if not (job := self._prepared.get(name or reads)):
            job = self._prepare_program(name) if name else self._prepare_replay(reads)
            self._prepared[name or reads] = job
        own_seed = programs.program_seed(seed, is_recorded=False)
        return replace(job, argv=[*job.argv, str(own_seed)]) if name else job

    def run(self, workload: Workload, policy: Policy, seed: int) -> Outcome:
        """Run a workload from a cold cache and empty tables, and return its scored part's counts.

        The seed chooses a program's sequence, which is never that of a recording.
        """
        testbed.check_runs_live(policy, workload.cache_pages)
        job = self._job(workload, seed)
        _, start, end = testbed.run_job(self._kernel, job, policy, workload.cache_pages)["pauses"]
        self.last = Measurement.between(start, end)
        return self.last.outcome


@contextmanager
def open_live(
    kernel: Kernel, folder: str | None, filesystem: str, seed: int
) -> Iterator[LiveBackend]:
    """Reserve the slot `prefetch`, and yield a backend for a `with` block.

    The workloads' files go into a temporary folder inside ``folder``. With None, they get a new
    ``filesystem`` on a stand-in disk, whose timing has this ``seed``.
    """
    kernel.modules.load(PrefetchParameters.module)
    lab.reserve_slot(kernel, SLOT)
    if folder:
        # This raises if the folder has no block device whose reads could be counted.
        readahead_path(kernel, device_of(kernel, folder), folder)
    with ExitStack() as files:
        yield LiveBackend(kernel, folder, filesystem, seed, files)
