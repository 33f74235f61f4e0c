"""The parameters of lakeml_readahead.ko."""

import re
from collections.abc import Sequence

from lakeml.target.kernel import Kernel
from lakeml.target.parameters import Parameters

_PARAMETERS = Parameters("readahead")
_HELD = ("devices", "files", "overridden open files", "crowded out")


def settings(
    window_ms: int | None = None, class_kib: Sequence[int] = (), device: str | None = None
) -> dict[str, str]:
    """Of those that are given."""
    sizes = ",".join(map(str, class_kib)) or None
    return _PARAMETERS.settings(window_ms=window_ms, class_kib=sizes, device=device)


def device_of(kernel: Kernel, name: str) -> str:
    """The MAJOR:MINOR of a block device, or of the file system that holds a path."""
    if re.fullmatch(r"\d{1,4}:\d{1,7}", name, re.ASCII):
        return name
    mode, own, holder = kernel.tool("stat", "-Lc%A %Hr:%Lr %Hd:%Ld", "--", name).decode().split()
    return own if mode.startswith("b") else holder


def facts(kernel: Kernel) -> dict[str, str]:
    names = ("window_ms", "class_kib", "device")
    values = " ".join(_PARAMETERS.read(kernel, *names, "held")).split()
    return dict(zip((*names, *_HELD), values, strict=True))
