"""What BPF programs need in order to call lakeml.ko, and the calls that reached no slot."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from lakeml.kernel.headers import configuration
from lakeml.system.packages import PACKAGES, install_hint

_OLDEST_KERNEL = (6, 12)
_PARAMETERS = "/sys/module/lakeml/parameters"
HAS_KFUNCS = f"{_PARAMETERS}/kfuncs"
# The parameter that counts each kind of call, and why such a call got its fallback.
LOST_CALLS = {
    f"{_PARAMETERS}/bpf_unknown_calls": "their slot did not exist. A slot appears after its "
    "program's first call; if this count grows, `dmesg` says why it cannot",
    f"{_PARAMETERS}/bpf_skipped_calls": "they came from inside another call, or from an idle CPU "
    "that RCU was not watching",
}


def has_option(headers: Path, option: str) -> bool:
    """Return whether an option is set in the configuration of the kernel with these headers."""
    path = configuration(headers)
    return path.exists() and f"\n{option}=y\n" in path.read_text(errors="replace")


def obstacles(release: str, headers: Path) -> Iterator[str]:
    """Yield each reason why a build here for that kernel gives no kfuncs, with its remedy."""
    if tuple(map(int, re.findall(r"\d+", release)[:2])) < _OLDEST_KERNEL:
        yield "they need Linux 6.12 or later, with module BTF; the rest of lakeml works"
        return
    if not (headers / "Makefile").exists():
        yield "install the kernel's headers"
        return
    if not has_option(headers, "CONFIG_DEBUG_INFO_BTF_MODULES"):
        yield "the kernel has no module BTF: boot one with CONFIG_DEBUG_INFO_BTF_MODULES=y"
    if not (headers / "vmlinux").exists():
        yield (
            "module BTF is made from a vmlinux among the headers: on that kernel, "
            f"copy /sys/kernel/btf/vmlinux into {headers}"
        )
    if not (headers / "tools/bpf/resolve_btfids/resolve_btfids").exists():
        yield f"module BTF needs the kernel's tools/bpf/resolve_btfids, which {headers} lacks"
    # A guest kernel's GNUmakefile selects the compiler that lakeml has fetched, and its pahole.
    if not (PACKAGES["pahole"].is_installed or (headers / "GNUmakefile").exists()):
        yield f"module BTF needs pahole: run `{install_hint('pahole')}`"


def describe_lost_calls(counts: Mapping[str, str]) -> list[str]:
    """Return a line for each of the parameters in LOST_CALLS whose count is not 0."""
    return [
        f"{int(count):,} calls of BPF programs got their fallback, as {LOST_CALLS[path]}"
        for path, count in counts.items()
        if int(count)
    ]
