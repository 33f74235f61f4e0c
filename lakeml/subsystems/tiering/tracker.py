"""Computes each page's features with the module's own C code."""

import itertools

import numpy as np

from lakeml.engine.buffers import pointer
from lakeml.subsystems.tiering._native import ffi, lib
from lakeml.subsystems.tiering.epoch import Epoch

_NAMES = itertools.takewhile(bool, map(lib.lakeml_page_name, itertools.count()))
FEATURES: list[str] = [ffi.string(name).decode() for name in _NAMES]


class Tracker:
    """The history of every known page, from which its features are computed."""

    def __init__(self) -> None:
        self._records = np.empty((0, lib.lakeml_page_size // 8), np.uint64)
        self._ids = np.empty(0, np.int64)
        self._latest: tuple[Epoch, np.ndarray] | None = None

    def features(self, epoch: Epoch) -> np.ndarray:
        """Return a feature vector for each known page. Call it for every epoch, in order."""
        if self._latest and self._latest[0] is epoch:
            return self._latest[1]
        if len(added := epoch.pages[len(self._ids) :]):
            records = np.empty((len(added), self._records.shape[1]), np.uint64)
            lib.lakeml_pages_init(ffi.from_buffer(records), pointer(added), len(added))
            records = np.concatenate([self._records, records])
            order = np.argsort(records[:, 0], kind="stable")
            self._records = records[order]
            self._ids = np.append(self._ids, np.arange(len(self._ids), len(order)))[order]
        if len(epoch.counts) != len(self._ids):
            raise ValueError("a tracker takes each epoch once, in turn")
        rows = np.empty((len(self._ids), len(FEATURES)), np.int64)
        lib.lakeml_pages_track(
            *(ffi.from_buffer(self._records), pointer(self._ids), len(rows)),
            *(pointer(epoch.counts), pointer(rows)),
        )
        self._latest = epoch, rows
        return rows

    def signs(self, move_cost: int) -> np.ndarray:
        """Return each page's signs that its estimate is out of date, after the latest epoch."""
        signs = np.empty(len(self._ids), np.uint8)
        records = ffi.from_buffer(self._records)
        lib.lakeml_pages_signs(records, pointer(self._ids), len(signs), move_cost, pointer(signs))
        return signs
