"""Functions for studying a trace of ``probe=kobjects``, given as a DataFrame or a path."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from lakeml.data.trace import read_trace
from lakeml.errors import LakemlError
from lakeml.subsystems.klocs.events import KINDS, SCHEMA
from lakeml.system.files import PathLike

__all__ = ["attributed_share", "characterise", "footprint", "objects"]

SLAB = ("inode", "dentry", "extent", "skb", "bio")


@dataclass(frozen=True)
class Loaded:
    """A validated trace that is sorted by time, and whose times start at 0."""

    frame: pd.DataFrame

    @cached_property
    def objects(self) -> pd.DataFrame:
        born, freed, tied = (
            self.frame[self.frame.event == event].drop_duplicates("object").set_index("object")
            for event in ("alloc", "free", "tie")
        )
        table = born[["kind", "size_bytes", "offset_bytes"]].assign(
            knode=born.knode.fillna(tied.knode), born_ns=born.ts_ns, freed_ns=freed.ts_ns
        )
        return table.assign(lifetime_ms=(table.freed_ns - table.born_ns) / 1e6)


Trace = pd.DataFrame | PathLike | Loaded


def load(trace: Trace) -> Loaded:
    """Read and validate a trace, unless that has been done."""
    if isinstance(trace, Loaded):
        return trace
    frame = trace if isinstance(trace, pd.DataFrame) else read_trace(trace)
    where = "the trace" if frame is trace else trace
    if missing := [name for name in SCHEMA.names[:-1] if name not in frame]:
        raise LakemlError(f"{where}: has no {', '.join(missing)}: record one with probe=kobjects")
    if not (frame.event == "alloc").any():
        raise LakemlError(f"{where}: has no allocations: check kobjects.processes")
    frame = frame.sort_values("ts_ns", kind="stable", ignore_index=True)
    return Loaded(frame.assign(ts_ns=frame.ts_ns - frame.ts_ns[0]))


def objects(trace: Trace) -> pd.DataFrame:
    """Return each object's kind, size, knode and lifetime. The last two are missing if unknown."""
    return load(trace).objects


def attributed_share(trace: Trace) -> float:
    """Return the share of the kernel objects' bytes that belong to a known file or socket."""
    table = objects(trace).query("kind != 'application'")
    return float(table.size_bytes[table.knode.notna()].sum() / max(table.size_bytes.sum(), 1))


def footprint(trace: Trace, steps: int = 200) -> pd.DataFrame:
    """Return the bytes in use by each kind of object, at ``steps`` evenly spaced times."""
    table = objects(loaded := load(trace))
    times = np.linspace(0, loaded.frame.ts_ns.iloc[-1], steps)

    def total(kind: str, column: str) -> np.ndarray:
        part = table[table.kind == kind]
        at = np.searchsorted(times, part[column].astype(float).fillna(np.inf))
        return np.bincount(at, part.size_bytes.astype(float), steps + 1).cumsum()[:-1]

    in_use = {kind: total(kind, "born_ns") - total(kind, "freed_ns") for kind in KINDS}
    return pd.DataFrame(in_use, pd.Index(times / 1e9, name="seconds"))


def characterise(trace: Trace) -> pd.DataFrame:
    """Return each kind's footprint, allocations and lifetimes, as in figure 2 of the KLOCs paper.

    The row ``slab`` sums up all slab objects. Lifetimes are those of the objects that were freed.
    """
    table = objects(loaded := load(trace))
    end_ns = max(loaded.frame.ts_ns.iloc[-1], 1)
    held = (table.freed_ns.fillna(end_ns) - table.born_ns) / end_ns * table.size_bytes
    groups = {kind: table.kind == kind for kind in KINDS}
    groups["slab"] = table.kind.isin(SLAB) | (table.kind == "journal") & (table.size_bytes < 4096)
    rows = {}
    for name, chosen in groups.items():
        part = table[chosen]
        rows[name] = {
            "objects": len(part),
            "mean_mib": held[chosen].sum() / 2**20,
            "footprint_share": held[chosen].sum() / max(held.sum(), 1),
            "allocation_share": part.size_bytes.sum() / table.size_bytes.sum(),
            "mean_lifetime_ms": part.lifetime_ms.mean(),
            "median_lifetime_ms": part.lifetime_ms.dropna().median(),
            "ended_share": part.freed_ns.notna().mean(),
        }
    return pd.DataFrame.from_dict(rows, orient="index").astype(float)
