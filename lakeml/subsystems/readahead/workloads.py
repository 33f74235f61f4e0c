"""Sets up the file system that the readahead workloads read, and runs them on it."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path

from lakeml.collect.recorder import fixed_workload
from lakeml.config import loading
from lakeml.config.schema import Config, WorkloadConfig, check_range
from lakeml.data.trace import TraceInfo
from lakeml.errors import LakemlError
from lakeml.subsystems.readahead import programs
from lakeml.subsystems.readahead.control import device_of
from lakeml.subsystems.readahead.params import WORKLOADS, PagecacheConfig
from lakeml.target.folders import open_folder
from lakeml.target.kernel import Kernel
from lakeml.target.standins import Standin
from lakeml.ui.progress import step

# Room for a journal and for RocksDB's log. This is also the smallest size of XFS.
_SPARE_MIB = 300


@dataclass
class Files:
    """A folder on the target, which holds the workloads' data."""

    kernel: Kernel
    options: PagecacheConfig
    folder: str
    source: str
    device: str
    readahead_path: str
    _made: set[str] = field(default_factory=set)

    def _data(self, name: str) -> str:
        """Return the folder with a workload's data, and write the data if it is not there yet."""
        program = programs.program_of(name)
        folder = f"{self.folder}/{program}"
        if folder not in self._made:
            self.kernel.programs.require(program)
            with step(f"Writing the data of {name}"):
                script = f'mkdir "$0" && cd "$0" && {programs.fill_script(name, self.options)}'
                self.kernel.programs.run_workload(
                    WorkloadConfig.running(name, ["sh", "-c", script, folder])
                )
            self._made.add(folder)
        return folder

    @cached_property
    def _cold_script(self) -> str:
        return self.kernel.files.upload(Path(__file__).with_name("cold.py"))

    def job(self, name: str, seed: int, advise_random: bool = False) -> WorkloadConfig:
        """Return a job that runs a workload once, from a cold cache."""
        argv = [self.kernel.python, "-IS", self._cold_script, self._data(name)]
        argv += [str(self.options.cache_mib << 20), f"{self.folder}/out"]
        argv += programs.command(name, self.options, seed, advise_random)
        return WorkloadConfig.running(name, argv)

    def read_last_job(self, name: str) -> tuple[int, int, list[programs.Phase]]:
        """Return the device's read requests and bytes during the last job, and the job's phases."""
        saved = json.loads(self.kernel.programs.run("cat", f"{self.folder}/out"))
        return saved["requests"], saved["bytes"], programs.parse_phases(name, saved["lines"])

    def readahead(self, kib: int | None) -> dict[str, str]:
        """Return the setting that gives the device this readahead size, if there is a size."""
        return {} if kib is None else {self.readahead_path: str(kib)}


def readahead_path(kernel: Kernel, device: str, folder: str) -> str:
    """Return the path of a device's read_ahead_kb. A partition uses that of its disk."""
    if device.startswith("0:"):
        raise LakemlError(
            f"{folder}: its file system has no single block device whose reads could be counted: "
            "give pagecache.folder on ext4 or XFS"
        )
    script = "cd -P $0; test -d bdi || cd ..; cd -P bdi; pwd"
    output = kernel.programs.run("sh", "-ec", script, f"/sys/dev/block/{device}")
    return f"{output.decode().strip()}/read_ahead_kb"


@contextmanager
def open_files(kernel: Kernel, options: PagecacheConfig, seed: int) -> Iterator[Files]:
    """Yield a temporary folder inside ``pagecache.folder``, or else on a stand-in disk."""
    check_range("pagecache.cache_mib", options.cache_mib, 1, options.data_mib - 1)
    disk = Standin(4 * options.data_mib + _SPARE_MIB, seed)
    with open_folder(kernel, options.folder, disk, options.filesystem) as (folder, source):
        device = device_of(kernel, folder)
        path = readahead_path(kernel, device, os.path.dirname(folder))
        yield Files(kernel, options, folder, source, device, path)


@contextmanager
def collected(kernel: Kernel, settings: Config, info: TraceInfo) -> Iterator[WorkloadConfig]:
    """Prepare a workload for recording. Then add its phases and device reads to the trace."""
    workload = fixed_workload(settings, WORKLOADS, "pagecache.operations")
    options = loading.section(settings, "pagecache", PagecacheConfig)
    with open_files(kernel, options, settings.seed) as files:
        info.source = files.source
        info.config |= {"pagecache": asdict(options), "seed": settings.seed}
        job = files.job(workload.name, settings.seed)
        with kernel.settings.applied(files.readahead(options.readahead_kib)):
            yield job
        requests, size, phases = files.read_last_job(workload.name)
        info.config["phases"] = [asdict(phase) for phase in phases]
        info.config["device_read"] = {"requests": requests, "bytes": size}
