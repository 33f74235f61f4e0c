"""The feature registries of lakeml.ko, as DataFrames."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from lakeml.collect.recorder import new_trace_info
from lakeml.deploy.targets import open_kernel
from lakeml.errors import LakemlError, suggest
from lakeml.kernel import abi
from lakeml.kernel.abi import decode_name
from lakeml.target.kernel import Kernel

_TAKE_BYTES = 8 << 20
_HEADER = ("sequence", "ts_begin", "ts_end")


@dataclass(frozen=True)
class Registry:
    """A feature registry's schema, and its counts of vectors."""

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
        """Decode vectors into a frame, with a column for each entry of each key."""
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


def list_registries(kernel: Kernel) -> list[Registry]:
    """Return every registry of a kernel."""
    size, data = 1 << 16, b""
    while size > len(data):
        size, data = kernel.slots.ioctl(abi.Ioctl.REGISTRIES, "scratch", out_size=size)
    described, at = [], 0
    while at < size:
        name, sys, features, *counts = abi.REGISTRY_INFO.unpack_from(data, at)
        start = at + abi.REGISTRY_INFO.size
        at = start + features * abi.KEY.size
        schema = [(decode_name(key), *rest) for key, *rest in abi.KEY.iter_unpack(data[start:at])]
        keys = {key: (width, entries) for key, width, _, entries in schema}
        decimals = {key: places for key, _, places, _ in schema}
        names = decode_name(name), decode_name(sys)
        described.append(Registry(*names, *counts, keys, decimals))  # type: ignore[call-arg]
    return described


def drain_from(kernel: Kernel, name: str, sys: str | None = None) -> pd.DataFrame:
    """Remove the vectors that a registry holds, and return them, oldest first."""
    known = list_registries(kernel)
    matches = [other for other in known if other.name == name and sys in (None, other.sys)]
    if len(matches) > 1:
        systems = ", ".join(other.sys for other in matches)
        raise LakemlError(f"several registries are named {name!r}: give the sys, one of {systems}")
    if not matches:
        hint = suggest(name, [other.name for other in known]) if known else "no module has made one"
        raise LakemlError(f"there is no registry {name!r}{f' of {sys!r}' if sys else ''}: {hint}")
    registry, parts = matches[0], []
    # Take only what it holds now, or a busy registry would never be drained.
    left = registry.held * registry.vector_size
    while left:
        size, data = kernel.slots.ioctl(
            abi.Ioctl.TAKE, name, registry.sys.encode(), out_size=min(left, _TAKE_BYTES)
        )
        parts.append(data)
        left = left - size if size else 0
    frame = registry.frame(b"".join(parts))
    same = (now for now in list_registries(kernel) if (now.name, now.sys) == (name, registry.sys))
    lost = max((now.lost for now in same), default=0)
    frame.attrs.update(
        new_trace_info(kernel, "registry").attrs(), lost=lost, name=name, sys=registry.sys
    )
    return frame


def registries(target: str = "guest") -> pd.DataFrame:
    """Return a row for each of the target's feature registries, with its counts and its keys."""
    columns = ["name", "sys", "window", "committed", "held", "lost", "keys"]
    with open_kernel(target, "registries") as kernel:
        return pd.DataFrame(map(vars, list_registries(kernel)), columns=columns)


def drain(name: str, sys: str | None = None, target: str = "guest") -> pd.DataFrame:
    """Remove the feature vectors that a registry holds, and return them, oldest first."""
    with open_kernel(target, "registries") as kernel:
        return drain_from(kernel, name, sys)
