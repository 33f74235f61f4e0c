"""Checks and settings for the modules that move a process's pages between NUMA nodes."""

from typing import TYPE_CHECKING

from lakeml.errors import LakemlError

if TYPE_CHECKING:
    from lakeml.target.kernel import Kernel

# The kernel's automatic NUMA balancing would move the pages back.
NO_BALANCING = {"/proc/sys/kernel/numa_balancing": "0"}
PAGES_PER_MIB = 256


def check_nodes(kernel: "Kernel", fast: int, slow: int) -> None:
    """Raise unless these are two different nodes with memory. A negative node is not checked."""
    listed = kernel.programs.run("cat", "/sys/devices/system/node/has_memory").decode().strip()
    spans = [[*map(int, span.split("-"))] for span in listed.split(",")]
    with_memory = {node for span in spans for node in range(span[0], span[-1] + 1)}
    if fast == slow >= 0 or any(node >= 0 and node not in with_memory for node in (fast, slow)):
        remedy = "choose two of those"
        if listed.isdigit():
            remedy = "a guest gets a second from guest.slow_mib=512, or `lakeml guest --slow-mib`"
        raise LakemlError(
            f"the fast and slow nodes are {fast} and {slow}, and those with memory are {listed}: "
            f"{remedy}"
        )


def check_process(kernel: "Kernel", process: str) -> None:
    """Raise if a process that is given by its id does not exist. A named one may start later."""
    if process.isdigit() and not kernel.files.exists(f"/proc/{process}"):
        raise LakemlError(f"there is no process {process} on this target: give its id there")
