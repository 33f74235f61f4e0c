"""The parameters of lakeml_klocs.ko, and its list of knodes."""

import re

from lakeml.target.kernel import Kernel
from lakeml.target.parameters import Parameters

SLOT = "klocs"
PARAMETERS = Parameters("klocs")
_NAMES = (
    *("policy", "fast_node", "slow_node", "fast_pages", "pages_per_second"),
    *("tick_ms", "cold_ticks", "memory_kib"),
)
_STATE = (
    *("knodes", "fast", "metadata_bytes", "accesses", "fast_accesses", "promoted", "demoted"),
    *("failed", "skipped", "stale", "tracked_bytes", "attributed_bytes"),
)


def facts(kernel: Kernel) -> dict[str, int]:
    values = " ".join(PARAMETERS.read(kernel, *_NAMES, "state")).split()
    return dict(zip((*_NAMES, *_STATE), map(int, values), strict=True))


def knodes(kernel: Kernel, count: int) -> list[dict[str, int | str]]:
    """The coldest. A name is its first 23 bytes."""
    listed = kernel.tool("head", f"-n{count + 1}", "/proc/lakeml_knodes")
    header, *lines = (line.split(b" ") for line in listed.splitlines())

    def value(key: bytes, word: bytes) -> int | str:
        if key not in (b"device", b"type", b"name"):
            return int(word)
        return re.sub(rb"\\(\d{3})", lambda it: bytes([int(it[1], 8)]), word).decode(
            errors="replace"
        )

    return [{k.decode(): value(k, v) for k, v in zip(header, line, strict=True)} for line in lines]
