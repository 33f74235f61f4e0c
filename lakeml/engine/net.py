"""A model image, checked and run by the same C as in the kernel."""

from enum import IntFlag
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lakeml.engine._native import ffi, lib
from lakeml.errors import LakemlError
from lakeml.kernel.abi import MAX_COST, Path


class Outcome(IntFlag):
    """Flags that are set if they apply to any row of a call: enum lakeml_run_flag in engine.h."""

    RAN_VECTOR = 1
    OUT_OF_RANGE = 2
    UNRELIABLE = 4


class ForestMethod(IntFlag):
    """How the engine finds a forest's leaves: enum lakeml_forest_method in engine.h."""

    WALK = 1
    MASKS = 2
    LANES = 4


def _aligned(data: bytes) -> NDArray[np.uint8]:
    """Copy bytes into a NumPy array, whose memory is aligned."""
    return np.frombuffer(data, np.uint8).copy()


def _checked(result: int, why: Any) -> int:
    if result < 0:
        raise LakemlError(ffi.string(why[0]).decode(), errno=-result)
    return result


def paths() -> list[Path]:
    """Return the code paths, scalar or SIMD, that this CPU supports."""
    return [path for path in Path if lib.lakeml_cpu_has(path)]


def time_job(job: bytes, out_size: int) -> tuple[int, bytes]:
    """Run a timing job as the TIME ioctl does, and return the code path and the output."""
    out, why = np.zeros(out_size // 8, np.int64), ffi.new("const char **")
    source, answer = ffi.from_buffer(_aligned(job)), ffi.from_buffer("long long[]", out)
    return _checked(lib.lakeml_time(source, len(job), answer, out_size, why), why), out.tobytes()


class Net:
    """A model image that the engine has validated and loaded."""

    def __init__(self, image: bytes, path: Path = Path.BEST, max_cost: int = MAX_COST) -> None:
        self._image = ffi.from_buffer(_aligned(image))
        self.handle = ffi.gc(ffi.new("struct lakeml_engine *"), lib.lakeml_engine_destroy)
        why = ffi.new("const char **")
        result = lib.lakeml_engine_init(self.handle, self._image, len(image), path, max_cost, why)
        _checked(result, why)
        net = self.handle.net
        self.id: str = ffi.string(net.image.id).decode(errors="replace")
        self.inputs: int = net.inputs
        self.outputs: int = net.outputs
        self.cost: int = net.cost
        self.path = Path(self.handle.vector.path)
        self.forest_methods = ForestMethod(lib.lakeml_forest_methods(self.handle))
        self.has_range: bool = net.has_range
        self.has_fallback: bool = self.handle.has_fallback

    def c_entry_point(self) -> tuple[int, int, int]:
        """Return what C code needs to run this model, for as long as this object lives.

        That is the address of lakeml_engine_infer, the engine's, and one row's scratch bytes.
        """
        infer = ffi.addressof(lib, "lakeml_engine_infer")
        function, engine = (int(ffi.cast("uintptr_t", ptr)) for ptr in (infer, self.handle))
        return function, engine, lib.lakeml_engine_scratch(self.handle, 1)

    def infer(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return each row's decision, followed by its scores."""
        return self.run(rows)[0]

    def run(self, rows: NDArray[np.int64]) -> tuple[NDArray[np.int64], Outcome]:
        """Return each row's decision and scores, and the call's flags."""
        if rows.ndim != 2 or rows.shape[1] != self.inputs:
            raise LakemlError(
                f"the model has {self.inputs} inputs; the rows' shape is {rows.shape}"
            )
        rows = np.require(rows, np.int64, ["C", "A"])
        answers = np.empty((len(rows), 1 + self.outputs), np.int64)
        scratch = np.empty(lib.lakeml_engine_scratch(self.handle, len(rows)), np.uint8)
        outcome = lib.lakeml_engine_run(
            self.handle,
            ffi.from_buffer("long long[]", rows),
            len(rows),
            ffi.from_buffer("long long[]", answers),
            ffi.from_buffer(scratch),
        )
        return answers, Outcome(outcome)
