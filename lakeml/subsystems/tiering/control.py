"""The parameters of lakeml_tiering.ko, and the nodes that it moves pages between."""

from lakeml.errors import LakemlError
from lakeml.target.kernel import Kernel

SLOT = "tiering"
_PARAMETERS = "/sys/module/lakeml_tiering/parameters"
_NAMES = ("process", "fast_node", "slow_node", "fast_pages", "pages_per_second", "scan_ms", "scans")
_STATE = (
    "pid",
    "pages",
    "fast",
    "scans_done",
    "seen",
    "seen_fast",
    "promoted",
    "demoted",
    "failed",
)
# It would move the pages back.
NO_BALANCING = {"/proc/sys/kernel/numa_balancing": "0"}


def settings(**values: object) -> dict[str, str]:
    """Of those that are not None."""
    return {
        f"{_PARAMETERS}/{key}": str(value) for key, value in values.items() if value is not None
    }


def facts(kernel: Kernel) -> dict[str, str]:
    try:
        text = kernel.tool("cat", *(f"{_PARAMETERS}/{name}" for name in (*_NAMES, "state")))
    except LakemlError as error:
        raise LakemlError("the modules are not loaded on this target: push a model") from error
    *values, state, _ = text.decode(errors="replace").split("\n")
    return dict(zip((*_NAMES, *_STATE), (*values, *state.split()), strict=True))


def check_nodes(kernel: Kernel, fast: int, slow: int) -> None:
    listed = kernel.tool("cat", "/sys/devices/system/node/has_memory").decode().strip()
    spans = [[*map(int, span.split("-"))] for span in listed.split(",")]
    if fast == slow or not all(any(s[0] <= n <= s[-1] for s in spans) for n in (fast, slow)):
        remedy = "choose two of those"
        if listed.isdigit():
            remedy = "a guest gets a second from guest.slow_mib=512, or `lakeml guest --slow-mib`"
        raise LakemlError(
            f"the fast and slow nodes are {fast} and {slow}, and those with memory are {listed}: "
            f"{remedy}"
        )
