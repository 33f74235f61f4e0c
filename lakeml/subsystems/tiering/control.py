"""The parameters of lakeml_tiering.ko, and the nodes that it moves pages between."""

from lakeml.errors import LakemlError
from lakeml.target.kernel import Kernel
from lakeml.target.parameters import Parameters

SLOT = "tiering"
_PARAMETERS = Parameters("tiering")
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
settings = _PARAMETERS.settings


def facts(kernel: Kernel) -> dict[str, str]:
    *values, state = _PARAMETERS.read(kernel, *_NAMES, "state")
    return dict(zip((*_NAMES, *_STATE), (*values, *state.split()), strict=True))


def check_nodes(kernel: Kernel, fast: int, slow: int) -> None:
    listed = kernel.tool("cat", "/sys/devices/system/node/has_memory").decode().strip()
    spans = [[*map(int, span.split("-"))] for span in listed.split(",")]
    named = [node for node in (fast, slow) if node >= 0]
    if fast == slow >= 0 or not all(any(s[0] <= n <= s[-1] for s in spans) for n in named):
        remedy = "choose two of those"
        if listed.isdigit():
            remedy = "a guest gets a second from guest.slow_mib=512, or `lakeml guest --slow-mib`"
        raise LakemlError(
            f"the fast and slow nodes are {fast} and {slow}, and those with memory are {listed}: "
            f"{remedy}"
        )


def check_process(kernel: Kernel, process: str) -> None:
    """One that is given by name may start later."""
    if process.isdigit() and not kernel.exists(f"/proc/{process}"):
        raise LakemlError(f"there is no process {process} on this target: give its id there")
