"""Makes a temporary folder for a workload's files, on a real disk or on a stand-in."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from lakeml.target.kernel import Kernel
from lakeml.target.standins import Standin, standin_paths, standin_source

# These options leave no background initialization, which would write during a run.
_MKFS = {"ext4": ["-E", "lazy_itable_init=0,lazy_journal_init=0,nodiscard"], "xfs": ["-K"]}
_UNMOUNT = '! mountpoint -q "$0" || umount "$0"'


@contextmanager
def open_folder(
    kernel: Kernel, parent: str | None, disk: Standin, filesystem: str
) -> Iterator[tuple[str, str]]:
    """Yield a new folder in ``parent``, or else on a stand-in disk, and its results' `source`."""
    with ExitStack() as stack:
        folder = stack.enter_context(kernel.files.temporary_folder(parent or "/run"))
        if not parent:
            (path,) = standin_paths(kernel, 1)
            stack.enter_context(kernel.settings.applied(disk.settings(1)))
            kernel.programs.run(f"mkfs.{filesystem}", "-q", *_MKFS[filesystem], path)
            # A mount that makes the kernel log a warning raises an error, and is mounted even so.
            stack.enter_context(kernel.programs.finally_running("sh", "-c", _UNMOUNT, folder))
            kernel.programs.run("mount", "-t", filesystem, "-o", "noatime", path, folder)
        yield folder, kernel.machine.source if parent else standin_source(kernel.machine.source)
