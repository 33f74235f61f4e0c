"""Replays the module's tracker over a block trace."""

import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd

from lakeml.subsystems.blockio._native import ffi, lib

FEATURES: list[str] = [
    ffi.string(name).decode()
    for name in itertools.takewhile(bool, map(lib.lakeml_io_feature_name, itertools.count()))
]


def features(trace: pd.DataFrame, names: Sequence[str] = FEATURES) -> pd.DataFrame:
    """A row for each read that arrived after four others had finished on its device.

    The index is that of ``trace``, in which every request must have a latency. Events at the
    same time happen in the order of their rows.
    """
    chosen = np.array([FEATURES.index(name) for name in names], np.int64)
    is_read = trace.is_read.to_numpy(np.uint8)
    places = np.where(is_read, np.cumsum(is_read, dtype=np.int64) - 1, -1)
    out = np.empty((int(is_read.sum()), len(chosen)), np.int64)
    ready = np.empty(len(out), np.uint8)
    columns = [
        trace[name].to_numpy(np.int64)
        for name in ("submit_ns", "latency_ns", "offset_bytes", "size_bytes")
    ]
    for rows in trace.groupby("device", observed=True).indices.values():
        submit, latency, offset, size = (column[rows] for column in columns)
        events = np.argsort(np.column_stack([submit, submit + latency]).ravel(), kind="stable")
        arrays = (submit, latency, offset, size, is_read[rows], events, places[rows], chosen)
        if lib.lakeml_io_replay(
            len(rows), *map(pointer, arrays), len(chosen), pointer(out), pointer(ready)
        ):
            raise MemoryError
    return pd.DataFrame(out, trace.index[is_read > 0], list(names), copy=False)[ready > 0]


def pointer(array: np.ndarray) -> object:
    return ffi.from_buffer(f"{array.dtype}_t[]", array)
