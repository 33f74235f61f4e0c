"""Converts a trace of kernel objects into the simulator's events."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from lakeml.errors import LakemlError
from lakeml.subsystems.klocs import analysis
from lakeml.subsystems.klocs._native import lib
from lakeml.subsystems.klocs.events import KINDS, PAGE_BYTES

MAX_EVENTS, MAX_HOURS = 1 << 26, 24
_KNODE_OPS = {
    "open": lib.OP_OPEN,
    "close": lib.OP_CLOSE,
    **dict.fromkeys(("read", "recv"), lib.OP_READ),
    **dict.fromkeys(("write", "send"), lib.OP_WRITE),
    "fault": lib.OP_FAULT,
    "delete": lib.OP_DELETE,
}


@dataclass(frozen=True)
class Replay:
    """The simulator's input arrays (native/lives.h). A page that is cached again is one object."""

    events: np.ndarray
    objects: np.ndarray
    knodes: int


def _page_counts(spans: pd.DataFrame) -> pd.Series:
    last = (spans.offset_bytes + spans.size_bytes - 1) // PAGE_BYTES
    counts = (last - spans.offset_bytes // PAGE_BYTES + 1).where(spans.size_bytes > 0)
    return counts.fillna(0).astype(np.int64)


def _by_page(spans: pd.DataFrame) -> pd.DataFrame:
    """Split byte ranges into one row for each page, with the bytes that lie in that page."""
    if (counts := _page_counts(spans)).sum() > MAX_EVENTS:
        raise LakemlError(f"the trace uses pages over {MAX_EVENTS:,} times: record a shorter run")
    rows = spans.loc[spans.index.repeat(counts)]
    start, end = rows.offset_bytes, rows.offset_bytes + rows.size_bytes
    page = start // PAGE_BYTES + rows.groupby(level=0).cumcount()
    size = np.minimum(end, (page + 1) * PAGE_BYTES) - np.maximum(start, page * PAGE_BYTES)
    return rows.assign(place=page, size_bytes=size, kind=KINDS.index("page"))


def replay(trace: analysis.Trace) -> Replay:
    """Return a trace's events and objects, in the form that the simulator takes."""
    loaded = analysis.load(trace)
    frame = loaded.frame
    if frame.ts_ns.iloc[-1] > MAX_HOURS * 3600e9:
        raise LakemlError(f"the trace spans over {MAX_HOURS} hours: ts_ns must count nanoseconds")
    table = loaded.objects[["kind", "knode", "offset_bytes", "size_bytes"]]
    table = table.assign(kind=pd.Categorical(table.kind, KINDS).codes).query("kind >= 0")
    of_objects = {"alloc": lib.OP_ALLOC, "free": lib.OP_FREE, "touch": lib.OP_ACCESS}
    event = frame.event.astype(str)
    lives = frame[["ts_ns", "object"]].assign(op=event.map(of_objects)).dropna()
    lives = lives.join(table, on="object", how="inner").assign(place=lambda rows: rows.object)
    is_page = lives.kind == KINDS.index("page")
    uses = frame.assign(op=event.map(_KNODE_OPS)).dropna(subset=["op", "knode"])
    accesses = _by_page(uses.assign(op=lib.OP_ACCESS))
    pages, keys = _by_page(lives[is_page]), ["knode", "place"]
    # A page that is read and never brought in was cached before the recording began.
    older = pd.concat([pages.assign(op=-1), accesses[accesses.event != "write"]])
    older = older.drop_duplicates(keys).query("op >= 0")
    older = older.assign(op=lib.OP_ALLOC, size_bytes=PAGE_BYTES)
    rows = pd.concat([lives[~is_page], pages, accesses, older])

    knodes = np.unique(pd.concat([uses.knode, rows.knode]).dropna())
    rows["knode"] = np.where(rows.knode.isna(), -1, np.searchsorted(knodes, rows.knode))
    same = rows.groupby(["knode", "kind", "place"])
    objects = same.size().index.to_frame()[["kind", "knode"]]
    columns = ["ts_ns", "op", "subject", "amount"]
    of_knodes = uses.assign(subject=np.searchsorted(knodes, uses.knode), amount=_page_counts(uses))
    rows = rows.assign(subject=same.ngroup(), amount=rows.size_bytes.fillna(0).clip(0, 1 << 30))
    events = pd.concat([of_knodes[columns], rows[columns]]).sort_index(kind="stable")
    arrays = [np.array(table, np.int64, order="C") for table in (events, objects)]
    return Replay(arrays[0], arrays[1], len(knodes))
