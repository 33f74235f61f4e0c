"""The feature registries of lakeml.ko, as DataFrames."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from lakeml.collect.recorder import info_of
from lakeml.deploy.targets import open_kernel
from lakeml.errors import LakemlError, suggest
from lakeml.kernel import abi
from lakeml.target.kernel import Kernel

_TAKE_BYTES = 8 << 20
_HEADER = ("sequence", "ts_begin", "ts_end")


@dataclass(frozen=True)
class Registry:
    name: str
    sys: str
    window: int
    vector_size: int
    committed: int
    held: int
    lost: int
    # Each key's size and entries.
    keys: dict[str, tuple[int, int]]
    decimals: dict[str, int]

    def frame(self, vectors: bytes) -> pd.DataFrame:
        raw = np.frombuffer(vectors, np.uint8).reshape(-1, self.vector_size)
        columns: list[tuple[str, Any]] = []
        at = 0
        layout = [(name, 8, 1, 0) for name in _HEADER]
        layout += [(key, *shape, self.decimals[key]) for key, shape in self.keys.items()]
        for key, size, entries, decimals in layout:
            for entry in range(entries):
                cells = np.ascontiguousarray(raw[:, at : at + size])
                is_integer = size in (1, 2, 4, 8)
                values = cells.view(f"<i{size}")[:, 0] if is_integer else list(map(bytes, cells))
                if is_integer and decimals:
                    values = np.divide(values, 10**decimals)
                columns.append((f"{key}[{entry}]" if entries > 1 else key, values))
                at += -(-size // 8) * 8
        # By position, because a key may be named like a column of the header.
        frame = pd.DataFrame({index: values for index, (_, values) in enumerate(columns)})
        return frame.set_axis([name for name, _ in columns], axis="columns")


def _text(name: bytes) -> str:
    return name.partition(b"\0")[0].decode(errors="replace")


def listed(kernel: Kernel) -> list[Registry]:
    size, data = 1 << 16, b""
    while size > len(data):
        size, data = kernel.slots.ioctl(abi.Ioctl.REGISTRIES, "scratch", out_size=size)
    found, at = [], 0
    while at < size:
        name, sys, features, *counts = abi.REGISTRY_INFO.unpack_from(data, at)
        start = at + abi.REGISTRY_INFO.size
        at = start + features * abi.KEY.size
        schema = [(_text(key), *rest) for key, *rest in abi.KEY.iter_unpack(data[start:at])]
        keys = {key: (width, entries) for key, width, _, entries in schema}
        decimals = {key: places for key, _, places, _ in schema}
        found.append(Registry(_text(name), _text(sys), *counts, keys, decimals))  # type: ignore[call-arg]
    return found


def drain_from(kernel: Kernel, name: str, sys: str | None = None) -> pd.DataFrame:
    every = listed(kernel)
    found = [each for each in every if each.name == name and sys in (None, each.sys)]
    if len(found) > 1:
        systems = ", ".join(each.sys for each in found)
        raise LakemlError(f"several registries are named {name!r}: give the sys, one of {systems}")
    if not found:
        hint = suggest(name, [each.name for each in every]) if every else "no module has made one"
        raise LakemlError(f"there is no registry {name!r}{f' of {sys!r}' if sys else ''}: {hint}")
    registry, parts = found[0], []
    # Only what it holds now, or a busy one would never be done.
    left = registry.held * registry.vector_size
    while left:
        size, data = kernel.slots.ioctl(
            abi.Ioctl.TAKE, name, registry.sys.encode(), out_size=min(left, _TAKE_BYTES)
        )
        parts.append(data)
        left = left - size if size else 0
    frame = registry.frame(b"".join(parts))
    lost = max(
        (e.lost for e in listed(kernel) if (e.name, e.sys) == (name, registry.sys)), default=0
    )
    frame.attrs.update(info_of(kernel, "registry").attrs(), lost=lost, name=name, sys=registry.sys)
    return frame


def registries(target: str = "guest") -> pd.DataFrame:
    """A row for each registry, with its counts and its keys."""
    with open_kernel(target, "registries") as kernel:
        found = listed(kernel)
    columns = ["name", "sys", "window", "committed", "held", "lost", "keys"]
    return pd.DataFrame(
        [[getattr(each, key) for key in columns] for each in found], columns=columns
    )


def drain(name: str, sys: str | None = None, target: str = "guest") -> pd.DataFrame:
    """Take the vectors that a registry holds out of it, oldest first."""
    with open_kernel(target, "registries") as kernel:
        return drain_from(kernel, name, sys)
