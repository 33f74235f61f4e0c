"""The process that stands in for a computational drive."""

import errno
import fcntl
import io
import json
import os
import queue
import signal
import stat
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from lakeml.config.schema import check_range
from lakeml.errors import LakemlError, reported
from lakeml.subsystems.lambdaio import abi, module
from lakeml.subsystems.lambdaio._native import ffi, lib

_BLKSSZGET = 0x1268


@dataclass
class Drive:
    """A computational drive, by default the paper's board.

    Bandwidths are in GB/s. ``speed`` is a core's speed relative to the host's, as on stats64.
    """

    media_gbps: float = 3.52
    link_gbps: float = 3.22
    speed: float = 0.34
    cores: int = 4

    def __post_init__(self) -> None:
        check_range("the drive's media_gbps", self.media_gbps, 0.001, 1000)
        check_range("the drive's link_gbps", self.link_gbps, 0.001, 1000)
        check_range("the drive's speed", self.speed, 0.001, 1)
        check_range("the drive's cores", self.cores, 1, 64)


def _sector_size(disk: int) -> int:
    if not stat.S_ISBLK(os.fstat(disk).st_mode):
        return 1
    return int.from_bytes(fcntl.ioctl(disk, _BLKSSZGET, bytes(4)), sys.byteorder)


def serve(drive: Drive, disk: int, channels: Sequence[int]) -> None:
    """Serve commands, with one core for each channel, until a channel closes."""
    rates = (1e9 * drive.media_gbps, 1e9 * drive.link_gbps, drive.speed)
    state = ffi.new("struct lakeml_drive *", [disk, _sector_size(disk), *rates])
    ended: queue.SimpleQueue[int] = queue.SimpleQueue()

    def run_core(channel: int) -> None:
        ended.put(lib.lakeml_drive_serve(state, channel))

    for channel in channels:
        threading.Thread(target=run_core, args=(channel,), daemon=True).start()
    if (code := ended.get()) not in (0, errno.EPIPE, errno.ECONNRESET):
        raise LakemlError(f"a core of the device failed: {os.strerror(code)}")


def _block_device(path: Path) -> Path:
    status = path.stat()
    if stat.S_ISBLK(status.st_mode):
        return path
    disk = Path(f"/sys/dev/block/{os.major(status.st_dev)}:{os.minor(status.st_dev)}")
    if not disk.exists():
        raise LakemlError(f"{path}: is not on a block device: name a disk with ext4 or XFS")
    return Path("/dev", disk.resolve().name.replace("!", "/"))


@contextmanager
def attached(drive: Drive, path: Path, write: bool) -> Iterator[tuple[int, list[int]]]:
    """Attach to the disk of ``path``, and yield its descriptor and a channel for each core."""
    with ExitStack() as stack:
        devices = [stack.enter_context(module.open_device()) for _ in range(drive.cores)]
        disk = os.open(_block_device(path), (os.O_RDWR if write else os.O_RDONLY) | os.O_DIRECT)
        stack.enter_context(io.FileIO(disk))
        for device in devices:
            module.ioctl(device, abi.Ioctl.ATTACH, fd=disk)
        yield disk, [device.fileno() for device in devices]


def start(
    drive: Drive, disk: int, channels: Sequence[int], prefix: Sequence[str] = ()
) -> subprocess.Popen[bytes]:
    """Start the drive's process, and return when it is ready. It ends when its stdin closes."""
    arguments = json.dumps([asdict(drive), disk, list(channels)])
    child = subprocess.Popen(
        [*prefix, sys.executable, "-P", "-m", __name__, arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        pass_fds=[disk, *channels],
    )
    assert child.stdout
    if not child.stdout.readline():
        child.communicate()
        raise LakemlError("the device's process did not start")
    return child


def _main() -> None:
    settings, disk, channels = json.loads(sys.argv[1])
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def exit_when_stdin_closes() -> None:
        os.read(0, 1)
        os._exit(0)

    threading.Thread(target=exit_when_stdin_closes, daemon=True).start()
    print("ready", flush=True)
    with reported(debug=False):
        serve(Drive(**settings), disk, channels)
    os._exit(0)


if __name__ == "__main__":
    _main()
