"""Computes the features of a page-cache trace with the kernel module's own C code."""

import itertools
from collections.abc import Mapping

import numpy as np
import pandas as pd

from lakeml.engine.buffers import pointer
from lakeml.errors import LakemlError
from lakeml.subsystems.readahead import events
from lakeml.subsystems.readahead._native import ffi, lib

FEATURES: list[str] = [
    ffi.string(name).decode()
    for name in itertools.takewhile(bool, map(lib.lakeml_window_name, itertools.count()))
]
# A device has only the first of a file's features.
DEVICE_FEATURES = FEATURES[: lib.lakeml_device_features]
OUTCOME_FEATURES = FEATURES[lib.lakeml_device_features :]
MIN_ASKS: int = lib.lakeml_min_asks
_PLACES = [lib.lakeml_window_places(index) for index in range(len(FEATURES))]


class Columns:
    """Checked rows as a struct lakeml_page_trace. It keeps the struct's arrays alive."""

    def __init__(self, rows: pd.DataFrame | Mapping[str, np.ndarray]) -> None:
        names = ("event", "page_index", "pages", "readahead_pages", "file_pages")
        self._arrays = [pointer(np.ascontiguousarray(rows[name], np.int64)) for name in names]
        self.struct = ffi.new("struct lakeml_page_trace *", [len(rows["event"]), *self._arrays])


def to_frame(raw: np.ndarray) -> pd.DataFrame:
    """Convert the module's fixed-point feature vectors to a table in the features' units."""
    columns = zip(FEATURES, raw.T, _PLACES, strict=True)
    return pd.DataFrame({name: x / 10**places if places else x for name, x, places in columns})


def _compute_windows(rows: pd.DataFrame, stream: list[str], window_ns: int) -> pd.DataFrame:
    keys = ["ts_ns", *stream]
    rows = rows.sort_values([*stream, "ts_ns"], kind="stable")
    ends = np.flatnonzero(~rows.duplicated(keys, keep="last")) + 1
    heads = rows[keys].iloc[ends - 1].reset_index(drop=True)
    gaps = heads.groupby(stream, dropna=False).ts_ns.diff()
    continues = (gaps <= lib.lakeml_idle_windows * window_ns).to_numpy(np.int64)
    raw, columns = np.empty((len(ends), len(FEATURES)), np.int64), Columns(rows)
    lib.lakeml_windows_replay(
        columns.struct, pointer(ends), pointer(continues), len(ends), pointer(raw)
    )
    return pd.concat([heads, to_frame(raw)], axis=1).sort_values(keys, ignore_index=True)


def features(trace: pd.DataFrame, window_ms: float = 1000, per_file: bool = False) -> pd.DataFrame:
    """Return the feature vector of each busy device or file in each window, from ``ts_ns`` on."""
    if not 0.001 <= window_ms <= 1e12:
        raise LakemlError(f"window_ms is {window_ms}: a window lasts at least a microsecond")
    rows, window_ns = events.checked(trace), round(window_ms * 1e6)
    if len(rows):
        rows["ts_ns"] -= (rows.ts_ns - rows.ts_ns.iloc[0]) % window_ns
    devices = _compute_windows(rows, ["device"], window_ns).drop(columns=OUTCOME_FEATURES)
    if not per_file:
        return devices
    files = _compute_windows(rows, ["device", "inode"], window_ns).drop(columns="device_writing")
    return files.merge(devices[["ts_ns", "device", "device_writing"]])
