"""A folder for a workload's files, which is gone afterwards."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from lakeml.subsystems.blockio.disks import standin_paths, standin_settings, standin_source
from lakeml.target.kernel import Kernel

# Nothing may be left for the kernel to write in the middle of a run.
_MKFS = {"ext4": ["-E", "lazy_itable_init=0,lazy_journal_init=0,nodiscard"], "xfs": ["-K"]}
_UNMOUNT = '! mountpoint -q "$0" || umount "$0"'


@dataclass(frozen=True)
class Standin:
    mib: int
    seed: int = 0
    slowdown: int = 1
    steady_mbps: tuple[int, int] = (0, 0)


@contextmanager
def open_folder(
    kernel: Kernel, parent: str | None, disk: Standin, filesystem: str
) -> Iterator[tuple[str, str]]:
    """A new folder inside ``parent``, or else a new file system on a stand-in; and its source."""
    with ExitStack() as stack:
        folder = stack.enter_context(kernel.temporary_folder(parent or "/run"))
        if not parent:
            (path,) = standin_paths(kernel, 1)
            settings = standin_settings(1, disk.slowdown, disk.seed, disk.mib, disk.steady_mbps)
            stack.enter_context(kernel.settings(settings))
            kernel.tool(f"mkfs.{filesystem}", "-q", *_MKFS[filesystem], path)
            # A mount that makes the kernel log a warning raises an error, and is mounted even so.
            stack.enter_context(kernel.finally_running("sh", "-c", _UNMOUNT, folder))
            kernel.tool("mount", "-t", filesystem, "-o", "noatime", path, folder)
        yield folder, kernel.machine.source if parent else standin_source(kernel)
