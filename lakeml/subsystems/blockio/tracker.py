"""Computes the features of a block trace's reads, with the kernel module's own tracker."""

import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd

from lakeml.engine.buffers import pointer
from lakeml.errors import LakemlError
from lakeml.subsystems.blockio._native import ffi, lib

MAX_DEVICES = 100_000
MAX_REQUESTS = 2**32 - 1
FEATURES: list[str] = [
    ffi.string(name).decode()
    for name in itertools.takewhile(bool, map(lib.lakeml_io_feature_name, itertools.count()))
]


def features(
    trace: pd.DataFrame, names: Sequence[str] = FEATURES, mask: np.ndarray | None = None
) -> pd.DataFrame:
    """Return the feature vector of each read that arrived after four had finished on its device.

    The index is that of ``trace``, whose values must be valid. Simultaneous events happen in the
    order of their rows. A request without a latency is in flight for one second. Every request is
    replayed, but only the reads that ``mask`` selects get a row.
    """
    device, devices = pd.factorize(trace.device, use_na_sentinel=False)
    if len(devices) > MAX_DEVICES or len(trace) > MAX_REQUESTS:
        raise LakemlError(
            f"has {len(trace):,} requests on {len(devices):,} devices, and the limits are "
            f"{MAX_REQUESTS:,} and {MAX_DEVICES:,}: use a part of it"
        )
    chosen = np.array([FEATURES.index(name) for name in names], np.int64)
    is_read = trace.is_read.to_numpy(bool)
    selected = np.flatnonzero(is_read if mask is None else is_read & mask)
    place = np.full(len(trace), -1, np.int64)
    place[selected] = np.arange(len(selected))
    out, ready = np.empty((len(selected), len(chosen)), np.int64), np.empty(len(selected), np.uint8)
    submit, latency, offset, size = (
        trace[name].to_numpy(np.int64, na_value=-1)
        for name in ("submit_ns", "latency_ns", "offset_bytes", "size_bytes")
    )
    order = np.argsort(submit, kind="stable")
    columns = (submit, latency, offset, size, device, is_read.view(np.uint8), order, place)
    # This list keeps the arrays alive while the C struct points to them.
    pointers = [pointer(np.ascontiguousarray(column)) for column in columns]
    source = ffi.new("struct lakeml_io_trace *", [len(trace), len(devices), *pointers])
    subset = ffi.NULL if list(names) == FEATURES else pointer(chosen)
    if lib.lakeml_io_replay(source, subset, len(chosen), pointer(out), pointer(ready)):
        raise MemoryError
    # The few early rows are dropped by moving their neighbours up, not by copying the table.
    early = np.flatnonzero(ready == 0)
    head = early[-1] + 1 if len(early) else 0
    out[len(early) : head] = out[:head][ready[:head] > 0]
    index = trace.index[selected[ready > 0]]
    return pd.DataFrame(out[len(early) :], index, list(names), copy=False)
