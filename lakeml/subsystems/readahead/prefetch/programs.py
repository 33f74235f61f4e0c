"""The real programs that the prefetcher is measured on, and their recording by `lakeml collect`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lakeml.config import loading
from lakeml.config.schema import Config, WorkloadConfig, check_names
from lakeml.data.trace import TraceInfo
from lakeml.errors import LakemlError
from lakeml.subsystems.readahead.params import PagecacheConfig
from lakeml.target.folders import open_folder
from lakeml.target.kernel import Kernel
from lakeml.target.standins import Standin
from lakeml.ui.progress import step

__all__ = ["PROGRAMS"]

PROGRAMS = ("sqlite-reports", "startups", "random")
# Room for any one program's files. This is also the smallest size of XFS.
DISK_MIB = 300


def program_seed(seed: int, is_recorded: bool) -> int:
    """Return a program's own seed. Models train on recordings, so no live run shares one's seed."""
    return 2 * seed + (not is_recorded)


def install(kernel: Kernel, name: str, folder: str) -> list[str]:
    """Write a program's files into a new folder, and return its command, which lacks the seed."""
    check_names("program", [name], PROGRAMS)
    script = kernel.files.upload(Path(__file__).with_name("jobs.py"))
    command = [kernel.python, "-IS", script, name, folder]
    with step(f"Writing the files of {name}"):
        kernel.programs.run_workload(WorkloadConfig.running(name, [*command, "fill"]))
    return command


@contextmanager
def collected(kernel: Kernel, settings: Config, info: TraceInfo) -> Iterator[WorkloadConfig]:
    """Prepare a program for recording. Its cache is warm, so that a pause is its own think time."""
    workload = loading.need(settings.workload, "workload")
    if workload.seconds:
        raise LakemlError(f"{workload.name} does a fixed amount of work: drop workload.seconds")
    options = loading.section(settings, "pagecache", PagecacheConfig)
    disk = Standin(DISK_MIB, settings.seed)
    with open_folder(kernel, options.folder, disk, options.filesystem) as (folder, source):
        info.source = source
        info.config["seed"] = settings.seed
        command = install(kernel, workload.name, f"{folder}/{workload.name}")
        seed = program_seed(settings.seed, is_recorded=True)
        yield WorkloadConfig.running(workload.name, [*command, str(seed)])
