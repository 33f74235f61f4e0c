"""A model image, checked and run by the same C as in the kernel."""

import numpy as np
from numpy.typing import NDArray

from lakeml.engine._native import ffi, lib
from lakeml.errors import LakemlError


def _aligned(size: int) -> NDArray[np.uint8]:
    buffer = np.zeros(size + 64, np.uint8)
    start = -buffer.ctypes.data % 64
    return buffer[start : start + size]


class Net:
    def __init__(self, image: bytes) -> None:
        self._image = _aligned(len(image))
        self._image[:] = np.frombuffer(image, np.uint8)
        self._net = ffi.new("struct lakeml_net *")
        if why := lib.lakeml_net_parse(self._net, ffi.from_buffer(self._image), len(image)):
            raise LakemlError(ffi.string(why).decode())
        self.id: str = ffi.string(self._net.image.id).decode(errors="replace")
        self.inputs: int = self._net.inputs
        self.outputs: int = self._net.outputs
        self.cost: int = self._net.cost

    def infer(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        """For each row, the decision and then the scores."""
        if rows.ndim != 2 or rows.shape[1] != self.inputs:
            raise LakemlError(
                f"the model has {self.inputs} inputs; the rows' shape is {rows.shape}"
            )
        rows = np.ascontiguousarray(rows, np.int64)
        answers = np.empty((len(rows), 1 + self.outputs), np.int64)
        lib.lakeml_net_infer(
            self._net,
            ffi.from_buffer("long long[]", rows),
            len(rows),
            ffi.from_buffer("long long[]", answers),
            ffi.from_buffer(_aligned(self._net.scratch_size)),
        )
        return answers
