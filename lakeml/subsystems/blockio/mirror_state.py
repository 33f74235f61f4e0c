"""Reads the state of the mirrors' replicas from device-mapper."""

import re
from dataclasses import dataclass

from lakeml.target.kernel import Kernel

SECTOR = 512
# In a table, the devices follow NAME CHUNK_SECTORS SLOW_US WINDOW SLOWDOWN.
_LEADING_ARGUMENTS = 5


@dataclass(frozen=True)
class MirrorState:
    """One `lakeml` line of a device-mapper device's table."""

    device: str
    first_sector: int
    # For each replica, one of the states that docs/reference/mirror.md lists.
    states: list[str]
    # How many bytes have been compared or copied, or None once the mirror has started.
    scanned: int | None


def _dmsetup_words(kernel: Kernel, command: str) -> dict[tuple[str, int], list[str]]:
    """Return the words that `dmsetup` shows of each mirror, by device and first sector."""
    # Without --noflush, asking for the status makes any thin pool commit its metadata.
    text = kernel.programs.run("dmsetup", command, "--target", "lakeml", "--noflush").decode()
    lines = re.findall(r"^(.+): (\d+) \d+ lakeml (.+)$", text, re.MULTILINE)
    return {(device, int(first)): words.split() for device, first, words in lines}


def mirror_states(kernel: Kernel) -> list[MirrorState]:
    """Return the state of every mirror, including those that were made with dmsetup."""
    mirrors = []
    for (device, first_sector), words in _dmsetup_words(kernel, "status").items():
        cells = [word.split(":") for word in words[2:]]
        scanned = int(cells.pop()[1]) * SECTOR if cells[-1][0] == "starting" else None
        mirrors.append(MirrorState(device, first_sector, [cell[0] for cell in cells], scanned))
    return mirrors


def replica_paths(kernel: Kernel, mirror: MirrorState) -> list[str]:
    """Return the paths of a mirror's replicas, or none if it has been removed since."""
    table = _dmsetup_words(kernel, "table").get((mirror.device, mirror.first_sector), [])
    listing = kernel.programs.run(
        "lsblk", "--all", "--list", "--noheadings", "--output", "MAJ:MIN,PATH"
    )
    paths = dict(re.findall(r"^ *(\d+:\d+) +(.+?) *$", listing.decode(), re.MULTILINE))
    # A disk that has been unplugged has only its number left.
    return [paths.get(number, number) for number in table[_LEADING_ARGUMENTS:]]
