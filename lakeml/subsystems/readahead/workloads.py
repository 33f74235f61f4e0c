"""The file system that the workloads read from, and `lakeml collect`'s way to run them there."""

import json
import os
import shlex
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
from lakeml.subsystems.readahead.params import FIO, WORKLOADS, PagecacheConfig
from lakeml.subsystems.readahead.rig import Outcome
from lakeml.target.folders import open_folder
from lakeml.target.kernel import Kernel
from lakeml.target.standins import Standin
from lakeml.ui.progress import step

# Beside the data: a journal, and what RocksDB sets aside for its log. XFS wants 300 in all.
_SPARE_MIB = 300


@dataclass
class Files:
    kernel: Kernel
    options: PagecacheConfig
    folder: str
    source: str
    device: str
    # The file that holds the device's readahead.
    setting: str
    _made: set[str] = field(default_factory=set)

    def _data(self, name: str) -> str:
        """The workload's, made when first needed."""
        folder = f"{self.folder}/{'fio' if name in FIO else 'rocksdb'}"
        if folder not in self._made:
            self.kernel.programs.require("fio" if name in FIO else "rocksdb")
            size = f"bs=1M count={self.options.data_mib}"
            zeros = [f"dd if=/dev/zero of={file} {size}" for file in programs.FIO_FILES]
            # What first loads a program is charged for its pages, and that must not be a run.
            fill = [shlex.join(programs.fill(self.options, "."))]
            steps = [*zeros, "fio --version"] if name in FIO else fill
            with step(f"Writing the data of {name}"):
                script = " && ".join(['mkdir "$0"', 'cd "$0"', *steps])
                self.kernel.programs.run_workload(
                    WorkloadConfig.running(name, ["sh", "-c", script, folder])
                )
            self._made.add(folder)
        return folder

    @cached_property
    def _cold(self) -> list[str]:
        return [
            self.kernel.python,
            "-IS",
            self.kernel.files.upload(Path(__file__).with_name("cold.py")),
        ]

    def job(self, name: str, seed: int, hinted: bool = False) -> WorkloadConfig:
        cold = [
            *self._cold,
            self._data(name),
            str(self.options.cache_mib << 20),
            f"{self.folder}/out",
        ]
        return WorkloadConfig.running(
            name, [*cold, *programs.command(name, self.options, seed, hinted)]
        )

    def outcome(self, name: str) -> Outcome:
        """Of the last job, without its windows."""
        told = json.loads(self.kernel.programs.run("cat", f"{self.folder}/out"))
        return Outcome(told["requests"], told["bytes"], programs.phases(name, told["lines"]), {})

    def readahead(self, kib: int | None) -> dict[str, str]:
        return {} if kib is None else {self.setting: str(kib)}


def _readahead_setting(kernel: Kernel, device: str, folder: str) -> str:
    """A partition has none of its own."""
    if device.startswith("0:"):
        raise LakemlError(
            f"{folder}: its file system has no single block device whose reads could be counted: "
            "give pagecache.folder on ext4 or XFS"
        )
    script = "cd -P $0; test -d bdi || cd ..; cd -P bdi; pwd"
    found = kernel.programs.run("sh", "-ec", script, f"/sys/dev/block/{device}")
    return f"{found.decode().strip()}/read_ahead_kb"


@contextmanager
def open_files(kernel: Kernel, options: PagecacheConfig, seed: int) -> Iterator[Files]:
    """A new folder inside the user's, or else a new file system on a stand-in disk."""
    check_range("pagecache.cache_mib", options.cache_mib, 1, options.data_mib - 1)
    disk = Standin(3 * options.data_mib + _SPARE_MIB, seed)
    with open_folder(kernel, options.folder, disk, options.filesystem) as (folder, source):
        device = device_of(kernel, folder)
        setting = _readahead_setting(kernel, device, os.path.dirname(folder))
        yield Files(kernel, options, folder, source, device, setting)


@contextmanager
def collected(kernel: Kernel, settings: Config, info: TraceInfo) -> Iterator[WorkloadConfig]:
    """The trace also keeps the run's phases, and what its device read."""
    workload = fixed_workload(settings, WORKLOADS, "pagecache.operations")
    options = loading.section(settings, "pagecache", PagecacheConfig)
    with open_files(kernel, options, settings.seed) as files:
        info.source = files.source
        info.config |= {"pagecache": asdict(options), "seed": settings.seed}
        job = files.job(workload.name, settings.seed)
        with kernel.settings.applied(files.readahead(options.readahead_kib)):
            yield job
        outcome = files.outcome(workload.name)
        info.config["phases"] = [asdict(phase) for phase in outcome.phases]
        info.config["device_read"] = {"requests": outcome.requests, "bytes": outcome.size_bytes}
