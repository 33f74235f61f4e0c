"""The parameters of lakeml_readahead.ko."""

from collections.abc import Sequence

from lakeml.errors import LakemlError
from lakeml.target.kernel import Kernel

_PARAMETERS = "/sys/module/lakeml_readahead/parameters"
_HELD = ("devices", "files", "overridden open files", "crowded out")


def settings(
    window_ms: int | None = None, class_kib: Sequence[int] = (), device: str | None = None
) -> dict[str, str]:
    """Of those that are given."""
    values = {"window_ms": window_ms, "class_kib": ",".join(map(str, class_kib)), "device": device}
    return {f"{_PARAMETERS}/{name}": str(value) for name, value in values.items() if value}


def facts(kernel: Kernel) -> dict[str, str]:
    names = ("window_ms", "class_kib", "device")
    try:
        text = kernel.tool("cat", *(f"{_PARAMETERS}/{name}" for name in (*names, "held")))
    except LakemlError as error:
        raise LakemlError("the modules are not loaded on this target: push a model") from error
    return dict(zip((*names, *_HELD), text.decode().split(), strict=True))
