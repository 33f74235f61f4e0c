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


def features(
    trace: pd.DataFrame, names: Sequence[str] = FEATURES, wanted: np.ndarray | None = None
) -> pd.DataFrame:
    """A row for each read that arrived after four others had finished on its device.

    The index is that of ``trace``, whose values must be possible ones. Events at the same time
    happen in the order of their rows. A request without a latency is in flight for a second.
    Every request is replayed, but only the reads in the mask ``wanted`` get a row.
    """
    chosen = np.array([FEATURES.index(name) for name in names], np.int64)
    is_read = trace.is_read.to_numpy(bool)
    shown = is_read if wanted is None else is_read & wanted
    places = np.cumsum(shown, dtype=np.int64) * shown - 1
    out = np.empty((np.count_nonzero(shown), len(chosen)), np.int64)
    ready = np.empty(len(out), np.uint8)
    columns = [
        trace[name].fillna(-1).to_numpy(np.int64)
        for name in ("submit_ns", "latency_ns", "offset_bytes", "size_bytes")
    ]
    columns += [is_read.view(np.uint8), places]
    for rows in by_device(trace):
        *request, own_places = (np.ascontiguousarray(column[rows]) for column in columns)
        submit, latency = request[:2]
        events = np.empty(2 * len(submit), np.int64)
        timing = map(pointer, (submit, latency, np.argsort(submit, kind="stable"), events))
        arrays = map(pointer, (*request, events, own_places, chosen))
        if lib.lakeml_io_events(len(submit), *timing) or lib.lakeml_io_replay(
            len(submit), *arrays, len(chosen), pointer(out), pointer(ready)
        ):
            raise MemoryError
    # The few early rows are dropped by moving their neighbours up, not by copying the table.
    early = np.flatnonzero(ready == 0)
    head = early[-1] + 1 if len(early) else 0
    out[len(early) : head] = out[:head][ready[:head] > 0]
    index = trace.index[np.flatnonzero(shown)[ready > 0]]
    return pd.DataFrame(out[len(early) :], index, list(names), copy=False)


def by_device(trace: pd.DataFrame) -> Sequence[np.ndarray | slice]:
    """The positions of each device's rows."""
    codes, devices = pd.factorize(trace.device, use_na_sentinel=False)
    if len(devices) < 2:
        return [slice(None)]
    order = np.argsort(codes.astype(np.min_scalar_type(len(devices))), kind="stable")
    return np.split(order, np.cumsum(np.bincount(codes))[:-1])


def pointer(array: np.ndarray) -> object:
    return ffi.from_buffer(f"{array.dtype}_t[]", array)
